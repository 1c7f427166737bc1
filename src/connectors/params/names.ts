// Guesses which key or connector someone meant.

import { distance } from "fastest-levenshtein";

/** Keys that give away which connector a set of parameters was written for. */
const telltaleKeys: Readonly<Record<string, readonly string[]>> = {
  mooncake: ["remote_bootstrap_addr"],
  moriio: ["remote_handshake_port", "remote_notify_port", "remote_hosts"],
  "nixl or ascend": ["remote_port", "remote_request_id"],
  "mooncake, moriio or nixl-push": ["transfer_id"],
  "moriio, nixl or ascend": ["remote_host", "remote_block_ids"],
  "ascend-layerwise": ["metaserver"],
  sglang: ["bootstrap_host", "bootstrap_port", "bootstrap_room"],
};

export function connectorOwning(key: string): string | undefined {
  return Object.keys(telltaleKeys).find((connector) => telltaleKeys[connector]?.includes(key));
}

const synonyms: readonly (readonly [RegExp, string])[] = [
  [/^(remote|peer|prefill|decode|kv)/, ""],
  [/^(hostname|hostip|ip|addr|address|zmqaddress)$/, "host"],
  [/^(handshake|notify)$/, "$1port"],
  [/^bootstrap(address|url|server)?$/, "bootstrapaddr"],
  [/^sidechannel/, ""],
  [/^tensorparallel/, "tp"],
  [/^dataparallel/, "dp"],
];

function essence(key: string): string {
  const letters = key.toLowerCase().replace(/[^a-z\d]/g, "");
  return synonyms.reduce((name, [pattern, replacement]) => name.replace(pattern, replacement), letters);
}

/** The known key that `written` is another name, case or spelling of. */
export function intendedKey(written: string, known: readonly string[]): string | undefined {
  const meant = essence(written);
  const renamed = known.find((key) => essence(key) === meant);
  if (renamed) return renamed;
  const [nearest] = known
    .map((key) => ({ key, slips: distance(written.toLowerCase(), key) }))
    .sort((a, b) => a.slips - b.slips);
  return nearest && nearest.slips <= (written.length > 5 ? 2 : 1) ? nearest.key : undefined;
}

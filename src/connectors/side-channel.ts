// What NIXL and Ascend share: a prefill engine names its own side channel, in a reply that is forwarded whole.

import { canonicalHost, dialled } from "../address.ts";
import { BodyIndex, type Edits } from "../api/body-index.ts";
import type { PrefillReply } from "../api/replies.ts";
import type { Problem } from "../faults/problem.ts";
import type { Handoff, PeerFacts } from "./connector.ts";
import { id, type Kind, orNull, port, unusedBlockIds } from "./params/kinds.ts";
import { isAbsent, isParams, type Params, parseParams } from "./params/parse.ts";
import { type KeyTable, optional, prefillFlags } from "./params/table.ts";
import type { EngineRole, Peer } from "./peer.ts";
import { countBlocks, invalid, missingParams } from "./prefill-reply.ts";

export const unaddressedPrefill = {
  do_remote_decode: true,
  do_remote_prefill: false,
  remote_engine_id: null,
  remote_block_ids: null,
  remote_host: null,
  remote_port: null,
};

/** The same leg as others send it, who may leave the nulls out. */
export const prefillKeys = (host: Kind): KeyTable => ({
  ...prefillFlags,
  remote_host: optional(orNull(host), "null"),
  remote_port: optional(orNull(port), "null"),
  remote_engine_id: optional(orNull(id), "null"),
  remote_block_ids: optional(unusedBlockIds, "null"),
});

export const malformedSideChannel = { remote_host: "0.0.0.0", remote_port: "55five" };

/** `portOf` gives a rank's port as far as the configuration does. */
export function sideChannel(portOf: (peer: Peer) => number | undefined) {
  const configured = (peer: Peer): Params => ({
    remote_host: peer.engine.settings.remote_host ?? dialled(peer.engine.address.host),
    remote_port: portOf(peer),
  });
  return {
    advertised: (peer: Peer, role: EngineRole): Params =>
      peer.reported ?? (role === "prefill" ? configured(peer) : {}),
    isNamedBy: (params: Params, peer: Peer): boolean =>
      [peer.reported, configured(peer)].some(
        (known) =>
          known &&
          Number(known.remote_port) === Number(params.remote_port) &&
          canonicalHost(String(known.remote_host)) === canonicalHost(String(params.remote_host)),
      ),
  };
}

export function factsIn(params: Params, promptTokens: number | undefined): PeerFacts {
  const reported = { remote_host: params.remote_host, remote_port: params.remote_port };
  return { reported, blocks: countBlocks(params, promptTokens) };
}

/** `added` are members that the decode leg needs, and the reply does not echo. */
export function forwardReply(
  reply: PrefillReply,
  engineConnector: string,
  check: (params: Params) => readonly Problem[],
  added?: Edits,
): Handoff {
  const json = reply.params;
  const params = parseParams(json);
  if (isAbsent(params) && reply.finishReason === "stop") return { kind: "no KV" };
  if (!json || !isParams(params) || isAbsent(params)) return invalid(missingParams(params, engineConnector));
  const problems = check(params);
  if (problems.length > 0) return invalid(...problems);
  const forwarded = added ? new BodyIndex(json).edited(added) : json;
  return { kind: "transfer", params: () => forwarded, ...factsIn(params, reply.promptTokens) };
}

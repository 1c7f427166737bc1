// Errors of the operating system, ZMQ and Python's imports, under any engine.

import type { DiagnosisCode } from "../../../faults/diagnoses.ts";
import { addressAfter, addressAt } from "../addresses.ts";
import { type Fragments, ifLineHas, type Match, type Sighting } from "./meaning.ts";

/** The same error numbers come from HTTP servers and GPU drivers, and mean something else there. */
const fromZmq = (code: DiagnosisCode) => (match: Match) => {
  const address = addressAfter("(addr=", match.after);
  const isTcp = match.after.startsWith(" (addr='tcp://");
  const isBare = match.before.endsWith("ZMQError: ") && !/^ (\(addr=|or address)/.test(match.after);
  return isTcp || isBare ? { code, address: address?.text } : undefined;
};

function noSuchDevice(match: Match): Sighting | undefined {
  const sighting = fromZmq("address_not_local")(match);
  if (!sighting || (sighting.address && addressAt(sighting.address)?.family !== "ipv6")) return sighting;
  const { connector, server } = match.startup;
  if (server === "sglang") return sighting;
  if (connector === "P2pNcclConnector") return { ...sighting, code: "p2p_nccl_ipv6" };
  if (!connector) {
    const assumption = `the connector is P2P NCCL${sighting.address ? "" : " and its address is IPv6"}`;
    return { ...sighting, code: "p2p_nccl_ipv6", assumption };
  }
  if (/^(Mooncake|MoRIIO)Connector$/.test(connector)) return { ...sighting, code: "connector_lacks_ipv6" };
  return sighting;
}

const packages = { nixl: "nixl", mooncake: "mooncake-transfer-engine", mori: "mori" };

/** An engine also tries, and warns about, packages that it does not need. */
const missing = (value: string) => ifLineHas(/Error: |ERROR|\braise /, { code: "library_missing", value });

function missingModule(match: Match): Sighting | undefined {
  const name = /^(nixl|mooncake|mori)(_cu\d+|\.engine)?'/.exec(match.after)?.[1];
  return name ? missing(packages[name as keyof typeof packages])(match) : undefined;
}

function missingSharedLibrary({ before }: Match): Sighting | undefined {
  const value = /(?:Import|OS)Error: (?:\S{0,120}\/)?([\w.+-]{1,80})$/.exec(before)?.[1];
  return value && !before.includes("WARNING") ? { code: "shared_library_missing", value } : undefined;
}

export const systemFragments: Fragments = {
  "Address already in use": fromZmq("side_channel_port_in_use"),
  "Cannot assign requested address": ifLineHas(
    /TcpTransport::/,
    ifLineHas(/connect: $/, "tcp_ports_exhausted"),
    fromZmq("address_not_local"),
  ),
  "No such device": noSuchDevice,
  "zmq.error.Again": ({ startup, isInTransferCode }) =>
    isInTransferCode && startup.server === "vllm" ? { code: "side_channel_silent" } : undefined,
  // vLLM quotes this error when it warns, at start, of a limit that it could not raise.
  "Too many open files": ({ before }) =>
    before.includes("can cause fd limit errors") ? undefined : { code: "open_files_exhausted" },
  "No module named '": missingModule,
  "Please install mooncake": { code: "library_missing", value: packages.mooncake },
  "Mooncake is not available": missing(packages.mooncake),
  "mooncake is not available": missing(packages.mooncake),
  "Please install NIXL": missing(packages.nixl),
  "NIXL is not available": (match) =>
    match.startup.connector?.startsWith("Nixl")
      ? { code: "library_missing", value: packages.nixl }
      : missing(packages.nixl)(match),
  "MoRIIO is not available": { code: "library_missing", value: packages.mori },
  ": cannot open shared object file": missingSharedLibrary,
};

// The words by which each fault shows in a log. They are matched as substrings, whatever the line's prefix.

import { hostAndPort } from "../../address.ts";
import type { DiagnosisCode, Facts } from "../../faults/diagnoses.ts";
import { addressAfter, addressAt, firstAddressIn } from "./addresses.ts";
import type { Startup } from "./startup.ts";

export interface Match {
  /** The line's text on either side of the fragment. */
  readonly before: string;
  readonly after: string;
  readonly startup: Startup;
}

export type Sighting = Facts & { readonly code: DiagnosisCode };

/** A reader tells a fragment's meanings apart, and returns nothing for a harmless one. */
type Meaning = DiagnosisCode | ((match: Match) => Sighting | undefined);

const withAddress =
  (code: DiagnosisCode) =>
  ({ after }: Match): Sighting => ({ code, address: firstAddressIn(after)?.text });

const ifLineHas = (pattern: RegExp, code: DiagnosisCode) => (match: Match) =>
  pattern.test(match.before) || pattern.test(match.after) ? { code } : undefined;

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
  const { connector = "P2pNcclConnector" } = match.startup;
  if (connector === "P2pNcclConnector") return { ...sighting, code: "p2p_nccl_ipv6" };
  if (/^(Mooncake|MoRIIO)Connector$/.test(connector)) return { ...sighting, code: "connector_lacks_ipv6" };
  return sighting;
}

function unresolvedPeer({ after }: Match): Sighting {
  const address = addressAt(after);
  const codes = {
    ipv6: "mooncake_ipv6_off",
    ipv4: "mooncake_ipv4_off",
    name: "peer_name_unresolved",
  } as const;
  return { code: codes[address?.family ?? "name"], address: address?.text };
}

function failedSend({ after, startup }: Match): Sighting | undefined {
  if (!/^\S+ failed \(ret=/.test(after)) return undefined;
  return { code: "decode_address_unreachable", address: addressAt(after)?.text, peer: startup.ownHost };
}

function nixlFailure({ after }: Match): Sighting {
  const host = addressAfter("'remote_host':", after)?.host;
  const port = /'remote_port': (\d{1,5})/.exec(after)?.[1];
  const code = /^\w*handshake/.test(after) ? "nixl_handshake_failed" : "nixl_transfer_failed";
  return { code, address: host && port ? hostAndPort(host, port) : host };
}

/** The message ends with the Python error that reading the keys raised. */
function moriioPeer({ after }: Match): Sighting {
  const code = "moriio_peer_missing";
  if (/\['remote_host'\] is empty|got remote_host=(None|'')/.test(after)) {
    return { code, key: "remote_host", value: "empty or null" };
  }
  if (/remote_notify_port=(None|'')/.test(after))
    return { code, key: "remote_notify_port", value: "missing" };
  const missing = /\): '(remote_\w{1,20})'/.exec(after)?.[1];
  if (missing) return { code, key: missing, value: "missing" };
  const key = "remote_handshake_port or remote_notify_port";
  const notNumber = /invalid literal for int\(\) with base 10: ('[^']{0,80}')/.exec(after)?.[1];
  if (notNumber) return { code, key, value: `${notNumber}, not a port` };
  return after.includes("int() argument must be") ? { code, key, value: "null or not a number" } : { code };
}

export const fragments: Readonly<Record<string, Meaning>> = {
  // vLLM, with any connector
  "Failed to get the IP address, using 0.0.0.0": ({ startup }) =>
    // NIXL does not advertise that address.
    startup.connector?.startsWith("Nixl") ? undefined : { code: "no_default_route" },
  "HOST_IP is deprecated and ignored": () => ({ code: "variable_ignored", value: "HOST_IP" }),
  "Address already in use": fromZmq("side_channel_port_in_use"),
  "Cannot assign requested address": fromZmq("address_not_local"),
  "No such device": noSuchDevice,
  "Got invalid KVTransferParams": "transfer_params_incomplete",
  "Unsupported connector type: ": ({ after }) => ({
    code: "connector_unavailable",
    value: /^\w{1,60}/.exec(after)?.[0],
  }),
  "by remote block size": "block_sizes_differ",
  "by remote tensor parallel size": "tensor_parallelism_differs",
  "by local tensor parallel size": "tensor_parallelism_differs",

  // vLLM's Mooncake connector
  "Mooncake transfer engine returned": ({ startup }) => ({
    code: "decode_address_unreachable",
    address: startup.role === "kv_producer" ? undefined : startup.ownAddress,
  }),
  "Sending to ": failedSend,
  "Failed to connect to bootstrap server": withAddress("bootstrap_unreachable"),
  "Failed to find remote engine_id": "prefill_engine_id_unknown",
  "not found from bootstrap server": "prefill_engine_id_unknown",
  "Engine ID mismatch for dp_rank": "bootstrap_port_shared",
  "is already registered at": ifLineHas(/_rank/, "bootstrap_port_shared"),
  "MooncakeXferMetadata transfer failed": "prefill_address_unreachable",
  "] failed: transfer failed: ": "prefill_address_unreachable",
  "Timeout waiting for P side ready": "prefill_never_ready",
  "Missing transfer_id in kv_transfer_params": "transfer_params_incomplete",
  "assert not self.is_kv_": "roles_swapped",
  "KV region length mismatch": "kv_shapes_differ",
  "KV group count mismatch": "kv_shapes_differ",
  "P num blocks less than D": "block_counts_differ",
  ") < remote blocks(": "block_counts_differ",
  "Heterogeneous TP is not supported": "tensor_parallelism_differs",
  "seconds without being sent": "kv_never_collected",

  // Mooncake's transfer engine, under vLLM, vllm-ascend and SGLang
  "SocketHandShakePlugin: connect()": withAddress("peer_rpc_unreachable"),
  "TcpTransport::startTransfer failed to get connection to": withAddress("peer_rpc_unreachable"),
  "failed to get IP address of peer server": unresolvedPeer,
  "resolve: Host not found": ifLineHas(/TcpTransport::/, "mooncake_transport_lacks_ipv6"),
  "No RDMA devices found": "no_rdma_device",
  "Found 0 HCAs": "no_rdma_device",
  "No suitable GID found": "no_usable_gid",
  "No available RNIC": "no_usable_gid",
  "Failed to modify QP to RTR": "rdma_settings_differ",
  "Process failed for slice": ({ after }) => ({
    code: "rdma_path_broken",
    address: addressAfter("peer_nic:", after)?.text,
  }),
  "transport retry counter exceeded": "rdma_path_broken",
  "Sync batch data transfer timeout": "transfer_timed_out",

  // NIXL
  "NIXL transfer failure: ": nixlFailure,
  "Remote NIXL agent engine ID mismatch": "nixl_wrong_engine",
  "NIXL compatibility hash mismatch": "nixl_engines_differ",
  NIXL_ERR_BACKEND: "nixl_backend_failed",
  "Different local/remote block sizes are not supported": "block_sizes_differ",
  "expects same kv_cache_layout": "kv_layouts_differ",
  "without a push completion": "push_never_arrived",
  "Releasing expired KV blocks": "kv_never_collected",
  "Potentially invalid KV blocks": "kv_read_after_release",
  "Declining expired remote read": "kv_never_collected",

  // MoRIIO
  "does not embed a peer zmq_address": moriioPeer,
  "has no embedded peer zmq_address": moriioPeer,
  "Cannot parse peer zmq_address": "moriio_peer_missing",
  "Malformed zmq_address": "moriio_address_malformed",
  "Timed out waiting for write_ready_flags": "moriio_handshake_failed",
  "Timed out waiting for load_ready_flag": "moriio_handshake_failed",
  "Eager MoRIIO handshake failed": "moriio_handshake_failed",
  "RDMA transfer failed": "moriio_read_failed",
  "RDMA read TIMED OUT": "moriio_read_failed",
  "for heterogeneous-TP P/D": "tensor_parallelism_differs",
  "MoRIIO heterogeneous TP requires": "tensor_parallelism_differs",
  "remote blocks never arrived": "kv_never_collected",
  "deferred sends with no finished_sending": "kv_never_collected",

  // P2P NCCL
  "does not contain hostname and port": "p2p_nccl_peer_missing",
  "only symmetric TP is supported": "tensor_parallelism_differs",
  "kv_cache is None": "p2p_nccl_kv_missing",
  "Recv Tensor, Out Of Memory": "p2p_nccl_kv_missing",

  // vllm-ascend
  "Mooncake transfer failed, ret:": "ascend_transfer_failed",
  "Got FAILED_SENDING_MSG": withAddress("decode_address_unreachable"),
  "Conflict engine id": "engine_id_shared",
  "Failed to connect to metaserver": withAddress("callback_unreachable"),
  "not divisible by kernel_size": "block_sizes_differ",
  "Force freed expired request": "kv_never_collected",

  // SGLang
  "Could not fetch prefill parallel info": withAddress("sglang_bootstrap_unreachable"),
  "Error fetching prefill server info": withAddress("sglang_bootstrap_unreachable"),
  "timed out when bootstrapping": "sglang_room_never_announced",
  "without bootstrap room id": "sglang_room_missing",
  "follow_bootstrap_room conflict": "sglang_rank_conflict",
  "Page size mismatch": "block_sizes_differ",
  "KV cache dtype mismatch": "kv_shapes_differ",
  "Decode handshake failed": "sglang_transfer_failed",
  "Decode transfer failed": "sglang_transfer_failed",
  "Prefill bootstrap failed": "sglang_transfer_failed",
  "Prefill transfer failed": "sglang_transfer_failed",
};

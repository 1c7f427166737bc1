// The messages of vLLM's connectors, and of vllm-ascend's.

import { hostAndPort } from "../../../address.ts";
import { addressAfter, addressAt } from "../addresses.ts";
import {
  type Fragments,
  ifLineHas,
  type Match,
  type Sighting,
  withAddress,
  withValue,
  writtenBy,
} from "./meaning.ts";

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

/** `key` is the setting that says how long this connector holds KV. */
const expired = (key: string): Sighting => ({ code: "kv_never_collected", key });

export const vllmFragments: Fragments = writtenBy(
  { server: "vllm" },
  {
    // Any connector
    "Failed to get the IP address, using 0.0.0.0": ({ startup }) =>
      // NIXL does not advertise that address.
      startup.connector?.startsWith("Nixl") ? undefined : { code: "no_default_route" },
    "HOST_IP is deprecated and ignored": () => ({ code: "variable_ignored", value: "HOST_IP" }),
    "Got invalid KVTransferParams": "transfer_params_incomplete",
    "Unsupported connector type: ": withValue("connector_unavailable", /^(\w{1,60})/),
    "does not support HMA but HMA is enabled": "hybrid_cache_unsupported",
    "incompatible with PYTORCH_CUDA_ALLOC_CONF": "expandable_segments_set",
    "assert req_id in self.requests": "finished_request_unknown",
    "due to KV load failure": "kv_load_failed",
    "Recovered from KV load failure": "kv_load_failed",
    "by remote block size": "block_sizes_differ",
    "by remote tensor parallel size": "tensor_parallelism_differs",
    "by local tensor parallel size": "tensor_parallelism_differs",

    // Mooncake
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
    ") less than remote blocks(": "block_counts_differ",
    "expired before sending on P side": expired("VLLM_MOONCAKE_ABORT_REQUEST_TIMEOUT"),
    "Heterogeneous TP is not supported": "tensor_parallelism_differs",
    "seconds without being sent": expired("VLLM_MOONCAKE_ABORT_REQUEST_TIMEOUT"),

    // NIXL
    "NIXL transfer failure: ": nixlFailure,
    "Handshake with ": ifLineHas(/^\S+ failed/, ifLineHas(/nixl/, "nixl_handshake_failed")),
    "Handshake failed for request": "nixl_handshake_failed",
    "NIXL transfer failed for request": "nixl_transfer_failed",
    "NIXL transfer setup/initiation failed": "nixl_transfer_failed",
    "NIXL send_notif failed": "nixl_transfer_failed",
    "Remote NIXL agent engine ID mismatch": "nixl_wrong_engine",
    "NIXL compatibility hash mismatch": "nixl_engines_differ",
    "Failed to decode NixlHandshakePayload": "connector_versions_differ",
    "Failed to decode NixlAgentMetadata": "connector_versions_differ",
    "Different local/remote block sizes are not supported": "block_sizes_differ",
    "with different block size is not supported": "block_sizes_differ",
    "Heterogeneous block sizes are not supported": "block_sizes_differ",
    "Remote P worker KV layer cache must be of shape": "kv_shapes_differ",
    "KV cache sizes must match between P and D": "kv_shapes_differ",
    "Number of KV layers must match": "kv_shapes_differ",
    "assert self.block_len == nixl_agent_meta": "kv_shapes_differ",
    "expects same kv_cache_layout": "kv_layouts_differ",
    "assert nixl_agent_meta.attn_backend_name ==": "kv_layouts_differ",
    "assert nixl_agent_meta.kv_cache_layout ==": "kv_layouts_differ",
    "Decode TP cannot be smaller than prefill TP": "tensor_parallelism_differs",
    "assert num_decode_blocks <= len(": "block_counts_differ",
    "assert num_local_blocks <= num_remote": "block_counts_differ",
    "Decode allocated more KV pages than": "block_counts_differ",
    "without a push completion": "push_never_arrived",
    "Releasing expired KV blocks": expired("kv_lease_duration"),
    "Potentially invalid KV blocks": "kv_read_after_release",
    "Declining expired remote read": expired("kv_lease_duration"),

    // MoRIIO
    "does not embed a peer zmq_address": moriioPeer,
    "has no embedded peer zmq_address": moriioPeer,
    "Cannot parse peer zmq_address": "moriio_peer_missing",
    "Malformed zmq_address": "moriio_address_malformed",
    "Timed out waiting for write_ready_flags": "moriio_handshake_failed",
    "Timed out waiting for load_ready_flag": "moriio_handshake_failed",
    "Eager MoRIIO handshake failed": "moriio_handshake_failed",
    "RDMA transfer failed for request": "moriio_read_failed",
    "MoRIIO transfer failed": "moriio_read_failed",
    "rite task failed for request": "moriio_read_failed",
    "local_block_ids longer than remote_block_ids": "block_counts_differ",
    "WRITE mode does not support hybrid KV cache groups": "hybrid_cache_unsupported",
    "RDMA read TIMED OUT": "moriio_read_failed",
    "for heterogeneous-TP P/D": "tensor_parallelism_differs",
    "MoRIIO heterogeneous TP requires": "tensor_parallelism_differs",
    "remote blocks never arrived": expired("defer_timeout"),
    "deferred sends with no finished_sending": expired("defer_timeout"),

    // P2P NCCL
    "does not contain hostname and port": "p2p_nccl_peer_missing",
    "only symmetric TP is supported": "tensor_parallelism_differs",
    "Peer Out Of Memory/Threshold": "p2p_nccl_kv_missing",
    "kv_cache is None": "p2p_nccl_kv_missing",
    "Recv Tensor, Out Of Memory": "p2p_nccl_kv_missing",

    // vllm-ascend
    "Mooncake transfer failed, ret:": "ascend_transfer_failed",
    "Mooncake transfer failed for ": "ascend_transfer_failed",
    "Mooncake transfer failed to create link": "ascend_transfer_failed",
    "Failed to transfer KV cache for ": "ascend_transfer_failed",
    "Failed to transfer KV cache. layer": "ascend_transfer_failed",
    "Got FAILED_SENDING_MSG": withAddress("decode_address_unreachable"),
    "Failed to receive data after": "side_channel_silent",
    "Receive failed after all retries": "side_channel_silent",
    "Linking failed, comm id": "ascend_link_failed",
    LLM_LINK_FAILED: "ascend_link_failed",
    "Conflict engine id": "engine_id_shared",
    "Failed to connect to metaserver": withAddress("callback_unreachable"),
    "Access metaserver fail": "callback_unreachable",
    "not divisible by kernel_size": "block_sizes_differ",
    "must be greater than or equal to the decode_tp_size": "tensor_parallelism_differs",
    "does not support different TP size with Mamba": "tensor_parallelism_differs",
    "Insufficient remote KV blocks": "block_counts_differ",
    "Force freed expired request": withValue("ascend_hold_expired", /\((\d{1,9} seconds)\)/),
    "Some requests in prefill node fail to receive": "ascend_hold_expired",
  },
);

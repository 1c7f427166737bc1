// The engines found each other, but the KV does not move between them.

import { aside, type DiagnosisKinds, readdress } from "./kind.ts";

export const transportFaults = {
  ascend_transfer_failed: {
    severity: "error",
    cause:
      "The KV did not arrive: the Ascend decode engine's read from the prefill engine failed. Before vllm-ascend 0.20.2rc1, and with MooncakeHybridConnector, the reply is still status 200, with garbage.",
    fix: (facts) => `${readdress("prefill", facts)} Build Mooncake with -DUSE_ASCEND_DIRECT=ON.`,
  },
  no_rdma_device: {
    severity: "warning",
    cause: "Mooncake sees no RDMA device, so it uses TCP, which is slower.",
    fix: "Expose /dev/infiniband to the engine's container, if the host has it.",
  },
  no_usable_gid: {
    severity: "error",
    cause: "An RDMA device has no GID that Mooncake can use.",
    fix: "Set MC_GID_INDEX to an index that `show_gids` lists. GIDs that are all IPv6 need Mooncake 0.3.10 or later.",
  },
  rdma_settings_differ: {
    severity: "error",
    cause: "An RDMA connection cannot be set up, because the two ends' MTU or GID do not fit.",
    fix: "Set MC_MTU and MC_GID_INDEX to values that suit both hosts.",
  },
  rdma_path_broken: {
    severity: "error",
    cause: ({ address }) => `The chosen RDMA device cannot reach the peer's${aside(address)}.`,
    fix: "Name devices on one fabric in device_name of kv_connector_extra_config, or restart both engines with `export MC_FORCE_TCP=1`.",
  },
  transfer_timed_out: {
    severity: "error",
    cause: "A Mooncake transfer did not finish in time, which is about 30 seconds by default.",
    fix: "Repair the path between the hosts. If it is only slow, raise MC_TRANSFER_TIMEOUT, in seconds.",
  },
  nixl_backend_failed: {
    severity: "error",
    cause: "UCX, which carries NIXL's data, failed.",
    fix: "Check that UCX_NET_DEVICES and UCX_TLS name a device and a transport that reach the peer. NCCL's variables have no effect.",
  },
  nixl_transfer_failed: {
    severity: "error",
    cause: ({ address }) => `A NIXL transfer with the peer${aside(address)} failed.`,
    fix: "Check that the peer is still running, and UCX_NET_DEVICES and UCX_TLS on both engines.",
  },
  moriio_handshake_failed: {
    severity: "error",
    cause: "MoRIIO's handshake with its peer did not finish, which stalls the engine's other requests too.",
    fix: "Check that remote_host and remote_handshake_port are the other engine's, and that its handshake and notify ports are open.",
  },
  moriio_read_failed: {
    severity: "error",
    cause: "MoRIIO's read from the prefill engine failed, so the answer may be garbage.",
    fix: "Check that the prefill engine is still running, and the RDMA path between the hosts.",
  },
  p2p_nccl_kv_missing: {
    severity: "error",
    cause:
      "The P2P NCCL decode engine lacked a layer's KV and skipped it, so the reply is status 200, with garbage.",
    fix: "Raise kv_buffer_size on the prefill engine in GET mode. Otherwise lower --gpu-memory-utilization on the decode engine.",
  },
  sglang_transfer_failed: {
    severity: "error",
    cause: "An SGLang handshake or transfer failed.",
    fix: "Run `pd-proxy explain` on the other engine's log, and check SGLANG_HOST_IP on both.",
  },
  kv_never_collected: {
    severity: "warning",
    cause: "The prefill engine freed KV that no decode engine collected. This is a symptom.",
    fix: "Run `pd-proxy explain` on the decode engine's log. A few are normal after a decode engine or a proxy stops.",
  },
  kv_read_after_release: {
    severity: "warning",
    cause:
      "A decode engine reported reading KV that the prefill engine no longer held. If it did read, its answer may be wrong; a repeated release looks the same.",
    fix: "Use each prefill reply once, and within its lease. Raise kv_lease_duration in kv_connector_extra_config if decode legs start late.",
  },
} as const satisfies DiagnosisKinds;

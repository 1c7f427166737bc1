// The engines found each other, but the KV does not move between them.

import { aside, type DiagnosisKinds, readdress } from "./kind.ts";

export const transportFaults = {
  ascend_transfer_failed: {
    severity: "error",
    isSymptom: true,
    cause:
      "The KV did not arrive: a transfer between the Ascend engines failed. Before vllm-ascend 0.20.2rc1, and with MooncakeHybridConnector, the reply is still status 200, with garbage.",
    fix: (facts) =>
      `Mooncake's own lines in the engines' logs say why. Check that it is built with -DUSE_ASCEND_DIRECT=ON, and the NPUs' links with \`hccn_tool\`. If the prefill engine advertises an address that its peer cannot reach: ${readdress("prefill", facts)}`,
  },
  ascend_device_address_missing: {
    severity: "error",
    cause: "HCCL does not know the NPU's own address, which it needs for a link to another host.",
    fix: "Mount the host's /etc/hccn.conf in the engine's container, and check that it has an address for each NPU.",
  },
  ascend_link_failed: {
    severity: "error",
    isSymptom: true,
    cause: ({ address }) =>
      `The device link (HCCL) from this NPU to the peer's NPU${aside(address)} could not be set up.`,
    fix: 'On vllm-ascend 0.11, set `"use_ascend_direct": true` in kv_connector_extra_config, with CANN 8.3.RC1 or later. Mount /etc/hccn.conf, and check with `hccn_tool` that the NPUs reach each other and have one TLS setting. The CANN log, in ~/ascend/log, has the reason.',
  },
  ascend_link_timed_out: {
    severity: "error",
    isSymptom: true,
    cause: ({ address }) =>
      `Connecting or transferring over the device link (HCCL) to the peer's NPU${aside(address)} timed out.`,
    fix: "If it happens only under load, raise ASCEND_CONNECT_TIMEOUT and ASCEND_TRANSFER_TIMEOUT, in milliseconds. Otherwise check that the peer is running, and with `hccn_tool` that the NPUs reach each other and have one TLS setting.",
  },
  ascend_device_transfer_failed: {
    severity: "error",
    isSymptom: true,
    cause: ({ value }) => `A transfer over the NPUs' device link failed${aside(value)}.`,
    fix: "The CANN logs of both engines, in ~/ascend/log, have the reason. Check that the peer is running, and the link with `hccn_tool`.",
  },
  side_channel_silent: {
    severity: "error",
    isSymptom: true,
    cause: "The peer did not answer in time on its ZMQ side channel.",
    fix: ({ variable = "VLLM_HOST_IP, or with NIXL VLLM_NIXL_SIDE_CHANNEL_HOST" }) =>
      `Check that the peer is running and not stalled, that its port is open, and that this host reaches the address in its ${variable}.${variable.includes("NIXL") ? " NIXL's default, localhost, works only within one host or pod." : ""}`,
  },
  tcp_ports_exhausted: {
    severity: "error",
    cause:
      "Mooncake's TCP transport has no local port to connect from. Without its connection pool, each transfer takes an ephemeral port, and under load they run out.",
    fix: "Restart both engines with `export MC_TCP_ENABLE_CONNECTION_POOL=1` and Mooncake 0.3.10 or later. `ss -tan state time-wait` shows the ports, and net.ipv4.ip_local_port_range gives more.",
  },
  tcp_transfer_failed: {
    severity: "error",
    isSymptom: true,
    cause: ({ value }) => `A transfer over Mooncake's TCP transport failed${aside(value)}.`,
    fix: "Run `pd-proxy explain` on the other engine's log, to see whether it stopped or failed first.",
  },
  nvlink_transfer_failed: {
    severity: "error",
    isSymptom: true,
    cause: "Mooncake's NVLink transport could not share or reach GPU memory.",
    fix: "Check that the GPUs are in one NVLink domain, that IMEX runs if they are on two hosts, and that the KV cache comes from Mooncake's allocator. Otherwise use RDMA, or `export MC_FORCE_TCP=1`.",
  },
  mooncake_peer_unknown: {
    severity: "error",
    isSymptom: true,
    cause: "Mooncake could not get the description of its peer's memory.",
    fix: "Check that the peer is running, has not restarted, and advertises an address that this host reaches.",
  },
  mooncake_handshake_cut: {
    severity: "warning",
    isSymptom: true,
    cause: "A connection on Mooncake's RPC port did not carry a whole handshake.",
    fix: "Nothing, if a health check or a scanner probes that port. Otherwise check that the peer is running, with the same Mooncake version.",
  },
  ucx_connection_failed: {
    severity: "error",
    isSymptom: true,
    cause: "UCX could not connect an RDMA queue pair to its peer, which can kill the engine.",
    fix: "If the peer had just restarted, restart this engine too. If no transfer has ever worked, check that UCX_NET_DEVICES and UCX_IB_GID_INDEX give both engines devices on one fabric.",
  },
  nixl_peer_lost: {
    severity: "error",
    isSymptom: true,
    cause: "NIXL lost its connection to the peer, or could not make one.",
    fix: "See in the peer's log whether it stopped or restarted; if so, this engine may need a restart too. If not, check that UCX_NET_DEVICES names devices that reach each other.",
  },
  finished_request_unknown: {
    severity: "error",
    isSymptom: true,
    cause:
      "A connector reported a finished transfer for a request that vLLM's scheduler no longer had, which kills the engine.",
    fix: "This is a bug in vLLM or the connector. See whether that request had been cancelled or had expired, and try a later release, or one connector alone.",
  },
  kv_load_failed: {
    severity: "error",
    isSymptom: true,
    cause: "vLLM's connector could not load a request's KV, so the request failed or was computed again.",
    fix: "The connector's own error, earlier in this log or in the prefill engine's, says why.",
  },
  transfer_timed_out: {
    severity: "error",
    isSymptom: true,
    cause: "A Mooncake transfer did not finish in time, which is about 30 seconds by default.",
    fix: "Check that the peer is running, and the path between the hosts. If it is only slow, raise MC_TRANSFER_TIMEOUT, in seconds.",
  },
  nixl_backend_failed: {
    severity: "error",
    isSymptom: true,
    cause: "NIXL's backend, usually UCX, failed.",
    fix: "The backend's own lines, just before this one, say why; `export UCX_LOG_LEVEL=info` gives more. Check UCX_NET_DEVICES and UCX_TLS, not NCCL's variables.",
  },
  nixl_transfer_failed: {
    severity: "error",
    isSymptom: true,
    cause: ({ address }) => `A NIXL transfer with the peer${aside(address)} failed.`,
    fix: "Check that the peer is still running, and UCX_NET_DEVICES and UCX_TLS on both engines.",
  },
  moriio_handshake_failed: {
    severity: "error",
    isSymptom: true,
    cause: "MoRIIO's handshake with its peer did not finish, which stalls the engine's other requests too.",
    fix: "Check that remote_host and remote_handshake_port are the other engine's, and that its handshake and notify ports are open.",
  },
  moriio_read_failed: {
    severity: "error",
    isSymptom: true,
    cause: "A MoRIIO transfer failed, so the request may hang, or its answer be garbage.",
    fix: "Check that the other engine is still running, and the RDMA path between the hosts.",
  },
  p2p_nccl_kv_missing: {
    severity: "error",
    isSymptom: true,
    cause:
      "The P2P NCCL decode engine lacked a layer's KV and skipped it, so the reply is status 200, with garbage.",
    fix: "Raise kv_buffer_size on the prefill engine in GET mode. Otherwise lower --gpu-memory-utilization on the decode engine.",
  },
  kv_never_collected: {
    severity: "warning",
    isSymptom: true,
    cause: "The prefill engine freed KV that no decode engine had collected in time.",
    fix: ({ key = "the connector's timeout" }) =>
      `Run \`pd-proxy explain\` on the decode engine's log. If that engine was only busy, send less, or raise ${key}${key === "kv_lease_duration" ? " (older releases: VLLM_NIXL_ABORT_REQUEST_TIMEOUT)" : ""}.`,
  },
  ascend_hold_expired: {
    severity: "error",
    isSymptom: true,
    cause: ({ value }) =>
      `The Ascend prefill engine freed a request's KV when its hold${aside(value)} ran out. A decode engine that reads it later gets no error, and answers with garbage.`,
    fix: "Raise VLLM_MOONCAKE_ABORT_REQUEST_TIMEOUT (older releases: VLLM_NIXL_ABORT_REQUEST_TIMEOUT) on the prefill engine above the longest wait in a decode engine's queue. If no request waited that long, run `pd-proxy explain` on the decode engine's log.",
  },
  kv_read_after_release: {
    severity: "warning",
    isSymptom: true,
    cause:
      "A decode engine reported reading KV that the prefill engine no longer held. If it did read, its answer may be wrong; a repeated release looks the same.",
    fix: "Use each prefill reply once, and within its lease. Raise kv_lease_duration in kv_connector_extra_config if decode legs start late.",
  },
} as const satisfies DiagnosisKinds;

// An engine was sent a leg that it cannot serve, or one leg without the other.

import type { DiagnosisKinds } from "./kind.ts";

const moriioForms = [
  'remote_host as a bare host, such as "192.0.2.10"',
  "remote_handshake_port as a port alone, such as 6301",
  "remote_notify_port as a port alone, such as 61005",
];
const validator = "`pd-proxy validate` checks a leg, and `pd-proxy guard` keeps a bad one from the engine.";

export const legFaults = {
  moriio_peer_missing: {
    severity: "error",
    cause: ({
      key = "remote_host, remote_handshake_port or remote_notify_port",
      value = "missing or wrong",
    }) =>
      `MoRIIO was given no usable peer address, which kills the engine: the request id has none, and in kv_transfer_params ${key} is ${value}.`,
    fix: `Send the other engine's address in kv_transfer_params on both legs: ${moriioForms.join("; ")}. ${validator}`,
  },
  moriio_address_malformed: {
    severity: "error",
    cause:
      "The peer address in a MoRIIO request id lacks a part or has a port that is no number, which kills the engine.",
    fix: `Write it as host:192.0.2.10,handshake:6301,notify:61005, or send a plain id with remote_host, remote_handshake_port and remote_notify_port. ${validator}`,
  },
  p2p_nccl_peer_missing: {
    severity: "error",
    cause: "A P2P NCCL engine got a request whose id holds no peer address.",
    fix: "Send every request through the proxy with `--connector p2p-nccl`, and none straight to the engine.",
  },
  transfer_params_incomplete: {
    severity: "error",
    cause: "A leg's kv_transfer_params lack a key that the connector needs, so no KV moves.",
    fix: `Make the proxy's --connector match the engines' --kv-transfer-config. ${validator}`,
  },
  roles_swapped: {
    severity: "error",
    cause: "The engine was sent the leg of the other role, which kills it.",
    fix: "Give kv_producer engines to --prefill, and kv_consumer engines to --decode.",
  },
  prefill_engine_id_unknown: {
    severity: "error",
    isSymptom: true,
    cause:
      "The bootstrap server does not list the engine id in the decode leg, usually because the prefill engine restarted.",
    fix: "Make the router read the bootstrap server's /query again. pd-proxy does so by itself; vLLM's example proxy needs a restart.",
  },
  prefill_never_ready: {
    severity: "error",
    isSymptom: true,
    cause:
      "The decode engine asked for a transfer that the prefill engine did not finish in time: that leg was still queued, failed, stopped early or ran on another rank, or the id was used before.",
    fix: "Send one fresh transfer_id on both legs, and a decode leg only when its prefill leg ends by length.",
  },
  push_never_arrived: {
    severity: "error",
    isSymptom: true,
    cause: "The NIXL push decode engine waited for KV that the prefill engine never wrote.",
    fix: "Send the same X-Request-Id to the same route on both legs, and run `pd-proxy explain` on the prefill engine's log.",
  },
} as const satisfies DiagnosisKinds;

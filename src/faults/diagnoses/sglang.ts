// SGLang's transfers, whichever library carries them.

import { aside, type DiagnosisKinds } from "./kind.ts";

export const sglangFaults = {
  sglang_transfer_failed: {
    severity: "error",
    isSymptom: true,
    cause:
      "An SGLang handshake or transfer failed. SGLang says that the other engine might be dead after any such failure.",
    fix: "Run `pd-proxy explain` on the other engine's whole log, and on those of this engine's other nodes. After one failure SGLang can refuse that peer's later requests too, so find the first.",
  },
  sglang_request_aborted: {
    severity: "warning",
    isSymptom: true,
    cause:
      "A request was cancelled while it waited for its transfer, as when its caller or the router hangs up.",
    fix: "Nothing, if a caller left. If it gave up waiting, or the other leg failed, the router's log and the other engine's say so.",
  },
  sglang_waiting_timeout: {
    severity: "error",
    isSymptom: true,
    cause: "The SGLang decode engine found the prefill engine, then timed out waiting for the KV.",
    fix: "If the prefill engine's queue was long, under load, send less, add prefill engines or raise SGLANG_DISAGGREGATION_WAITING_TIMEOUT, in seconds. If not, run `pd-proxy explain` on its log.",
  },
  sglang_room_never_announced: {
    severity: "error",
    isSymptom: true,
    cause:
      "An SGLang request timed out in bootstrapping: the decode engine did not announce its room in time.",
    fix: "If the decode engine was full, under load, send less or raise SGLANG_DISAGGREGATION_BOOTSTRAP_TIMEOUT, in seconds. If no request succeeds, check that both legs go out at once with one bootstrap_room, and run `pd-proxy explain` on the decode engine's log.",
  },
  sglang_prefill_lost: {
    severity: "error",
    isSymptom: true,
    cause: ({ address }) =>
      `The SGLang prefill engine's bootstrap server${aside(address)} stopped answering heartbeats, so its requests were failed.`,
    fix: "See in its log whether it stopped. If it was only busy, raise SGLANG_DISAGGREGATION_HEARTBEAT_MAX_FAILURE on the decode engine.",
  },
  sglang_registration_failed: {
    severity: "error",
    isSymptom: true,
    cause: ({ address }) =>
      `An SGLang prefill rank could not register with its own engine's bootstrap server${aside(address)}.`,
    fix: "Check that --disaggregation-bootstrap-port is free on the engine's first node, that every node reaches it there (--host, --dist-init-addr), and that no http_proxy is in the way.",
  },
  sglang_bootstrap_refused: {
    severity: "error",
    isSymptom: true,
    cause:
      "The SGLang bootstrap server's address answered with an HTTP error, not with the prefill engine's ranks.",
    fix: "Check that the port is the prefill engine's --disaggregation-bootstrap-port, that all its ranks have registered, that both engines run one version, and that no http_proxy is in the way.",
  },
  sglang_room_missing: {
    severity: "error",
    cause: "An SGLang engine got a request without a bootstrap_room.",
    fix: "Send every request through the proxy with `--connector sglang`, and none straight to the engine.",
  },
  sglang_rank_conflict: {
    severity: "error",
    cause: "A request was pinned to another prefill rank than its bootstrap_room selects.",
    fix: "Do not pin the rank, or give the prefill engine another --load-balance-method.",
  },
} as const satisfies DiagnosisKinds;

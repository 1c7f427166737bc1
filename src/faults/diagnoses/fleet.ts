// What `doctor` and the link checks find from outside the engines.

import { aside, type DiagnosisKinds, readdress } from "./kind.ts";

export const fleetFaults = {
  engine_unusable: {
    severity: "error",
    cause: ({ address }) => `The engine${aside(address)} cannot take requests.`,
    fix: "Follow the reason given. If it is still loading, run this again once its /health answers 200.",
  },
  no_pair: {
    severity: "error",
    cause: "No usable prefill engine and decode engine serve the same model.",
    fix: "Start both with the same --served-model-name, and give them to --prefill and --decode.",
  },
  engine_key_refused: {
    severity: "error",
    cause: "The engine wants an API key, and refuses the one given, if any.",
    fix: "Run `export OPENAI_API_KEY=<the engines' --api-key>` first.",
  },
  roles_misassigned: {
    severity: "error",
    cause:
      "The engine runs in the other role, so the URLs look swapped. A leg can crash it, so no check was sent.",
    fix: "Give kv_producer engines to --prefill, and kv_consumer engines to --decode.",
  },
  roles_unconfirmed: {
    severity: "warning",
    cause:
      "Nothing shows which of these Mooncake engines is the producer, and a leg to the wrong one crashes it, so the link was not checked.",
    fix: "If --prefill names the kv_producer and --decode a kv_consumer or kv_both engine, add --probe.",
  },
  connector_mismatch: {
    severity: "error",
    cause: ({ value = "another connector" }) =>
      `The engine runs ${value}, which is not what the proxy is set to speak.`,
    fix: ({ key = "connector", right = "<what the engines run>" }) =>
      `Start the proxy with \`--${key} ${right}\`, or correct the engine's --kv-transfer-config.`,
  },
  version_fault: {
    severity: "warning",
    cause: ({ version }) => `The engine's version${aside(version)} has a known fault with this connector.`,
    fix: "Follow the advice given with the evidence.",
  },
  prefill_reply_unusable: {
    severity: "error",
    cause: "The prefill engine fails a prefill leg, or its reply cannot be turned into a safe decode leg.",
    fix: "Correct the key that the evidence names, and make --connector match the engines' --kv-transfer-config.",
  },
  models_differ: {
    severity: "warning",
    cause:
      "The engines were started from different model paths. If the weights differ, answers are wrong and no engine notices.",
    fix: "Start both from the same weights.",
  },
  advertised_host_differs: {
    severity: "warning",
    cause: ({ address, peer }) =>
      `The engine advertises another address${aside(address)} than the one in its URL${aside(peer)}. That is right only if the KV has a network of its own.`,
    fix: (facts) => `If it has none: ${readdress("", facts)}`,
  },
  side_channel_closed: {
    severity: "warning",
    cause: ({ address }) =>
      `The engine's side-channel port${aside(address)} takes no connection from here. The result holds only for this host.`,
    fix: ({ key = "port" }) =>
      `Check that its ${key} is the one that the engine listens on, and that the port is open to the other engines.`,
  },
  prefill_restarted_under_fixed_id: {
    severity: "error",
    cause:
      "The Mooncake prefill engine restarted under a fixed engine_id, and the decode engine still dials the ports that it first learnt for that id.",
    fix: "Restart the decode engine. Then leave engine_id out of the prefill engine's --kv-transfer-config.",
  },
  engine_id_fixed: {
    severity: "note",
    cause:
      "The Mooncake prefill engine has a fixed engine_id, so after each of its restarts transfers hang until the decode engines restart too.",
    fix: "Leave engine_id out of its --kv-transfer-config.",
  },
  ranks_missing: {
    severity: "warning",
    cause:
      "The Mooncake bootstrap server lists fewer ranks than the engine's dp_size, and the others get no work.",
    fix: "Check that every rank started and can reach VLLM_MOONCAKE_BOOTSTRAP_PORT, or correct dp_size. Under external balancing, give each rank's own URL and port.",
  },
  decode_pins_answers: {
    severity: "warning",
    cause:
      "The decode engine keeps each answer's KV pinned for a next turn, by default for 480 s. The proxy never uses or frees it, so the engine's cache fills up.",
    fix: "Remove bidirectional_kv_xfer from kv_connector_extra_config in the engines' --kv-transfer-config.",
  },
  failed_transfers_hidden: {
    severity: "warning",
    cause:
      "An engine's version answers a failed transfer with status 200 and wrong text, so no request is split on it.",
    fix: "Upgrade to vllm-ascend 0.20.2rc1 or later, or accept that risk with --trust-transfers.",
  },
  nixl_push_link_broken: {
    severity: "error",
    cause:
      "The KV did not arrive: the engines cannot reach each other's NIXL side channel, whose default host is localhost.",
    fix: "Restart each engine with `export VLLM_NIXL_SIDE_CHANNEL_HOST=<its own address>`, and check that both run NixlPushConnector.",
  },
  p2p_nccl_link_broken: {
    severity: "error",
    cause:
      "The KV did not arrive: a ZMQ address is wrong, or the engines changed the request id. The decode engine is now frozen.",
    fix: "Restart both with `export VLLM_DISABLE_REQUEST_ID_RANDOMIZATION=1`, and set each one's remote_host and remote_port to its VLLM_HOST_IP and kv_port.",
  },
  sglang_link_broken: {
    severity: "error",
    cause:
      "The KV did not arrive: the decode engine cannot reach the bootstrap server, or one engine cannot reach the address that the other advertises.",
    fix: "Start the prefill engine with a --host that the decode engine can reach, give its bootstrap port in `--prefill URL BOOTSTRAP_PORT`, and restart each with `export SGLANG_HOST_IP=<its own address>`.",
  },
  link_unverified: {
    severity: "warning",
    cause: "It could not be shown that KV moves on this link, or that it does not.",
    fix: "Remove the cause in the evidence, and run this again. For busy engines, raise --first-token-timeout.",
  },
  link_check_withheld: {
    severity: "warning",
    cause: "No link was checked, because with this connector a bad link freezes the decode engine.",
    fix: "Add --probe when you can restart the decode engines.",
  },
  not_visible: {
    severity: "note",
    cause: "Some things cannot be seen from here, and were not checked.",
    fix: "VLLM_SERVER_DEV_MODE=1 shows an engine's configuration; keep it off where others can reach the engine. `pd-proxy doctor --this-host` shows its address.",
  },
} as const satisfies DiagnosisKinds;

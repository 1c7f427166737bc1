// The one catalogue of deployment faults, for `explain` and `doctor`. `docs/troubleshooting.md` is tested against it.

import { addressFaults } from "./diagnoses/addresses.ts";
import { agreementFaults } from "./diagnoses/agreement.ts";
import { fleetFaults } from "./diagnoses/fleet.ts";
import { hostFaults } from "./diagnoses/host.ts";
import type { DiagnosisKind, Facts, Severity } from "./diagnoses/kind.ts";
import { legFaults } from "./diagnoses/legs.ts";
import { transportFaults } from "./diagnoses/transport.ts";

export type { Facts, Severity };

const diagnoses = {
  ...addressFaults,
  ...transportFaults,
  ...legFaults,
  ...agreementFaults,
  ...fleetFaults,
  ...hostFaults,
};

export type DiagnosisCode = keyof typeof diagnoses;
export const diagnosisCodes = Object.keys(diagnoses) as DiagnosisCode[];

export interface Diagnosis {
  readonly severity: Severity;
  readonly code: DiagnosisCode;
  readonly cause: string;
  readonly fix: string;
}

// People paste fixes into a shell, and facts come from logs and engines.
const inert = /^[\w:][\w.:-]{0,259}$/;

export function diagnose(code: DiagnosisCode, facts: Facts = {}): Diagnosis {
  const { severity, cause, fix }: DiagnosisKind = diagnoses[code];
  const inertFacts = Object.fromEntries(Object.entries(facts).filter(([, fact]) => inert.test(fact ?? "")));
  return {
    severity,
    code,
    cause: typeof cause === "string" ? cause : cause(facts),
    fix: typeof fix === "string" ? fix : fix(inertFacts),
  };
}

const badOwnAddress = ["no_default_route", "variable_ignored"] as const;
const mooncakeFailures = [
  "mooncake_ipv6_off",
  "mooncake_transport_lacks_ipv6",
  "mooncake_ipv4_off",
  "peer_name_unresolved",
  "peer_rpc_unreachable",
  "no_usable_gid",
  "rdma_settings_differ",
  "rdma_path_broken",
  "transfer_timed_out",
] as const;
const disagreements = [
  "nixl_engines_differ",
  "block_sizes_differ",
  "kv_shapes_differ",
  "kv_layouts_differ",
  "block_counts_differ",
  "tensor_parallelism_differs",
] as const;

/** For each symptom, the faults that can lead to it. It has no cycles. */
export const causesOf: Readonly<Partial<Record<DiagnosisCode, readonly DiagnosisCode[]>>> = {
  decode_address_unreachable: [...badOwnAddress, ...mooncakeFailures],
  ascend_transfer_failed: mooncakeFailures,
  sglang_transfer_failed: [
    "sglang_bootstrap_unreachable",
    "sglang_room_never_announced",
    "sglang_rank_conflict",
    ...mooncakeFailures,
    ...disagreements,
  ],
  transfer_timed_out: ["peer_rpc_unreachable", "rdma_settings_differ", "rdma_path_broken"],
  rdma_path_broken: ["no_usable_gid", "rdma_settings_differ"],
  prefill_engine_id_unknown: ["bootstrap_unreachable", "bootstrap_port_shared"],
  prefill_never_ready: ["transfer_params_incomplete"],
  nixl_handshake_failed: ["nixl_wrong_engine", "nixl_backend_failed", ...disagreements],
  nixl_transfer_failed: ["nixl_backend_failed"],
  nixl_push_link_broken: disagreements,
  push_never_arrived: ["nixl_handshake_failed", "nixl_transfer_failed"],
  kv_never_collected: [
    ...badOwnAddress,
    ...mooncakeFailures,
    ...disagreements,
    "decode_address_unreachable",
    "transfer_params_incomplete",
    "moriio_handshake_failed",
  ],
  block_counts_differ: ["chat_templates_differ", "tokenizers_differ"],
  kv_read_after_release: ["kv_never_collected"],
  wrong_interface: ["variable_ignored"],
  address_only_local: ["variable_ignored"],
  no_default_route: ["variable_ignored"],
};

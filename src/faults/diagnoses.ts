// The one catalogue of deployment faults, for `explain` and `doctor`. `docs/troubleshooting.md` is tested against it.

import { addressFaults } from "./diagnoses/addresses.ts";
import { agreementFaults } from "./diagnoses/agreement.ts";
import { fleetFaults } from "./diagnoses/fleet.ts";
import { hostFaults } from "./diagnoses/host.ts";
import type { DiagnosisKind, Facts, Server, Severity } from "./diagnoses/kind.ts";
import { legFaults } from "./diagnoses/legs.ts";
import { rdmaFaults } from "./diagnoses/rdma.ts";
import { setupFaults } from "./diagnoses/setup.ts";
import { sglangFaults } from "./diagnoses/sglang.ts";
import { transportFaults } from "./diagnoses/transport.ts";
import { unexplainedFaults } from "./diagnoses/unexplained.ts";

export type { Facts, Server, Severity };

const diagnoses = {
  ...addressFaults,
  ...transportFaults,
  ...rdmaFaults,
  ...setupFaults,
  ...sglangFaults,
  ...legFaults,
  ...agreementFaults,
  ...fleetFaults,
  ...hostFaults,
  ...unexplainedFaults,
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
  const condition = facts.assumption ? `If ${facts.assumption}, which the log does not show: ` : "";
  return {
    severity,
    code,
    cause: condition + (typeof cause === "string" ? cause : cause(facts)),
    fix: typeof fix === "string" ? fix : fix(inertFacts),
  };
}

/** Whether it says only what failed, and not why. */
export const isSymptom = (code: DiagnosisCode): boolean => "isSymptom" in diagnoses[code];

const badOwnAddress = ["no_default_route", "variable_ignored"] as const;
const unusableDevice = ["gpu_direct_missing", "no_usable_gid", "locked_memory_limited"] as const;
const unusableUcx = [
  "nixl_plugin_missing",
  "library_too_old",
  "shared_library_missing",
  "ucx_lacks_gpu_support",
] as const;
const unregistered = [
  "memory_exceeds_device_limit",
  "gpu_memory_not_registered",
  "memory_registration_failed",
] as const;
const rdmaFailures = [
  ...unusableDevice,
  ...unregistered,
  "rdma_device_unusable",
  "rdma_queues_unavailable",
  "rdma_settings_differ",
  "rdma_path_broken",
  "rdma_access_refused",
  "memory_not_registered",
] as const;
const unreachablePeer = [
  "mooncake_ipv6_off",
  "mooncake_transport_lacks_ipv6",
  "mooncake_ipv4_off",
  "peer_name_unresolved",
  "peer_rpc_unreachable",
  "open_files_exhausted",
] as const;
const tcpFailures = ["tcp_ports_exhausted", "tcp_cannot_use_device_memory"] as const;
const ascendLinkFailures = [
  "ascend_device_address_missing",
  "ascend_link_failed",
  "ascend_link_timed_out",
] as const;
const mooncakeFailures = [
  ...unreachablePeer,
  ...rdmaFailures,
  ...tcpFailures,
  ...ascendLinkFailures,
  "ascend_device_transfer_failed",
  "rdma_transfer_failed",
  "tcp_transfer_failed",
  "nvlink_fallback",
  "nvlink_transfer_failed",
  "mooncake_peer_unknown",
  "transfer_timed_out",
] as const;
const ucxFailures = [...unusableUcx, ...rdmaFailures, "ucx_no_transport", "ucx_connection_failed"] as const;
const nixlFailures = [...ucxFailures, "nixl_peer_lost", "nixl_backend_failed"] as const;
const disagreements = [
  "nixl_engines_differ",
  "connector_versions_differ",
  "block_sizes_differ",
  "kv_shapes_differ",
  "kv_layouts_differ",
  "block_counts_differ",
  "tensor_parallelism_differs",
] as const;

type Causes = Readonly<Partial<Record<DiagnosisCode, readonly DiagnosisCode[]>>>;

/** What an engine reports whatever went wrong beneath it, each with the known faults that can lead to it. */
export const outcomes: Causes = {
  decode_address_unreachable: [...badOwnAddress, ...mooncakeFailures],
  ascend_transfer_failed: [...mooncakeFailures, ...disagreements, "side_channel_silent", "engine_id_shared"],
  sglang_transfer_failed: [
    "sglang_bootstrap_unreachable",
    "sglang_bootstrap_refused",
    "sglang_registration_failed",
    "sglang_room_never_announced",
    "sglang_waiting_timeout",
    "sglang_request_aborted",
    "sglang_prefill_lost",
    "sglang_rank_conflict",
    "rdma_send_queue_full",
    ...mooncakeFailures,
    ...nixlFailures,
    ...disagreements,
  ],
  nixl_handshake_failed: ["nixl_wrong_engine", "side_channel_silent", ...nixlFailures, ...disagreements],
  nixl_transfer_failed: [...nixlFailures, ...disagreements],
  nixl_backend_failed: [...ucxFailures, "ucx_setting_unavailable", "nixl_peer_lost"],
  moriio_read_failed: [...rdmaFailures, "rdma_transfer_failed", "rdma_send_queue_full"],
  transfer_engine_not_started: [...rdmaFailures, ...unusableUcx, "no_rdma_device", "metadata_server_failed"],
  kv_load_failed: [
    ...mooncakeFailures,
    ...nixlFailures,
    "decode_address_unreachable",
    "ascend_transfer_failed",
    "nixl_handshake_failed",
    "nixl_transfer_failed",
    "moriio_read_failed",
  ],
};

/** For each symptom, the faults that can lead to it. It has no cycles. */
export const causesOf: Causes = {
  ...outcomes,
  engine_crashed: [...ucxFailures, "transfer_engine_not_started"],
  nvlink_fallback: ["no_rdma_device"],
  nvlink_transfer_failed: ["nvlink_fallback"],
  rdma_device_unusable: [...unusableDevice, "no_rdma_device"],
  rdma_device_skipped: unusableDevice,
  rdma_queues_unavailable: ["locked_memory_limited"],
  gpu_memory_not_registered: ["gpu_direct_missing", "ucx_lacks_gpu_support"],
  memory_registration_failed: [...unusableDevice, ...unusableUcx, "gpu_memory_not_registered"],
  memory_not_registered: [...unusableDevice, ...unregistered],
  rdma_path_broken: ["no_usable_gid", "rdma_settings_differ"],
  rdma_transfer_failed: [...rdmaFailures, ...unreachablePeer],
  tcp_transfer_failed: [...tcpFailures, ...unreachablePeer],
  peer_rpc_unreachable: ["tcp_ports_exhausted", "open_files_exhausted"],
  mooncake_peer_unknown: [...unreachablePeer, "metadata_server_failed"],
  ascend_link_failed: ["ascend_device_address_missing"],
  ascend_device_transfer_failed: ascendLinkFailures,
  transfer_timed_out: ["peer_rpc_unreachable", ...rdmaFailures, ...tcpFailures, ...ascendLinkFailures],
  ucx_lacks_gpu_support: ["ucx_setting_unavailable"],
  ucx_no_transport: ["ucx_setting_unavailable", "ucx_lacks_gpu_support"],
  nixl_peer_lost: ucxFailures,
  nixl_plugin_missing: ["shared_library_missing", "nixl_plugin_skipped"],
  library_missing: ["shared_library_missing"],
  sglang_bootstrap_unreachable: ["sglang_bootstrap_refused", "open_files_exhausted"],
  prefill_engine_id_unknown: ["bootstrap_unreachable", "bootstrap_port_shared"],
  prefill_never_ready: ["transfer_params_incomplete"],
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

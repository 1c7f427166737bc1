// MoRIIO's parameters. `remote_*` always describes the other side.

import type { ParamRules, ReleaseRule } from "../connector.ts";
import type { TransferMode } from "../deployment.ts";
import { blockIdRules } from "../params/by-release.ts";
import * as kinds from "../params/kinds.ts";
import {
  allOptional,
  decodeFlags,
  eitherFlag,
  type KeyTable,
  optional,
  prefillFlags,
  required,
} from "../params/table.ts";

const host = kinds.hostFrom("VLLM_HOST_IP");
const transferId = "a new string that both legs share, such as tx-<uuid>";
const fromReply = "the value in the prefill engine's reply";

function describing(peer: string, need = required): KeyTable {
  return {
    remote_host: need(host, `the ${peer} engine's host`),
    remote_handshake_port: need(kinds.port, `the ${peer} engine's handshake_port (6301 by default)`),
    remote_notify_port: need(kinds.port, `the ${peer} engine's notify_port (61005 by default)`),
    tp_size: optional(kinds.size, `the ${peer} engine's tensor-parallel size`),
    remote_tp_size: optional(kinds.size, `the ${peer} engine's tensor-parallel size`),
    remote_dp_size: optional(kinds.size, `the ${peer} engine's data-parallel size`),
    remote_dp_size_local: optional(kinds.integer(0, kinds.maxSize), `the ${peer} engine's ranks per node`),
    remote_dp_rank: optional(kinds.rank, "the data-parallel rank that runs the prefill leg"),
    remote_hosts: optional(kinds.hosts, `the ${peer} engine's nodes, in rank order`),
    remote_dp_rank_override: optional(kinds.flag, "true or false"),
    is_request_leader: optional(kinds.flag, "true or false"),
  };
}

const unusedBlocks = optional(kinds.unusedBlockIds, "null");
const unusedEngineId = optional(kinds.orNull(kinds.id), "null");
const legKeys = { transfer_id: required(kinds.id, transferId) };
const addressedPrefill = {
  ...describing("decode"),
  ...prefillFlags,
  ...legKeys,
  remote_engine_id: { ...unusedEngineId, required: true },
  remote_block_ids: { ...unusedBlocks, required: true },
};

/** In read mode a newer prefill engine never dials its peer, and makes up a missing id. */
const barePrefill = {
  ...allOptional(addressedPrefill),
  ...describing("decode", (kind, meaning) => optional(kinds.orNull(kind), meaning)),
  ...prefillFlags,
};

export const rulesFor = (mode: TransferMode): ReleaseRule[] =>
  mode === "read"
    ? [
        { leg: "prefill", holds: "before", behaviour: "moriioBareRead", keys: addressedPrefill },
        ...blockIdRules("moriioGroups"),
      ]
    : [];

export function tablesFor(mode: TransferMode): ParamRules["tables"] & { readonly reply: KeyTable } {
  const heldBlocks =
    mode === "read"
      ? {
          remote_engine_id: required(kinds.id, fromReply),
          remote_block_ids: required(kinds.blockIds, fromReply),
        }
      : { remote_engine_id: unusedEngineId, remote_block_ids: unusedBlocks };
  const optionalId = { transfer_id: optional(kinds.id, transferId) };
  return {
    prefill: mode === "read" ? barePrefill : addressedPrefill,
    decode: { ...describing("prefill"), ...decodeFlags, ...legKeys, ...heldBlocks },
    reply: { ...describing("prefill", optional), ...decodeFlags, ...optionalId, ...heldBlocks },
    peer: {
      ...describing("prefill"),
      ...eitherFlag,
      ...optionalId,
      remote_engine_id: unusedEngineId,
      remote_block_ids: unusedBlocks,
    },
  };
}

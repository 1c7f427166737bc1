// MoRIIO's parameters. `remote_*` always describes the other side.

import { type Problem, problem } from "../../faults/problem.ts";
import type { ParamRules } from "../connector.ts";
import type { TransferMode } from "../deployment.ts";
import * as kinds from "../params/kinds.ts";
import type { Params } from "../params/parse.ts";
import {
  decodeFlags,
  eitherFlag,
  type KeyTable,
  optional,
  pathOf,
  prefillFlags,
  required,
} from "../params/table.ts";

const transferId = "a new string that both legs share, such as tx-<uuid>";
const fromReply = "the value in the prefill engine's reply";

function describing(peer: string, need = required): KeyTable {
  return {
    remote_host: need(kinds.host, `the ${peer} engine's host`),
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

export function tablesFor(mode: TransferMode): ParamRules["tables"] & { readonly reply: KeyTable } {
  const unusedBlocks = optional(kinds.unusedBlockIds, "null");
  const unusedEngineId = optional(kinds.orNull(kinds.id), "null");
  const heldBlocks =
    mode === "read"
      ? {
          remote_engine_id: required(kinds.id, fromReply),
          remote_block_ids: required(kinds.blockIds, fromReply),
        }
      : { remote_engine_id: unusedEngineId, remote_block_ids: unusedBlocks };
  const legKeys = { transfer_id: required(kinds.id, transferId) };
  const optionalId = { transfer_id: optional(kinds.id, transferId) };
  return {
    prefill: {
      ...describing("decode"),
      ...prefillFlags,
      ...legKeys,
      remote_engine_id: { ...unusedEngineId, required: true },
      remote_block_ids: { ...unusedBlocks, required: true },
    },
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

interface Layout {
  readonly remote_handshake_port?: number | string;
  readonly remote_notify_port?: number | string;
  readonly tp_size?: number;
  readonly remote_tp_size?: number;
  readonly remote_dp_size?: number;
  readonly remote_dp_size_local?: number;
  readonly remote_dp_rank?: number;
  readonly remote_hosts?: readonly string[];
}

export function checkLayout(params: Params): Problem[] {
  const layout = params as Layout;
  const { remote_dp_size: ranks = 1, remote_dp_rank: rank = 0, remote_hosts: hosts } = layout;
  const ranksPerNode = layout.remote_dp_size_local || ranks;
  const tpSize = layout.remote_tp_size ?? layout.tp_size;
  const problems: Problem[] = [];
  const report = (key: keyof Layout, expected: string, fix: string) =>
    problems.push(problem(pathOf(key), layout[key], expected, { fix }));

  if (rank >= ranks) {
    report(
      "remote_dp_rank",
      `below remote_dp_size, ${ranks}`,
      "Ranks count from 0: lower it, or raise remote_dp_size.",
    );
  }
  if (ranks > 1 && tpSize === undefined) {
    const fix = "Add the engine's tensor-parallel size: without it every rank resolves to rank 0's port.";
    report("tp_size", "a size, as remote_dp_size is over 1", fix);
  }
  if (layout.tp_size !== undefined && layout.tp_size !== tpSize) {
    report("remote_tp_size", `equal to tp_size, ${layout.tp_size}`, "Send only one of the two.");
  }
  if (ranks % ranksPerNode !== 0) {
    report(
      "remote_dp_size_local",
      `a divisor of remote_dp_size, ${ranks}`,
      "Set it to the ranks on each node.",
    );
  } else if ((hosts?.length ?? 1) * ranksPerNode !== ranks) {
    const expected = `${ranks / ranksPerNode} host(s), for ${ranks} rank(s) at ${ranksPerNode} per node`;
    report(
      "remote_hosts",
      expected,
      "List one host per node, so that hosts × remote_dp_size_local = remote_dp_size.",
    );
  }

  // Each worker on a node listens on the base port plus its own offset.
  const workers = ranksPerNode * (tpSize ?? 1);
  for (const key of ["remote_handshake_port", "remote_notify_port"] as const) {
    if (Number(layout[key]) + workers > 65536) {
      report(
        key,
        `at most ${65536 - workers}, as ${workers} workers each add an offset`,
        "Use a lower base port.",
      );
    }
  }
  if (Number(layout.remote_handshake_port) === Number(layout.remote_notify_port)) {
    report("remote_notify_port", "different from remote_handshake_port", "Use the engine's notify_port.");
  }
  return problems;
}

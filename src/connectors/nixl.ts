// vLLM's NixlConnector and NixlPushConnector: the prefill's reply says where its blocks are, and goes to
// the decode engine unchanged.

import { vllmApis } from "../api/routes/registry.ts";
import { problem } from "../faults/problem.ts";
import type { Connector, LeaseTerms, PeerEngine } from "./connector.ts";
import { groupedBlockIds, host, id, integer, orNull, port, size, unusedBlockIds } from "./params/kinds.ts";
import { isParams } from "./params/parse.ts";
import { allOptional, decodeFlags, eitherFlag, optional, pathOf, required } from "./params/table.ts";
import { forwardReply, prefillKeys, sideChannel, unaddressedPrefill } from "./side-channel.ts";
import { isBefore } from "./versions.ts";

const fromReply = "the value in the prefill engine's reply";
const address = {
  remote_host: required(host, "the prefill engine's VLLM_NIXL_SIDE_CHANNEL_HOST"),
  remote_port: required(port, "the prefill engine's VLLM_NIXL_SIDE_CHANNEL_PORT plus its rank"),
};
const decodeKeys = {
  ...decodeFlags,
  ...address,
  remote_block_ids: required(groupedBlockIds, fromReply),
  remote_engine_id: required(id, fromReply),
  remote_request_id: required(id, fromReply),
  tp_size: required(size, "the prefill engine's tensor-parallel size"),
  pp_size: optional(size, fromReply),
  dcp_size: optional(size, fromReply),
  remote_num_tokens: optional(orNull(integer(0, 2 ** 31)), fromReply),
};

// Heartbeats came with vLLM 0.22. Before that, blocks were held for a fixed time.
function lease(version: PeerEngine["version"]): LeaseTerms {
  if (!version || !isBefore(version, [0, 22])) return { isRenewed: true, lateReadSucceeds: true };
  return { seconds: isBefore(version, [0, 11]) ? 120 : 480, isRenewed: false, lateReadSucceeds: true };
}

export const nixl: Connector = {
  name: "nixl",
  tables: {
    prefill: {
      ...prefillKeys,
      remote_request_id: optional(orNull(id), "null"),
      tp_size: optional(size, "the decode engine's tensor-parallel size"),
    },
    decode: decodeKeys,
    peer: { ...allOptional(decodeKeys), ...address, ...eitherFlag },
  },
  knownKeys: [...Object.keys(decodeKeys), "remote_block_size", "remote_blocks_expiry_time", "transfer_mode"],
  settingKeys: ["remote_host", "remote_port", "dp_size"],
  apis: vllmApis,

  order: "sequential",
  holdSeconds: 30,
  lease,
  takesPlainRequest: true,
  bindsDecode: false,
  fragileDecode: false,
  reportsFailedTransfer: true,
  pinsPrefillRank: false,
  silentDecodeFix:
    "Set VLLM_NIXL_SIDE_CHANNEL_HOST on the prefill host to an address that the decode host can reach.",
  loopbackFix: "Set VLLM_NIXL_SIDE_CHANNEL_HOST on its host.",

  ...sideChannel(({ engine, rank }) => (engine.settings.remote_port ?? 5600) + rank),
  prefillParams: () => unaddressedPrefill,
  handoff: (_transfer, reply) => forwardReply(reply, decodeKeys, "NixlConnector"),
  showsPinnedAnswer: (params) => isParams(params) && Array.isArray(params.remote_block_ids),

  // Block ids on a prefill leg ask it to read a previous turn's KV, which takes the whole address.
  crossCheck(params) {
    if (!Array.isArray(params.remote_block_ids) || params.remote_block_ids.length === 0) return [];
    if (params.do_remote_decode !== true) return [];
    const fix = "Send the decode engine's whole reply, or set remote_block_ids to null.";
    return ["remote_host", "remote_port", "remote_engine_id", "remote_request_id"]
      .filter((key) => params[key] === undefined || params[key] === null)
      .map((key) => problem(pathOf(key), params[key], "a value, as remote_block_ids is set", { fix }));
  },

  readRequestId(requestId = "") {
    const advice = { is: "whose comma breaks the lease's heartbeats", fix: "Use an id without commas." };
    return {
      problems: requestId.includes(",") ? [problem("request_id", requestId, "no comma", advice)] : [],
    };
  },
};

const pushKeys = { ...decodeKeys, remote_block_ids: optional(unusedBlockIds, fromReply) };

export const nixlPush: Connector = {
  ...nixl,
  name: "nixl-push",
  tables: { ...nixl.tables, decode: pushKeys },
  lease: () => ({ isRenewed: true, lateReadSucceeds: false }),
  showsPinnedAnswer: undefined,
  matchesByRequestId: true,
  // A refused leg sends the prefill engine no word, so its KV stays pinned.
  fragileDecode: true,
  reportsFailedTransfer: false,
  silentDecodeFix:
    "Set VLLM_NIXL_SIDE_CHANNEL_HOST on each host to an address that the other can reach, and check that " +
    "both engines run NixlPushConnector.",
  handoff: (_transfer, reply) => forwardReply(reply, pushKeys, "NixlPushConnector"),
};

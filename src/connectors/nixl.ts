// vLLM's NixlConnector in pull mode: the prefill's reply says where its blocks are, and goes to the
// decode engine unchanged.

import { canonicalHost, dialled } from "../address.ts";
import { problem } from "../faults/problem.ts";
import type { Connector, Peer } from "./connector.ts";
import { groupedBlockIds, host, id, integer, orNull, port, size, unusedBlockIds } from "./params/kinds.ts";
import { isAbsent, isParams, type Params, parseParams } from "./params/parse.ts";
import {
  checkKeys,
  decodeFlags,
  eitherFlag,
  optional,
  pathOf,
  prefillFlags,
  required,
} from "./params/table.ts";
import { invalid, missingParams } from "./prefill-reply.ts";

const defaultSideChannelPort = 5600;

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

function configuredAddress({ engine, rank }: Peer): Params {
  const { remote_host = dialled(engine.address.host), remote_port = defaultSideChannelPort } =
    engine.settings;
  return { remote_host, remote_port: remote_port + rank };
}

export const nixl: Connector = {
  name: "nixl",
  tables: {
    prefill: {
      ...prefillFlags,
      remote_host: optional(orNull(host), "null"),
      remote_port: optional(orNull(port), "null"),
      remote_engine_id: optional(orNull(id), "null"),
      remote_request_id: optional(orNull(id), "null"),
      remote_block_ids: optional(unusedBlockIds, "null"),
      tp_size: optional(size, "the decode engine's tensor-parallel size"),
    },
    decode: decodeKeys,
    peer: {
      ...Object.fromEntries(
        Object.entries(decodeKeys).map(([name, key]) => [name, { ...key, required: false }]),
      ),
      ...address,
      ...eitherFlag,
    },
  },
  knownKeys: [...Object.keys(decodeKeys), "remote_block_size", "remote_blocks_expiry_time", "transfer_mode"],
  settingKeys: ["remote_host", "remote_port", "dp_size"],

  holdSeconds: 30,
  takesPlainRequest: true,
  bindsDecode: false,
  fragileDecode: false,
  reportsFailedTransfer: true,
  pinsPrefillRank: false,
  silentDecodeFix:
    "Set VLLM_NIXL_SIDE_CHANNEL_HOST on the prefill host to an address that the decode host can reach.",
  loopbackFix: "Set VLLM_NIXL_SIDE_CHANNEL_HOST on its host.",

  advertised: (peer, role) => (role === "prefill" ? (peer.reported ?? configuredAddress(peer)) : {}),

  isNamedBy: (params, peer) =>
    [peer.reported, configuredAddress(peer)].some(
      (known) =>
        known &&
        Number(known.remote_port) === Number(params.remote_port) &&
        canonicalHost(String(known.remote_host)) === canonicalHost(String(params.remote_host)),
    ),

  newTransferId: () => undefined,

  prefillParams: () => ({
    do_remote_decode: true,
    do_remote_prefill: false,
    remote_engine_id: null,
    remote_block_ids: null,
    remote_host: null,
    remote_port: null,
  }),

  handoff(_transfer, reply) {
    const params = parseParams(reply.params);
    if (isAbsent(params) && reply.finishReason === "stop") return { kind: "no KV" };
    const json = reply.params;
    if (!json || !isParams(params) || isAbsent(params))
      return invalid(missingParams(params, "NixlConnector"));
    const problems = checkKeys(decodeKeys, params);
    if (problems.length > 0) return invalid(...problems);
    const reported = { remote_host: params.remote_host, remote_port: params.remote_port };
    return { kind: "transfer", params: () => json, reported };
  },

  // Block ids on a prefill leg ask it to read a previous turn's KV, which takes the whole address.
  crossCheck(params) {
    if (!Array.isArray(params.remote_block_ids) || params.remote_block_ids.length === 0) return [];
    if (params.do_remote_decode !== true) return [];
    const fix = "Send the decode engine's whole reply, or set remote_block_ids to null.";
    return ["remote_host", "remote_port", "remote_engine_id", "remote_request_id"]
      .filter((key) => params[key] === undefined || params[key] === null)
      .map((key) => problem(pathOf(key), params[key], "a value, as remote_block_ids is set", { fix }));
  },

  readRequestId(requestId) {
    const advice = { is: "whose comma breaks the lease's heartbeats", fix: "Use an id without commas." };
    return {
      problems: requestId.includes(",") ? [problem("request_id", requestId, "no comma", advice)] : [],
    };
  },
};

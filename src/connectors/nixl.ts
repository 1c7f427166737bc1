// vLLM's NixlConnector and NixlPushConnector: the prefill's reply says where its blocks are, and goes to
// the decode engine.

import { problem } from "../faults/problem.ts";
import type { Connector, HoldTerms, ReleaseRule } from "./connector.ts";
import { dividingSizes } from "./deployment.ts";
import { blockIdRules, checkRelease } from "./params/by-release.ts";
import { blockIds, hostFrom, id, integer, orNull, port, size, unusedBlockIds } from "./params/kinds.ts";
import { isParams } from "./params/parse.ts";
import {
  allOptional,
  checkKeys,
  decodeFlags,
  eitherFlag,
  optional,
  pathOf,
  required,
} from "./params/table.ts";
import type { Role, Version } from "./peer.ts";
import { does, support } from "./releases.ts";
import { vllm } from "./server.ts";
import {
  forwardReply,
  malformedSideChannel,
  prefillKeys,
  sideChannel,
  unaddressedPrefill,
} from "./side-channel.ts";
import { unsplittableInVllm } from "./unsplittable.ts";

const fromReply = "the value in the prefill engine's reply";
const host = hostFrom("VLLM_NIXL_SIDE_CHANNEL_HOST");
const sharedId = "a new string that both legs share";
const address = {
  remote_host: required(host, "the prefill engine's VLLM_NIXL_SIDE_CHANNEL_HOST"),
  remote_port: required(port, "the prefill engine's VLLM_NIXL_SIDE_CHANNEL_PORT plus its rank"),
};
const decodeKeys = {
  ...decodeFlags,
  ...address,
  remote_block_ids: required(blockIds, fromReply),
  remote_engine_id: required(id, fromReply),
  remote_request_id: optional(id, fromReply),
  tp_size: required(size, "the prefill engine's tensor-parallel size"),
  pp_size: optional(size, fromReply),
  dcp_size: optional(size, fromReply),
  remote_num_tokens: optional(orNull(integer(0, 2 ** 31)), fromReply),
};

const byRelease: readonly ReleaseRule[] = [
  {
    leg: "decode",
    holds: "from",
    behaviour: "nixlRequestIds",
    keys: { remote_request_id: required(id, fromReply) },
  },
  ...blockIdRules("nixlGroups"),
];

function hold(version: Version): HoldTerms {
  if (does("nixlLeases", version)) return { seconds: 30, isRenewed: true, lateRead: "stale KV" };
  return { seconds: does("nixlLongHold", version) ? 480 : 120, lateRead: "stale KV" };
}

const { advertised, isNamedBy } = sideChannel(
  ({ engine, rank }) => (engine.settings.remote_port ?? 5600) + rank,
);

export const nixl: Connector = {
  name: "nixl",
  server: vllm,
  params: {
    tables: {
      prefill: {
        ...prefillKeys(host),
        remote_request_id: optional(orNull(id), "null"),
        tp_size: optional(size, "the decode engine's tensor-parallel size"),
      },
      decode: decodeKeys,
      peer: { ...allOptional(decodeKeys), ...address, ...eitherFlag },
    },
    byRelease,
    knownKeys: [
      ...Object.keys(decodeKeys),
      "remote_block_size",
      "remote_blocks_expiry_time",
      "transfer_mode",
      // Routers send it in pull mode too, as only a reply shows the mode.
      "transfer_id",
    ],
    malformedExample: malformedSideChannel,
    isNamedBy,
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
  },
  order: {
    kind: "sequential",
    prefillParams: () => unaddressedPrefill,
    handoff: ({ decode }, reply) =>
      forwardReply(reply, "NixlConnector", (params) => {
        const problems = checkKeys(decodeKeys, params);
        return problems.length > 0
          ? problems
          : checkRelease(byRelease, params, "decode", decode.engine.version).problems;
      }),
  },
  kv: {
    hold,
    match: { by: "params" },
    receiver: "any",
    onFailure: "error",
    servesAlone: true,
    transfersOnlyMisses: true,
    unsplittable: unsplittableInVllm,
    showsPinnedAnswer: (params) => isParams(params) && Array.isArray(params.remote_block_ids),
  },
  deployment: {
    classes: ["NixlConnector", "NixlPullConnector"],
    settingKeys: ["remote_host", "remote_port", "dp_size"],
    scriptPorts: { prefill: 8100, decode: 8200 },
    releases: support.nixl,
    holdSettings: ["kv_lease_duration"],
    host: {
      variable: "VLLM_NIXL_SIDE_CHANNEL_HOST",
      ignores: ["VLLM_HOST_IP", "HOST_IP"],
      isUnusedByDecode: true,
      fallback: () => ({ host: "localhost", source: "NIXL's default", isConfigured: false }),
    },
    agreement: {
      tpSize: dividingSizes,
      blockSize: dividingSizes,
      enforced: { traits: ["version", "model path", "dtype", "KV cache dtype"], code: "nixl_engines_differ" },
    },
    linkFault: "nixl_handshake_failed",
    fixes: {
      silentDecode:
        "Set VLLM_NIXL_SIDE_CHANNEL_HOST on the prefill host to an address that the decode host can reach.",
      loopback: "Set VLLM_NIXL_SIDE_CHANNEL_HOST on its host.",
    },
    advertised,
  },
};

const pushKeys = {
  ...decodeKeys,
  remote_block_ids: optional(unusedBlockIds, fromReply),
  remote_request_id: required(id, fromReply),
};

// Without the id, the prefill engine drops its KV and the decode engine computes it again.
const pairedById = (leg: Role): ReleaseRule => ({
  leg,
  holds: "from",
  behaviour: "pushTransferIds",
  keys: { transfer_id: required(id, sharedId) },
  onlyWarns: true,
});

export const nixlPush: Connector = {
  name: "nixl-push",
  server: vllm,
  params: {
    ...nixl.params,
    tables: { ...nixl.params.tables, decode: pushKeys },
    byRelease: [pairedById("prefill"), pairedById("decode")],
  },
  // Older engines pair the legs by their request id and newer ones by transfer_id, so one id serves as both.
  order: {
    kind: "sequential",
    prefillParams: (peers) => ({ ...unaddressedPrefill, transfer_id: peers.id }),
    handoff: (peers, reply) =>
      forwardReply(reply, "NixlPushConnector", (params) => checkKeys(pushKeys, params), {
        transfer_id: peers.id,
      }),
  },
  kv: {
    hold: () => ({ seconds: 30, isRenewed: true, lateRead: "nothing" }),
    match: { by: "request id" },
    receiver: "any",
    onFailure: "hang",
    servesAlone: true,
    transfersOnlyMisses: true,
    // A refused leg sends the prefill engine no word, so its KV stays pinned.
    fragile: {},
    unsplittable: unsplittableInVllm,
  },
  deployment: {
    ...nixl.deployment,
    classes: ["NixlPushConnector"],
    releases: support["nixl-push"],
    host: { ...nixl.deployment.host, isUnusedByDecode: undefined },
    linkFault: "nixl_push_link_broken",
    fixes: {
      ...nixl.deployment.fixes,
      silentDecode:
        "Set VLLM_NIXL_SIDE_CHANNEL_HOST on each host to an address that the other can reach, and check that " +
        "both engines run NixlPushConnector.",
    },
  },
};

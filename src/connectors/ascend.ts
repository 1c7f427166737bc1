// vllm-ascend's two connectors. Under MooncakeConnectorV1 the decode engine reads what the prefill's reply
// names. Under MooncakeLayerwiseConnector the prefill engine writes to what the decode engine's callback names.

import { z } from "zod";
import { Fault } from "../faults/fault.ts";
import type { Connector } from "./connector.ts";
import { anySizes, dividingSizes } from "./deployment.ts";
import { vllmHostRule } from "./host-rule.ts";
import { blockIds, hostFrom, id, integer, type Kind, orNull, port, size } from "./params/kinds.ts";
import { isAbsent, parseParams } from "./params/parse.ts";
import {
  allOptional,
  checkKeys,
  decodeFlags,
  eitherFlag,
  optional,
  prefillFlags,
  required,
} from "./params/table.ts";
import type { Role } from "./peer.ts";
import { support } from "./releases.ts";
import { vllm } from "./server.ts";
import {
  factsIn,
  forwardReply,
  malformedSideChannel,
  prefillKeys,
  sideChannel,
  unaddressedPrefill,
} from "./side-channel.ts";
import { unsplittableInVllm } from "./unsplittable.ts";

const host = hostFrom("VLLM_HOST_IP");

function addressOf(peer: string) {
  return {
    remote_host: required(host, `the ${peer} engine's VLLM_HOST_IP`),
    remote_port: required(port, `the ${peer} engine's kv_port plus its rank's offset`),
  };
}

const fromReply = "the value in the prefill engine's reply";
const decodeKeys = {
  ...decodeFlags,
  ...addressOf("prefill"),
  remote_block_ids: required(blockIds, fromReply),
  remote_engine_id: required(id, fromReply),
  remote_request_id: optional(id, fromReply),
  remote_ptp_size: optional(orNull(size), fromReply),
  remote_pcp_size: optional(size, fromReply),
  remote_dcp_size: optional(size, fromReply),
};

const ipv6Fix =
  "With IPv6 addresses, set MC_USE_IPV6=1 on both engines and use Mooncake 0.3.8 or later, or give each an " +
  "IPv4 VLLM_HOST_IP.";

// Later ranks' ports depend on sizes that only the engine knows.
const { advertised, isNamedBy } = sideChannel(({ engine, rank }) =>
  rank === 0 ? engine.settings.remote_port : undefined,
);

const fixesFor = (dialled: Role, dialler: Role) => ({
  silentDecode: `Set VLLM_HOST_IP on the ${dialled} host to an address that the ${dialler} host can reach. ${ipv6Fix}`,
  loopback: "Set VLLM_HOST_IP on its host.",
});

export const ascend: Connector = {
  name: "ascend",
  server: {
    ...vllm,
    cutShort: {
      stopReason: "recomputed",
      message:
        'It ran out of KV space and cut the answer short (stop_reason "recomputed"). Retry, add decode ' +
        "engines, or turn recompute_scheduler_enable off.",
    },
  },
  params: {
    tables: {
      prefill: prefillKeys(host),
      decode: decodeKeys,
      peer: { ...allOptional(decodeKeys), ...addressOf("prefill"), ...eitherFlag },
    },
    byRelease: [
      {
        leg: "decode",
        holds: "from",
        behaviour: "ascendRequestIds",
        keys: { remote_request_id: required(id, fromReply) },
      },
    ],
    knownKeys: [
      ...Object.keys(decodeKeys),
      "remote_multi_nodes_meta_mapping",
      "remote_block_size",
      "num_prompt_blocks",
      "last_token_id",
    ],
    malformedExample: malformedSideChannel,
    isNamedBy,
  },
  order: {
    kind: "sequential",
    prefillParams: () => unaddressedPrefill,
    handoff(_peers, reply) {
      if (!isAbsent(parseParams(reply.params)) || reply.finishReason === "stop") {
        return forwardReply(reply, "MooncakeConnectorV1", (params) => checkKeys(decodeKeys, params));
      }
      const warning =
        "its replies say nothing of their KV, so decode engines repeat its work. Start it with " +
        "MooncakeConnectorV1 in --kv-transfer-config, or set --connector to what it runs.";
      return { kind: "no KV", warnings: [warning] };
    },
  },
  kv: {
    hold: () => ({ seconds: 480, lateRead: "stale KV" }),
    match: { by: "request id" },
    receiver: "any",
    onFailure: "hang",
    servesAlone: true,
    transfersOnlyMisses: true,
    unsplittable: unsplittableInVllm,
  },
  deployment: {
    classes: ["MooncakeConnectorV1", "MooncakeHybridConnector"],
    settingKeys: ["remote_host", "remote_port", "dp_size"],
    releases: support.ascend,
    holdSettings: ["VLLM_MOONCAKE_ABORT_REQUEST_TIMEOUT"],
    host: { ...vllmHostRule, usesMooncake: "always" },
    agreement: {
      tpSize: {
        allows: (prefill, decode) => prefill >= decode,
        wants: "a prefill size no less than the decode's",
      },
      blockSize: dividingSizes,
    },
    linkFault: "ascend_transfer_failed",
    fixes: fixesFor("prefill", "decode"),
    advertised,
  },
};

const callbackUrl: Kind = {
  schema: z.url({ protocol: /^https?$/ }).max(2048),
  expected: "an http URL, with an IPv6 host in brackets",
};

const fromCallback = "the value in the decode engine's callback";
const callbackKeys = {
  ...prefillFlags,
  ...addressOf("decode"),
  remote_engine_id: required(id, fromCallback),
  // Empty when the decode engine has the whole prompt cached.
  remote_block_ids: required(
    {
      schema: z.union([z.array(z.int().min(0)), z.array(z.array(z.int().min(0)))]),
      expected: "an array of block ids",
    },
    fromCallback,
  ),
  remote_cached_tokens: required(integer(0, 2 ** 31), fromCallback),
  remote_tp_size: optional(size, fromCallback),
  remote_pcp_size: optional(size, fromCallback),
  remote_dcp_size: optional(size, fromCallback),
};

// An engine that keeps request ids as they are cuts the end off the one that it reports.
const reportedIdLength = 24;

export const ascendLayerwise: Connector = {
  name: "ascend-layerwise",
  server: ascend.server,
  params: {
    ...ascend.params,
    byRelease: undefined,
    tables: {
      prefill: callbackKeys,
      decode: {
        ...decodeFlags,
        metaserver: required(callbackUrl, "the URL at which the router takes callbacks"),
      },
      peer: { ...addressOf("prefill"), ...eitherFlag },
    },
    knownKeys: [...Object.keys(callbackKeys), "metaserver", "remote_block_size", "request_id", "token_ids"],
  },
  order: {
    kind: "decode first",
    decodeParams: (metaserver) => ({ do_remote_decode: false, do_remote_prefill: true, metaserver }),
    readCallback(params, requestId) {
      if (!String(params.request_id).includes(requestId.slice(0, reportedIdLength))) {
        throw new Fault("not_found", "request_id is not that of the request which this URL was made for.");
      }
      const problems = checkKeys(callbackKeys, params);
      if (problems.length > 0) throw Fault.from("invalid_kv_transfer_params", problems);
      return factsIn(params, undefined);
    },
    fix:
      "Set --callback-url to an address at which it reaches this replica, and check that --host is not loopback " +
      "and that it runs MooncakeLayerwiseConnector.",
  },
  kv: {
    ...ascend.kv,
    hold: () => ({ seconds: 480, lateRead: "its KV" }),
    receiver: "named",
    servesAlone: false,
  },
  deployment: {
    ...ascend.deployment,
    classes: ["MooncakeLayerwiseConnector"],
    releases: support["ascend-layerwise"],
    holdSettings: undefined,
    agreement: {
      tpSize: anySizes,
      blockSize: {
        allows: (prefill, decode) => decode % prefill === 0,
        wants: "a decode size that the prefill's divides",
      },
    },
    linkFault: "decode_address_unreachable",
    fixes: fixesFor("decode", "prefill"),
  },
};

// vLLM's MooncakeConnector: the legs meet by transfer id, and the decode engine finds the prefill's
// workers through its bootstrap server.

import { randomUUID } from "node:crypto";
import { z } from "zod";
import { bare, canonicalHost, dialled, hostAndPort } from "../address.ts";
import { problem } from "../faults/problem.ts";
import type { Connector } from "./connector.ts";
import { dividingSizes, equalSizes } from "./deployment.ts";
import { vllmHostRule } from "./host-rule.ts";
import { httpOrigin, id, maxSize, orNull } from "./params/kinds.ts";
import { isParams, type Params, parseParams } from "./params/parse.ts";
import { decodeFlags, eitherFlag, optional, prefillFlags, required } from "./params/table.ts";
import type { PeerEngine, Peers } from "./peer.ts";
import { endedByLength, invalid, wrongFinish } from "./prefill-reply.ts";
import { does, support } from "./releases.ts";
import { vllm } from "./server.ts";
import { unsplittableInVllm } from "./unsplittable.ts";

const defaultBootstrapPort = 8998;

const sharedId = "a new string that both legs share";
const peerKeys = {
  remote_bootstrap_addr: required(
    httpOrigin,
    "the prefill's bootstrap server, such as http://192.0.2.10:8998",
  ),
  remote_engine_id: required(
    id,
    "the engine_id that the bootstrap server's /query gives for the prefill's rank",
  ),
};
const decodeKeys = { ...decodeFlags, transfer_id: required(id, sharedId), ...peerKeys };

const queryReply = z.record(
  z.string().regex(/^(0|[1-9]\d{0,3})$/),
  z.object({
    engine_id: z.string().max(1024).regex(/\S/),
    worker_addr: z.record(z.string(), z.record(z.string(), z.string())).optional(),
  }),
);

function bootstrapOrigin({ settings }: PeerEngine, host: string): string {
  return `http://${hostAndPort(host, settings.bootstrap_port ?? defaultBootstrapPort)}`;
}

function advertisedBootstrap(engine: PeerEngine): string {
  return bootstrapOrigin(engine, engine.settings.remote_host ?? dialled(engine.address.host));
}

function prefillParams({ transferId }: Peers) {
  return { do_remote_decode: true, do_remote_prefill: false, transfer_id: transferId };
}

function decodeParams({ transferId, prefill }: Peers) {
  return {
    do_remote_decode: false,
    do_remote_prefill: true,
    remote_bootstrap_addr: advertisedBootstrap(prefill.engine),
    remote_engine_id: prefill.engineId,
    transfer_id: transferId,
  };
}

/** The connector whose prefill engines reply with these parameters. */
function connectorReplying(params: Params): string {
  if (params.remote_handshake_port !== undefined) return "moriio";
  if (params.remote_ptp_size !== undefined || params.last_token_id !== undefined) return "ascend";
  return params.transfer_mode === "push" ? "nixl-push" : "nixl";
}

export const mooncake: Connector = {
  name: "mooncake",
  server: vllm,
  params: {
    tables: {
      prefill: {
        ...prefillFlags,
        transfer_id: required(id, sharedId),
        remote_engine_id: optional(orNull(id), "null"),
      },
      decode: decodeKeys,
      peer: { ...peerKeys, ...eitherFlag, transfer_id: optional(id, sharedId) },
    },
    knownKeys: Object.keys(decodeKeys),
    malformedExample: { remote_bootstrap_addr: "127.0.0.1:8998/", engine_id: "prefill-0" },
    isNamedBy(params, { engine, engineId }) {
      const spelled = (origin: string) => {
        const { hostname, port } = new URL(origin);
        return hostAndPort(canonicalHost(bare(hostname)), port);
      };
      const sameServer =
        spelled(String(params.remote_bootstrap_addr)) === spelled(advertisedBootstrap(engine));
      return sameServer && params.remote_engine_id === engineId;
    },
  },
  order: {
    kind: "sequential",
    prefillParams,
    concurrentParams: (peers) => ({ prefill: prefillParams(peers), decode: decodeParams(peers) }),
    handoff(_peers, reply) {
      const params = parseParams(reply.params);
      if (isParams(params) && params.remote_block_ids !== undefined) {
        const runs = connectorReplying(params);
        const advice = {
          is: "which Mooncake never returns",
          fix: `Start the proxy with --connector ${runs}.`,
        };
        return invalid(problem("kv_transfer_params", Object.keys(params), "null", advice));
      }
      if (endedByLength(reply)) return { kind: "transfer", params: decodeParams };
      return reply.finishReason === "stop" ? { kind: "no KV" } : invalid(wrongFinish(reply));
    },
  },
  kv: {
    hold: () => ({ seconds: 480, lateRead: "nothing" }),
    match: { by: "transfer id", newId: () => `xfer-${randomUUID()}` },
    receiver: "any",
    onFailure: "hang",
    servesAlone: true,
    transfersOnlyMisses: true,
    // A fetch that finds no KV occupies one of a prefill worker's 20 handlers for the whole hold.
    fragile: {
      survivesClosing: (version) => does("mooncakeClosing", version),
      standIn: (peers, model) => ({
        model,
        prompt: "Hello",
        max_tokens: 1,
        ignore_eos: true,
        kv_transfer_params: prefillParams(peers),
      }),
      mostStranded: 8,
    },
    unsplittable: unsplittableInVllm,
  },
  deployment: {
    classes: ["MooncakeConnector", "MooncakePullConnector"],
    settingKeys: ["bootstrap_port", "remote_host", "dp_size"],
    releases: support.mooncake,
    holdSettings: ["kv_lease_duration", "VLLM_MOONCAKE_ABORT_REQUEST_TIMEOUT"],
    host: { ...vllmHostRule, usesMooncake: "always", ipv6Fault: "connector_lacks_ipv6" },
    agreement: { tpSize: dividingSizes, blockSize: equalSizes },
    linkFault: "decode_address_unreachable",
    fixes: {
      silentDecode:
        "Set VLLM_HOST_IP on the decode host to an address that the prefill host can reach, and check that " +
        "the decode host can reach the prefill's bootstrap port and workers.",
      loopback: "Set VLLM_HOST_IP on its host, and give --prefill or remote_host that same address.",
    },
    lookup: {
      url: (engine) => new URL("/query", bootstrapOrigin(engine, engine.address.host)),
      // An engine's bootstrap_server_address can put the server on another host.
      otherUrl(engine) {
        const { remote_host = engine.address.host } = engine.settings;
        return remote_host === engine.address.host
          ? undefined
          : new URL("/query", advertisedBootstrap(engine));
      },
      read(reply) {
        const ranks = Object.entries(queryReply.safeParse(reply).data ?? {});
        if (ranks.length === 0 || ranks.length > maxSize) return undefined;
        return ranks.map(([rank, { engine_id, worker_addr = {} }]) => {
          const workers = Object.values(worker_addr).flatMap((stages) => Object.values(stages));
          return {
            rank: Number(rank),
            engineId: engine_id,
            workerHosts: workers.map((address) => bare(address.replace(/^\w+:\/\/|:\d+$/g, ""))),
            workerPorts: workers.map((address) => Number(address.split(":").at(-1))),
          };
        });
      },
      fix:
        "Give the engine's VLLM_MOONCAKE_BOOTSTRAP_PORT after its URL in --prefill, check that it runs as " +
        "kv_producer, or set --connector to what it runs.",
    },

    advertised: ({ engine, engineId }, role) =>
      role === "prefill"
        ? { remote_bootstrap_addr: advertisedBootstrap(engine), remote_engine_id: engineId }
        : {},
  },
};

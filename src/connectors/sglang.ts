// SGLang's disaggregation: both engines get the same request at once, and meet in a room of the prefill
// engine's bootstrap server.

import { getRandomValues } from "node:crypto";
import { z } from "zod";
import { bare, dialled } from "../address.ts";
import { messages } from "../api/routes/messages.ts";
import { sglangApis } from "../api/routes/registry.ts";
import { responses } from "../api/routes/responses.ts";
import { problem } from "../faults/problem.ts";
import type { Connector } from "./connector.ts";
import { anySizes, equalSizes } from "./deployment.ts";
import { host, type Kind, orNull } from "./params/kinds.ts";
import type { Params } from "./params/parse.ts";
import { optional, pathOf, required } from "./params/table.ts";
import type { Peer, PeerEngine } from "./peer.ts";
import { support } from "./releases.ts";
import { sglangTokenIds } from "./token-ids.ts";
import { unsafeRoute } from "./unsplittable.ts";

// The engines take this host to mean "skip the transfer".
const fakeHost = "2.2.2.2";

function oneOrEach({ schema, expected, advise }: Kind): Kind {
  return {
    schema: z.union([schema, z.array(schema).min(1)]),
    expected: `${expected}, or one per prompt`,
    advise,
  };
}

const bootstrapHost: Kind = {
  schema: z.string().refine((text) => text !== fakeHost && z.validate(host.schema, bare(text))),
  expected: "a host with no scheme or port",
  advise: (value) =>
    value === fakeHost
      ? { is: "which makes the engines skip the transfer", fix: "Send the prefill engine's host." }
      : host.advise?.(value),
};

const keys = {
  bootstrap_host: required(oneOrEach(bootstrapHost), "the prefill engine's host, with IPv6 in brackets"),
  // Without it, an engine uses its own --disaggregation-bootstrap-port.
  bootstrap_port: optional(
    oneOrEach(orNull({ schema: z.int().min(1).max(65535), expected: "a JSON integer from 1 to 65535" })),
    "the prefill engine's --disaggregation-bootstrap-port (8998 by default)",
  ),
  bootstrap_room: required(
    oneOrEach({
      schema: z
        .number()
        .min(1)
        .max(2 ** 63),
      expected: "a JSON integer from 1 to 2^63 - 1",
    }),
    "a random number that both legs share",
  ),
};

function bootstrapOf({ settings, address }: PeerEngine) {
  const itsHost = settings.remote_host ?? dialled(address.host);
  return {
    bootstrap_host: itsHost.includes(":") ? `[${itsHost}]` : itsHost,
    bootstrap_port: settings.bootstrap_port ?? 8998,
  };
}

/** Uniform from 1 to 2^53 - 1, but for its remainder, which chooses the data-parallel rank. */
function newRoom({ engine, rank }: Peer): number {
  const ranks = engine.settings.dp_size ?? 1;
  const [high = 0, low = 0] = getRandomValues(new Uint32Array(2));
  const drawn = (high >>> 11) * 2 ** 32 + low;
  const room = drawn - (drawn % ranks) + rank;
  return room > 0 && Number.isSafeInteger(room) ? room : ranks + rank;
}

/** The members that no caller may set. */
export const withoutSglangMembers = Object.fromEntries(
  [
    ...Object.keys(keys),
    "bootstrap_pair_key",
    "rid",
    "routed_dp_rank",
    "data_parallel_rank",
    "disagg_prefill_dp_rank",
  ].map((key) => [key, undefined]),
);

export const sglang: Connector = {
  name: "sglang",
  server: {
    apis: sglangApis,
    paramsAt: "top level",
    cacheUsageFrom: "decode",
    tokenIds: sglangTokenIds,
    // A prefill engine stops after one token by itself, so it is sent the caller's whole request.
    edits: (api, body, leg) => ({
      ...api.edits(body, { ...leg, kind: "answer", params: undefined }),
      ...withoutSglangMembers,
      ...(leg.params as Params),
    }),
    // Its /health runs the model.
    slowestHealthMs: () => 20_000,
    // "default" is the engine's own word for its model, and an adapter is asked for as `model:adapter`.
    listedName: (model) => (model === "default" ? undefined : model.replace(/:[^:]*$/, "")),
  },
  params: {
    tables: { prefill: keys, decode: keys, peer: keys },
    knownKeys: Object.keys(keys),
    malformedExample: { bootstrap_host: "127.0.0.1", bootstrap_port: 8998 },
    crossCheck({ bootstrap_room: rooms }) {
      if (
        !Array.isArray(rooms) ||
        !rooms.every(Number.isSafeInteger) ||
        new Set(rooms).size === rooms.length
      ) {
        return [];
      }
      return [
        problem(pathOf("bootstrap_room"), rooms, "distinct rooms", { fix: "Draw one for each prompt." }),
      ];
    },
  },
  order: {
    kind: "concurrent",
    params({ prefill, batchSize }) {
      const { bootstrap_host, bootstrap_port } = bootstrapOf(prefill.engine);
      const each = <Value>(make: () => Value) =>
        batchSize ? Array.from({ length: batchSize }, make) : make();
      const params = {
        bootstrap_host: each(() => bootstrap_host),
        bootstrap_port: each(() => bootstrap_port),
        bootstrap_room: each(() => newRoom(prefill)),
      };
      return { prefill: params, decode: params };
    },
  },
  kv: {
    hold: () => ({ seconds: 300, lateRead: "its KV" }),
    match: { by: "params" },
    receiver: "named",
    onFailure: "error",
    servesAlone: false,
    unsplittable(api, { unsplittable }, enginesDo) {
      const dropsRoom =
        (api === responses && !enginesDo("sglangResponses")) ||
        (api === messages && !enginesDo("sglangMessages"));
      return dropsRoom ? unsafeRoute(api) : unsplittable;
    },
  },
  deployment: {
    classes: [],
    releases: support.sglang,
    settingKeys: ["bootstrap_port", "remote_host", "dp_size"],
    host: {
      variable: "SGLANG_HOST_IP",
      ignores: ["VLLM_HOST_IP", "MC_TCP_BIND_ADDRESS"],
      usesMooncake: "by default",
      fallback({ HOST_IP: given, SGLANG_LOCAL_IP_NIC: device }, addressesOn) {
        if (given) return { host: given, source: "HOST_IP", isConfigured: true };
        if (!device) return undefined;
        const addresses = addressesOn(device);
        const found = addresses.find((each) => !each.includes(":")) ?? addresses[0] ?? device;
        return { host: found, source: "SGLANG_LOCAL_IP_NIC", isConfigured: true };
      },
    },
    agreement: {
      tpSize: anySizes,
      blockSize: equalSizes,
      enforced: { traits: ["KV cache dtype"], code: "kv_shapes_differ" },
    },
    linkFault: "sglang_link_broken",
    fixes: {
      silentDecode:
        "Start the prefill engine with a --host that the decode host can reach, give its bootstrap port after its " +
        "URL in --prefill, and set SGLANG_HOST_IP on both hosts.",
      loopback:
        "Start it with a --host that the other can reach, and give --prefill or remote_host that address.",
    },
    advertised: ({ engine }, role) => (role === "prefill" ? bootstrapOf(engine) : {}),
    checkEngine(engine, role) {
      if (role === "decode" || bootstrapOf(engine).bootstrap_host !== fakeHost) return [];
      const advice = {
        is: "which makes the engines skip the transfer",
        fix: "Set another of its addresses.",
      };
      return [problem("remote_host", fakeHost, "another host", advice)];
    },
  },
};

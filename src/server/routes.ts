// What each route that reaches an engine does with its request. Nothing else is forwarded.

import type { IncomingHttpHeaders } from "node:http";
import type { BodyIndex } from "../api/body-index.ts";
import { type GenerationApi, generationApis, obstacleProblem, readGeneration } from "../api/generation.ts";
import { refuseNestedParams, withoutOwnedMembers } from "../api/smuggling.ts";
import { checkLegBody, readCallerParams } from "../connectors/check.ts";
import type { Role } from "../connectors/connector.ts";
import type { Params } from "../connectors/params/parse.ts";
import { plainAnswer } from "../exchange/answer.ts";
import type { Call } from "../exchange/call.ts";
import { anyEngine, direct } from "../exchange/direct.ts";
import type { Plan } from "../exchange/exchange.ts";
import { HeldKv } from "../exchange/held-kv.ts";
import type { Services } from "../exchange/services.ts";
import { split } from "../exchange/split.ts";
import { Fault } from "../faults/fault.ts";
import { problem } from "../faults/problem.ts";
import type { Rank } from "../fleet/engine.ts";

export interface Route {
  readonly method: "GET" | "POST";
  readonly path: string;
  /** Checks the request, whose body is in `call.upload`, before any engine is contacted. */
  plan(call: Call, headers: IncomingHttpHeaders): Plan;
}

const bodyOf = (call: Call) => call.upload?.body as BodyIndex;

function passThrough(method: Route["method"], path: string): Route {
  return {
    method,
    path,
    plan({ upload }) {
      if (upload) refuseNestedParams(upload.body);
      return { attempt: anyEngine({ path, edits: withoutOwnedMembers, generates: false }) };
    },
  };
}

const passThroughRoutes = [
  passThrough("GET", "/v1/models"),
  passThrough("GET", "/version"),
  passThrough("POST", "/tokenize"),
  passThrough("POST", "/detokenize"),
];

function routesWith(
  plan: (api: GenerationApi, call: Call, headers: IncomingHttpHeaders) => Plan,
): readonly Route[] {
  const generationRoutes = generationApis.map(
    (api): Route => ({ method: "POST", path: api.path, plan: (call, headers) => plan(api, call, headers) }),
  );
  return [...generationRoutes, ...passThroughRoutes];
}

function planGeneration(api: GenerationApi, call: Call): Plan {
  const { services, record } = call;
  const body = bodyOf(call);
  refuseNestedParams(body);
  const params = readCallerParams(services.connector, body);
  const generation = readGeneration(api, body);
  const named = params && namedRanks(services, params);
  record.stream = generation.stream;
  if (!generation.obstacle) return { attempt: split(api, generation, body.value("model")), named };
  if (!services.connector.takesPlainRequest) {
    throw Fault.from("cannot_disaggregate", [obstacleProblem(generation.obstacle)]);
  }
  record.fallback = generation.obstacle.reason;
  return { attempt: direct("decode", plainAnswer(api.path)) };
}

function namedRanks({ fleet, connector }: Services, params: Params): Rank[] {
  const ranks = fleet.engines
    .flatMap(({ role, ranks }) => (role === "prefill" ? ranks : []))
    .filter((rank) => connector.isNamedBy(params, rank));
  if (ranks.length > 0) return ranks;
  const fix =
    "Leave kv_transfer_params out, or name a prefill engine by the address that the proxy logs at start.";
  const advice = { is: "which names no prefill engine of this fleet", fix };
  throw Fault.from("unknown_kv_peer", [
    problem("kv_transfer_params", params, "a prefill engine's address", advice),
  ]);
}

export const serveRoutes = routesWith(planGeneration);

function planLeg(api: GenerationApi, leg: Role, call: Call, headers: IncomingHttpHeaders): Plan {
  const { services, legHeaders, record } = call;
  const body = bodyOf(call);
  const requestId = headers["x-request-id"]?.toString();
  const rank = headers["x-data-parallel-rank"]?.toString();
  const transfers = checkLegBody(services.connector, api, body, leg, requestId);
  // The engine prefers the header to the body's id, so ours must not hide one that holds an address.
  legHeaders["x-request-id"] = requestId ?? (body.raw("request_id") ? undefined : call.id);
  legHeaders["x-data-parallel-rank"] = rank;
  record.stream = ["true", "1", "yes", "on"].includes(String(body.value("stream")).toLowerCase());
  const kv = transfers && leg === "decode" ? new HeldKv(services) : undefined;
  return {
    attempt: direct(leg, { path: api.path, edits: undefined, generates: true, kv }),
    transparent: true,
  };
}

export function guardRoutes(leg: Role): readonly Route[] {
  return routesWith((api, call, headers) => planLeg(api, leg, call, headers));
}

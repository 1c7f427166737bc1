// The routes of `serve` and `guard`. Nothing else is forwarded.

import type { Dialect } from "../api/dialect.ts";
import { type GenerationApi, modelOf } from "../api/generation.ts";
import { anthropic } from "../api/routes/messages.ts";
import { generationApis } from "../api/routes/registry.ts";
import { refuseNestedParams, withoutOwnedMembers } from "../api/smuggling.ts";
import type { Role } from "../connectors/peer.ts";
import { sendAnswer } from "../exchange/answer.ts";
import type { Plan } from "../exchange/plan.ts";
import { callbackPath } from "../pool/callbacks.ts";
import { jsonReply } from "../request/http-sink.ts";
import type { Request } from "../request/request.ts";
import type { ServingPool } from "./models.ts";
import { poolsServing, servedModels } from "./models.ts";
import { planGeneration } from "./plan-generation.ts";
import { planLeg } from "./plan-leg.ts";
import { bodyOf, type Route } from "./route.ts";
import { storedResponseRoutes } from "./stored-responses.ts";

function generationRoutes(
  plan: (api: GenerationApi, ...args: Parameters<Route["plan"]>) => ReturnType<Route["plan"]>,
) {
  return generationApis.map(
    (api): Route => ({
      method: "POST",
      path: api.path,
      hasBody: true,
      dialect: api.dialect,
      isServedBy: ({ server }) => server.apis.includes(api),
      plan: (request, target) => plan(api, request, target),
    }),
  );
}

/** Asks any engine that serves the model. A light request takes no turn from generations. */
function anyEngine(serving: () => Promise<ServingPool[]>, path: string, isLight: boolean): Plan {
  return {
    upstreams: async () =>
      (await serving()).map(({ pool, model }) => ({ pool, demand: { want: "any", model, isLight } })),
    answer: (attempt) => sendAnswer(attempt, { path }, withoutOwnedMembers).result,
  };
}

function get(path: string): Route {
  const plan = (request: Request) =>
    anyEngine(() => poolsServing(request, request.services.pools, undefined, "some role"), path, true);
  return { method: "GET", path, hasBody: false, plan };
}

function post(path: string, isLight: boolean, dialect?: Dialect): Route {
  const plan = (request: Request) => {
    refuseNestedParams(bodyOf(request));
    const model = modelOf(bodyOf(request));
    return anyEngine(() => poolsServing(request, request.services.pools, model, "some role"), path, isLight);
  };
  return { method: "POST", path, hasBody: true, dialect, plan };
}

const passThroughRoutes = [
  get("/version"),
  post("/tokenize", true),
  post("/detokenize", true),
  post("/v1/messages/count_tokens", true, anthropic),
  ...["/v1/embeddings", "/rerank", "/v1/rerank", "/v2/rerank"].map((path) => post(path, false)),
];

const enginesModels = get("/v1/models");
const fleetsModels: Route = {
  ...enginesModels,
  async plan(request, target) {
    const data = await servedModels(request);
    return data.length > 0 ? jsonReply(200, { object: "list", data }) : enginesModels.plan(request, target);
  },
};

export const callbackRoute: Route = {
  method: "POST",
  path: `${callbackPath}:token`,
  hasBody: true,
  isServedBy: ({ order }) => order.kind === "decode first",
  admit: ({ services }, { params }) => services.callbacks.deliver(params.token ?? ""),
  async plan(request, { params }) {
    await request.services.callbacks.deliver(params.token ?? "", bodyOf(request));
    return jsonReply(200, { status: "ok" });
  },
};

export const serveRoutes: readonly Route[] = [
  ...generationRoutes(planGeneration),
  ...storedResponseRoutes,
  fleetsModels,
  ...passThroughRoutes,
  callbackRoute,
];

export function guardRoutes(leg: Role): readonly Route[] {
  return [
    ...generationRoutes((api, request, { headers }) => planLeg(api, leg, request, headers)),
    ...storedResponseRoutes,
    enginesModels,
    ...passThroughRoutes,
  ];
}

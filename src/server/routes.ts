// The routes of `serve` and `guard`. Nothing else is forwarded.

import type { Dialect } from "../api/dialect.ts";
import { type GenerationApi, modelOf } from "../api/generation.ts";
import { anthropic } from "../api/routes/messages.ts";
import { generationApis } from "../api/routes/registry.ts";
import { refuseNestedParams, withoutOwnedMembers } from "../api/smuggling.ts";
import type { Role } from "../connectors/connector.ts";
import type { Call } from "../exchange/call.ts";
import { callbackPath } from "../exchange/callbacks.ts";
import { anyEngine } from "../exchange/direct.ts";
import { Fault } from "../faults/fault.ts";
import { resolveModel, servedModels } from "./models.ts";
import { planGeneration } from "./plan-generation.ts";
import { planLeg } from "./plan-leg.ts";
import { bodyOf, type Route, type Target } from "./route.ts";
import { storedResponseRoutes } from "./stored-responses.ts";

function generationRoutes(
  plan: (api: GenerationApi, ...request: Parameters<Route["plan"]>) => ReturnType<Route["plan"]>,
) {
  return generationApis.map(
    (api): Route => ({
      method: "POST",
      path: api.path,
      hasBody: true,
      dialect: api.dialect,
      isServedBy: ({ apis }) => apis.includes(api),
      plan: (call, target) => plan(api, call, target),
    }),
  );
}

function get(path: string): Route {
  return { method: "GET", path, hasBody: false, plan: () => ({ attempt: anyEngine({ path }, true) }) };
}

function post(path: string, isLight: boolean, dialect?: Dialect): Route {
  const attempt = anyEngine({ path, edits: () => withoutOwnedMembers }, isLight);
  return {
    method: "POST",
    path,
    hasBody: true,
    dialect,
    async plan(call) {
      refuseNestedParams(bodyOf(call));
      return { attempt, model: await resolveModel(call, modelOf(bodyOf(call)), false) };
    },
  };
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
  async plan(call, target) {
    const data = await servedModels(call);
    if (!data) return enginesModels.plan(call, target);
    call.responder.sendJson(200, { object: "list", data });
    return undefined;
  },
};

function listenerFor({ services }: Call, { params }: Target) {
  const listener = services.callbacks.listenerFor(params.token ?? "");
  if (!listener) throw new Fault("not_found", "No request is waiting for a callback at this URL.");
  return listener;
}

export const callbackRoute: Route = {
  method: "POST",
  path: `${callbackPath}:token`,
  hasBody: true,
  isServedBy: ({ order }) => order === "decode first",
  admit: listenerFor,
  plan(call, target) {
    listenerFor(call, target)(bodyOf(call));
    call.responder.sendJson(200, { status: "ok" });
    return undefined;
  },
};

export const serveRoutes: readonly Route[] = [
  ...generationRoutes(planGeneration),
  ...storedResponseRoutes(false),
  fleetsModels,
  ...passThroughRoutes,
  callbackRoute,
];

export function guardRoutes(leg: Role): readonly Route[] {
  return [
    ...generationRoutes((api, call, { headers }) => planLeg(api, leg, call, headers)),
    ...storedResponseRoutes(true),
    enginesModels,
    ...passThroughRoutes,
  ];
}

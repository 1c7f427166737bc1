// The routes of `serve` and `guard`. Nothing else is forwarded.

import type { GenerationApi } from "../api/generation.ts";
import { generationApis } from "../api/routes/registry.ts";
import type { Role } from "../connectors/peer.ts";
import { callbackPath } from "../pool/callbacks.ts";
import { jsonReply } from "../request/http-sink.ts";
import { servedModels } from "./models.ts";
import { get, passThroughRoutes } from "./pass-through.ts";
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

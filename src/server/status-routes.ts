// The routes that the proxy answers by itself. They are polled, so they are neither logged nor counted.

import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { Responder } from "../exchange/responder.ts";
import type { Services } from "../exchange/services.ts";
import { Fault } from "../faults/fault.ts";
import { frontDoorHeader } from "../fleet/probe.ts";
import type { Front } from "./serve-call.ts";
import { takeOver } from "./take-over.ts";

export interface Status {
  isStopping: boolean;
  /** A guard stands in for its engine, so its `/health` is the engine's. */
  readonly isGuard: boolean;
}

function whyNotReady({ fleet, links, connector, fallsBack }: Services): string[] {
  const missing = fleet.missingRoles().filter((role) => role === "decode" || !fallsBack);
  if (missing.length > 0 || fallsBack) return missing.map((role) => fleet.explainMissing(role));
  const blockage = links.blockage(
    fleet.engines,
    (one, other) => one.models.sharesBase(other.models, undefined),
    false,
  );
  return !blockage || (blockage.sparesDecode && connector.takesPlainRequest) ? [] : [blockage.message];
}

export function addStatusRoutes(app: FastifyInstance, { services, access }: Front, status: Status): void {
  const { metrics, replyBudget } = services;

  const answering =
    (answer: (responder: Responder, request: FastifyRequest) => void | Promise<void>) =>
    (request: FastifyRequest, reply: FastifyReply) =>
      takeOver(reply, async (response) => {
        const responder = new Responder(response, {}, replyBudget);
        try {
          access.checkOrigin(request.headers, responder.headers);
          await answer(responder, request);
        } catch (error) {
          responder.sendFault(error instanceof Fault ? error : new Fault("internal_error"));
        }
      });
  const sendOk = (responder: Responder) =>
    responder.send(200, "application/json", [Buffer.from('{"status":"ok"}')]);
  const sendAlive = (responder: Responder) => {
    responder.headers[frontDoorHeader] = "1";
    sendOk(responder);
  };
  const sendReadiness = (responder: Responder) => {
    const reasons = status.isStopping ? ["The proxy is stopping."] : whyNotReady(services);
    if (reasons.length > 0) throw new Fault("no_engine_available", reasons.join(" "));
    sendOk(responder);
  };

  app.get("/health", answering(status.isGuard ? sendReadiness : sendAlive));
  app.get("/ready", answering(sendReadiness));
  app.get(
    "/metrics",
    answering(async (responder, { headers }) => {
      access.authenticate(headers);
      responder.send(200, metrics.registry.contentType, [Buffer.from(await metrics.registry.metrics())]);
    }),
  );
  app.options(
    "/*",
    answering((responder, { headers }) => {
      if (headers.origin === undefined)
        throw new Fault("not_found", "OPTIONS is served for CORS preflights only.");
      responder.headers["access-control-allow-methods"] = "GET, POST";
      responder.headers["access-control-allow-headers"] = headers["access-control-request-headers"] ?? "";
      responder.headers["access-control-max-age"] = "600";
      responder.send(204, undefined, []);
    }),
  );
}

// The routes that the proxy answers by itself. They are polled, so they are neither logged nor counted.

import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { Fault } from "../faults/fault.ts";
import { frontDoorHeader } from "../fleet/probe.ts";
import { aboutPool, whyNotReady } from "../pool/availability.ts";
import { HttpSink, jsonReply } from "../request/http-sink.ts";
import { isGuard, type Services } from "../request/services.ts";
import { guardedMetrics } from "./guarded-metrics.ts";
import type { ServerDeps } from "./serve-request.ts";
import { takeOver } from "./take-over.ts";

export interface Status {
  isStopping: boolean;
}

/** Empty while any pool can serve. */
function reasonsNotReady({ pools }: Services): string[] {
  const reasons = pools.map(whyNotReady);
  return reasons.includes(undefined) ? [] : pools.map((pool, at) => aboutPool(pool, reasons[at] ?? ""));
}

export function addStatusRoutes(
  app: FastifyInstance,
  { services, access }: ServerDeps,
  status: Status,
): void {
  const { metrics, replyBudget } = services;

  const answering =
    (answer: (sink: HttpSink, request: FastifyRequest) => void | Promise<void>) =>
    (request: FastifyRequest, reply: FastifyReply) =>
      takeOver(reply, async (response) => {
        const sink = new HttpSink(response, replyBudget);
        try {
          access.checkOrigin(request.headers, sink.headers);
          await answer(sink, request);
        } catch (error) {
          sink.end(error instanceof Fault ? error : new Fault("internal_error"));
        }
      });
  const sendOk = (sink: HttpSink) => sink.whole(jsonReply(200, { status: "ok" }));
  const sendAlive = (sink: HttpSink) => {
    sink.headers[frontDoorHeader] = "1";
    sendOk(sink);
  };
  const sendReadiness = (sink: HttpSink) => {
    const reasons = status.isStopping ? ["The proxy is stopping."] : reasonsNotReady(services);
    if (reasons.length > 0) throw new Fault("no_engine_available", reasons.join(" "));
    sendOk(sink);
  };

  // A guard stands in for its engine, so its `/health` is the engine's.
  app.get("/health", answering(isGuard(services) ? sendReadiness : sendAlive));
  app.get("/ready", answering(sendReadiness));
  app.get(
    "/metrics",
    answering(async (sink, { headers }) => {
      const enginesOwn = await guardedMetrics(services, access.authenticate(headers).authorization);
      sink.whole({
        status: 200,
        contentType: metrics.registry.contentType,
        body: Buffer.from((await metrics.text()) + enginesOwn),
      });
    }),
  );
  app.options(
    "/*",
    answering((sink, { headers }) => {
      if (headers.origin === undefined)
        throw new Fault("not_found", "OPTIONS is served for CORS preflights only.");
      sink.headers["access-control-allow-methods"] = "GET, POST";
      sink.headers["access-control-allow-headers"] = headers["access-control-request-headers"] ?? "";
      sink.headers["access-control-max-age"] = "600";
      sink.whole({ status: 204, contentType: undefined, body: Buffer.alloc(0) });
    }),
  );
}

// The admin listener. Every route added to it is behind its access check, and may throw a Fault.

import type { IncomingHttpHeaders } from "node:http";
import { type FastifyInstance, type FastifyReply, fastify } from "fastify";
import { parseJson } from "../../api/parse-json.ts";
import { Fault } from "../../faults/fault.ts";
import type { Replica } from "../../scheduler/replica.ts";
import type { Logger } from "../../telemetry/log.ts";
import type { Metrics } from "../../telemetry/metrics.ts";
import { schemaController } from "../no-schemas.ts";
import { addStatusPage, type StatusPageOptions } from "../status-page/routes.ts";
import { AdminAccess } from "./access.ts";
import { addEngineRoutes } from "./engines.ts";
import { addFleetRoutes, type FleetRoutesOptions, fleetPrefix } from "./fleet/routes.ts";
import { addSchedulerRoute } from "./scheduler.ts";

export interface AdminOptions extends StatusPageOptions, FleetRoutesOptions {
  readonly host: string;
  readonly token: string | undefined;
  readonly tls: { readonly cert: Buffer; readonly key: Buffer } | undefined;
  readonly replica: Replica;
  readonly metrics: Metrics;
  readonly logger: Logger;
}

const bodyLimit = 64 * 1024;
const challenges = ['Basic realm="pd-proxy"', "Bearer"];
const notFound = new Fault(
  "not_found",
  "There is no such route. These are served: GET / (the status page), GET /admin/status, GET /admin/pools, GET and POST /admin/engines, DELETE /admin/engines/NAME, POST /admin/drain, POST /admin/fleet/ROUTE, GET /admin/links and GET /metrics.",
);

const hasBody = (headers: IncomingHttpHeaders) =>
  Number(headers["content-length"]) > 0 || "transfer-encoding" in headers;

export function createAdminServer(options: AdminOptions): FastifyInstance {
  const { host, token, tls, metrics, logger } = options;
  const access = new AdminAccess(host, token);
  const send = (reply: FastifyReply, fault: Fault) => reply.code(fault.status).send(fault.toJSON());
  const app = fastify({
    https: tls,
    bodyLimit,
    schemaController,
    requestTimeout: 60_000,
    forceCloseConnections: true,
    frameworkErrors: (_error: Error, _request: unknown, reply: FastifyReply) => send(reply, notFound),
  } as object);

  app.addHook("onRequest", async ({ headers, method, url }) => {
    access.check(method, headers);
    // Programs that are written for an engine's own routes post most of them with no body, and so no type.
    if (url.startsWith(fleetPrefix) && !headers["content-type"] && !hasBody(headers)) return;
    // A page can post a form or text anywhere, but JSON only after a preflight, which is never granted.
    if (method === "POST" && !/^application\/json\s*(;|$)/i.test(headers["content-type"] ?? ""))
      throw new Fault("unsupported_media_type");
  });
  // Fastify's own parser would refuse a DELETE that has a content type and no body.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", { parseAs: "string" }, async (_request: unknown, text: string) =>
    parseJson(text),
  );

  addEngineRoutes(app, options);
  addFleetRoutes(app, options);
  addStatusPage(app, options);
  addSchedulerRoute(app.server, access, options.replica);
  app.get("/metrics", async (_request, reply) =>
    reply.type(metrics.registry.contentType).send(await metrics.text()),
  );

  app.setNotFoundHandler((_request, reply) => send(reply, notFound));
  app.setErrorHandler((error: Error & { statusCode?: number }, { routeOptions }, reply) => {
    if (error instanceof Fault && error.code === "unauthorized") reply.header("www-authenticate", challenges);
    if (error instanceof Fault) return send(reply, error);
    if (error.statusCode === 413)
      return send(
        reply,
        new Fault("body_too_large", `The body is over ${routeOptions.bodyLimit} bytes. Send a smaller one.`),
      );
    if ((error.statusCode ?? 500) < 500)
      return send(reply, new Fault("invalid_request", "The request's URL or headers are malformed."));
    logger.error({ err: error }, "internal error");
    return send(reply, new Fault("internal_error"));
  });
  return app;
}

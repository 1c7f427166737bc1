// The main listener.

import { type ServerResponse, STATUS_CODES } from "node:http";
import type { Socket } from "node:net";
import { type FastifyInstance, type FastifyReply, type FastifyRequest, fastify } from "fastify";
import { Fault } from "../faults/fault.ts";
import { inBackground } from "../telemetry/background.ts";
import { schemaController } from "./no-schemas.ts";
import type { Route, Target } from "./route.ts";
import { type ServerDeps, serveRequest } from "./serve-request.ts";
import { addStatusRoutes, type Status } from "./status-routes.ts";
import { takeOver } from "./take-over.ts";

export interface ServerOptions {
  readonly routes: readonly Route[];
  /** Without it there are no status routes. */
  readonly status?: Status;
  readonly tls: { readonly cert: Buffer; readonly key: Buffer } | undefined;
  readonly headerTimeoutMs: number;
  readonly keepAliveTimeoutMs: number;
}

export function createServer(deps: ServerDeps, options: ServerOptions): FastifyInstance {
  const { routes, status, tls } = options;
  const { pools, logger } = deps.services;
  // Asked for each request, since a reload can change the pools.
  const isServed = ({ isServedBy }: Route) =>
    !isServedBy || pools.some(({ connector }) => isServedBy(connector));
  const notFound = () => {
    const served = routes
      .filter((route) => !route.admit && isServed(route))
      .map(({ method, path }) => `${method} ${path}`);
    return new Fault(
      "not_found",
      `There is no such route. These are served: ${served.join(", ")}, GET /health, GET /ready and GET /metrics.`,
    );
  };
  const serve = (route: Route | Fault, request: FastifyRequest, reply: FastifyReply) => {
    // Once stopping, each caller is sent elsewhere for its next request.
    if (status?.isStopping) reply.raw.setHeader("connection", "close");
    takeOver(reply, (response) =>
      inBackground(serveRequest(deps, route, request.raw, response, request as Target), logger),
    );
  };
  const notHttp = new Fault("invalid_request", "The request's URL or headers are malformed.");

  const nodeOptions = {
    headersTimeout: Math.min(options.headerTimeoutMs, deps.uploadTimeoutMs),
    // Uploads keep their own time, which stops while they wait for memory.
    requestTimeout: 0,
    connectionsCheckingInterval: 500,
  };
  const app = fastify({
    ...(tls
      ? { https: { ...tls, ...nodeOptions, handshakeTimeout: options.headerTimeoutMs } }
      : { http: nodeOptions }),
    keepAliveTimeout: options.keepAliveTimeoutMs,
    routerOptions: { maxParamLength: 256 },
    schemaController,
    clientErrorHandler: refuseConnection,
    frameworkErrors: (_error: Error, request: FastifyRequest, reply: FastifyReply) =>
      serve(notFound(), request, reply),
  } as object);

  deps.openFiles?.countConnectionsOf(app.server);
  // Bodies are read by the routes, against a budget that all requests share.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", (_request, _payload, done) => done(null));
  for (const route of routes) {
    const handler = (request: FastifyRequest, reply: FastifyReply) =>
      serve(isServed(route) ? route : notFound(), request, reply);
    app.route({ method: route.method, url: route.path, exposeHeadRoute: false, handler });
  }
  if (status) addStatusRoutes(app, deps, status);
  app.setNotFoundHandler((request, reply) => serve(notFound(), request, reply));
  app.setErrorHandler((_error, request, reply) =>
    serve(request.is404 ? notFound() : notHttp, request, reply),
  );
  return app;
}

/** Answers what Node's parser rejects, for which there is no response object. */
function refuseConnection(
  { code }: { code?: string },
  socket: Socket & { _httpMessage?: ServerResponse },
): void {
  let fault = new Fault("invalid_request", "The request is not valid HTTP/1.1.");
  if (code === "ERR_HTTP_REQUEST_TIMEOUT") fault = new Fault("upload_timeout");
  if (code === "HPE_HEADER_OVERFLOW") fault = new Fault("headers_too_large");
  if (socket.writable && !socket._httpMessage?.headersSent) {
    const body = JSON.stringify(fault);
    const head = `HTTP/1.1 ${fault.status} ${STATUS_CODES[fault.status]}\r\nconnection: close\r\n`;
    socket.write(`${head}content-type: application/json\r\ncontent-length: ${body.length}\r\n\r\n${body}`);
  }
  socket.destroy();
}

// Takes one caller's request from its arrival to its log line.

import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http";
import { serve } from "../exchange/serve.ts";
import { Fault } from "../faults/fault.ts";
import { shorten } from "../faults/problem.ts";
import { HttpSink } from "../request/http-sink.ts";
import { Request } from "../request/request.ts";
import type { Services } from "../request/services.ts";
import type { HistoryFeed } from "../telemetry/history-feed.ts";
import { wasRetried } from "../telemetry/record.ts";
import type { Access } from "./access.ts";
import { type AddressReader, peerAddress } from "./client-address.ts";
import { KeyUse } from "./key-use.ts";
import type { OpenFiles } from "./open-files.ts";
import type { Route, Target } from "./route.ts";
import { discardRest, receiveUpload, type UploadLimits } from "./upload.ts";

export interface ServerDeps extends UploadLimits {
  readonly services: Services;
  readonly access: Access;
  readonly openFiles?: OpenFiles;
  readonly clientAddress?: AddressReader;
  /** Kept only for the status page. */
  readonly history?: HistoryFeed | undefined;
}

// An allow-list, because engines take a request's id and rank from headers.
const forwardedHeaders = ["traceparent", "tracestate", "x-vllm-priority"];
// vLLM's own name for a conversation, then Claude Code's, and those of Codex's releases.
const sessionHeaders = ["x-session-id", "x-claude-code-session-id", "session-id", "session_id"];
const longestClientId = 256;

/** A Fault in place of a route is its answer. */
export async function serveRequest(
  deps: ServerDeps,
  routeOrFault: Route | Fault,
  incoming: IncomingMessage,
  response: ServerResponse,
  target: Target,
): Promise<void> {
  const { services, access, clientAddress = peerAddress } = deps;
  const { headers } = incoming;
  const route = routeOrFault instanceof Fault ? undefined : routeOrFault;
  const path = route?.path ?? "other";
  const sink = new HttpSink(response, services.replyBudget, route?.dialect);
  const request = new Request(services, path, sink);
  identify(request, headers);
  request.onFirstToken = deps.history && ((ms) => deps.history?.firstToken(ms));
  response.on("close", () => response.writableEnded || request.stop());
  request.log.note({ client_address: clientAddress(incoming) });
  for (const name of forwardedHeaders) if (name in headers) request.legHeaders[name] = String(headers[name]);
  const session = sessionHeaders.find((name) => name in headers);
  if (session) request.legHeaders["x-session-id"] = String(headers[session]);
  const endSpan = services.tracing?.startRequest(String(incoming.method), path, request.legHeaders);
  let leave: (() => void) | undefined;
  let keyUse: KeyUse | undefined;
  try {
    noteClientId(request, headers);
    access.checkOrigin(headers, sink.headers);
    if (!route?.admit) {
      const { principal, authorization } = access.authenticate(headers);
      request.legHeaders.authorization = authorization;
      keyUse = principal && new KeyUse(request, principal);
    }
    if (!route) throw routeOrFault;
    if (route.admit) await route.admit(request, target);
    else leave = deps.openFiles?.admit(response);
    if (route.hasBody) await receiveUpload(request, incoming, deps, route);
    if (request.stopped) return;
    noteClientId(request, headers);
    keyUse?.limitPriority();
    const plan = await route.plan(request, target);
    if ("body" in plan) return sink.whole(plan);
    if (keyUse) await keyUse.begin(plan.spec, route.dialect);
    if (!request.stopped) await serve(request, plan);
  } catch (error) {
    if (!(error instanceof Fault))
      services.logger.error({ request_id: request.id, err: error }, "internal error");
    request.stop(error instanceof Fault ? error : new Fault("internal_error"));
  } finally {
    if (!incoming.complete && !incoming.destroyed) discardRest(incoming, deps);
    leave?.();
    request.finish();
    // 499 is nginx's number for a caller that left before any status.
    const record = request.log.close(sink.status ?? 499);
    keyUse?.end(record);
    const wasCut = request.isCommitted && record.outcome !== "ok" && record.outcome !== "client_closed";
    services.metrics.observe(record);
    services.logger[Number(sink.status) >= 500 || wasRetried(record) || wasCut ? "warn" : "info"](
      record,
      "request",
    );
    endSpan?.(record);
    deps.history?.observe(record, sink.fault?.message);
  }
}

/** The caller's id goes back to it, and never to an engine, which might read an address in it. */
function identify({ id, sink }: Request, { "x-request-id": given }: IncomingHttpHeaders): void {
  const isEchoed = typeof given === "string" && given.length <= longestClientId && /^[ -~]+$/.test(given);
  sink.headers["x-request-id"] = isEchoed ? given : id;
  sink.headers["x-pd-request-id"] = id;
}

function noteClientId({ log, body }: Request, headers: IncomingHttpHeaders): void {
  const id = headers["x-request-id"] ?? body?.index.value("request_id");
  if (typeof id === "string") log.note({ client_request_id: shorten(id, longestClientId) });
}

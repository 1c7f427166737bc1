import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http";
import { Call } from "../exchange/call.ts";
import { exchange } from "../exchange/exchange.ts";
import type { Services } from "../exchange/services.ts";
import { Fault } from "../faults/fault.ts";
import { shorten } from "../faults/problem.ts";
import type { History } from "../telemetry/history.ts";
import type { Access } from "./access.ts";
import { type AddressReader, peerAddress } from "./client-address.ts";
import type { OpenFiles } from "./open-files.ts";
import type { Route, Target } from "./route.ts";
import { discardRest, receiveUpload, type UploadLimits } from "./upload.ts";

export interface Front extends UploadLimits {
  readonly services: Services;
  readonly access: Access;
  readonly openFiles?: OpenFiles;
  readonly clientAddress?: AddressReader;
  /** Kept only for the status page. */
  readonly history?: History | undefined;
}

// An allow-list, because engines take a request's id and rank from headers.
const forwardedHeaders = ["traceparent", "tracestate", "x-session-id", "x-vllm-priority"];
const longestClientId = 256;

/** Takes one request from its arrival to its log line. A Fault in place of a route is its answer. */
export async function serveCall(
  front: Front,
  route: Route | Fault,
  request: IncomingMessage,
  response: ServerResponse,
  target: Target,
): Promise<void> {
  const { services, access, clientAddress = peerAddress } = front;
  const { headers } = request;
  const call = new Call(services, route instanceof Fault ? "other" : route.path, response);
  if (!(route instanceof Fault) && route.dialect) call.responder.dialect = route.dialect;
  call.record.client_address = clientAddress(request);
  for (const name of forwardedHeaders) if (name in headers) call.legHeaders[name] = String(headers[name]);
  const endSpan = services.tracing?.startRequest(String(request.method), call.record, call.legHeaders);
  try {
    noteClientId(call, headers);
    access.checkOrigin(headers, call.responder.headers);
    if (route instanceof Fault || !route.admit) call.legHeaders.authorization = access.authenticate(headers);
    if (route instanceof Fault) throw route;
    if (route.admit) route.admit(call, target);
    else front.openFiles?.admit(response);
    if (route.hasBody) await receiveUpload(call, request, front);
    if (call.stopped) return;
    noteClientId(call, headers);
    const plan = await route.plan(call, target);
    if (plan) await exchange(call, plan);
  } catch (error) {
    if (!(error instanceof Fault))
      services.logger.error({ request_id: call.id, err: error }, "internal error");
    call.stop(error instanceof Fault ? error : new Fault("internal_error"));
  } finally {
    if (!request.complete && !request.destroyed) discardRest(request, front);
    call.finish();
    endSpan?.();
    front.history?.observe(call.record, call.responder.fault);
  }
}

function noteClientId({ record, upload }: Call, headers: IncomingHttpHeaders): void {
  const id = headers["x-request-id"] ?? upload?.body.value("request_id");
  if (typeof id === "string") record.client_request_id = shorten(id, longestClientId);
}

// Reads a request's body, against a budget that all requests share.

import type { IncomingMessage } from "node:http";
import { BodyIndex } from "../api/body-index.ts";
import { BufferedBytes } from "../api/buffered-bytes.ts";
import type { ByteBudget } from "../api/byte-budget.ts";
import { Form, isForm } from "../api/form.ts";
import { free } from "../api/free.ts";
import { Fault } from "../faults/fault.ts";
import { Body } from "../request/body.ts";
import type { Request } from "../request/request.ts";
import type { Route } from "./route.ts";

export interface UploadLimits {
  readonly maxBodyBytes: number;
  readonly bodyBudget: ByteBudget;
  readonly uploadTimeoutMs: number;
}

function tooLarge({ maxBodyBytes }: UploadLimits): Fault {
  const message = `The body is over ${maxBodyBytes} bytes. Send a smaller one, or raise --max-body-size.`;
  return new Fault("body_too_large", message);
}

/** Reads and indexes the body into `request.body`, which stays unset if the request ends first. */
export async function receiveUpload(
  request: Request,
  incoming: IncomingMessage,
  limits: UploadLimits,
  { takesForm }: Route,
): Promise<void> {
  const { "content-length": length, "content-encoding": encoding = "identity" } = incoming.headers;
  const declared = length === undefined ? undefined : Number(length);
  if ((declared ?? 0) > limits.maxBodyBytes) throw tooLarge(limits);
  if (encoding !== "identity") {
    throw new Fault(
      "invalid_request",
      "The body has a Content-Encoding, which engines do not read. Send it plain.",
    );
  }
  if (limits.bodyBudget.isExhaustedFor(declared ?? limits.maxBodyBytes)) {
    throw new Fault("overloaded", "The memory for request bodies is full (--max-held-bytes). Retry shortly.");
  }
  const buffer = new BufferedBytes(limits.bodyBudget, limits.maxBodyBytes, declared, free);
  try {
    if (!(await gather(request, incoming, buffer, limits))) return;
    const { "content-type": type } = incoming.headers;
    const hasForm = takesForm === "only" || (takesForm === "too" && isForm(type));
    request.body = Body.from(
      hasForm ? new Form(buffer.bytes, type) : await BodyIndex.gradually(buffer.bytes),
      buffer,
    );
  } finally {
    if (!request.body) buffer.release();
  }
}

function gather(
  request: Request,
  incoming: IncomingMessage,
  buffer: BufferedBytes,
  limits: UploadLimits,
): Promise<boolean> {
  const { clock } = request.services;
  const { promise, resolve, reject } = Promise.withResolvers<boolean>();
  const settle = (outcome: boolean | Fault) => {
    cancelTimer();
    incoming.off("data", onData).off("end", onEnd);
    if (outcome instanceof Fault) reject(outcome);
    else resolve(outcome);
  };
  const onEnd = () => settle(true);
  const onLate = () => {
    request.sink.headers.connection = "close";
    settle(new Fault("upload_timeout"));
  };
  const onData = (chunk: Buffer) => {
    const state = buffer.append(chunk);
    if (state === "too large") settle(tooLarge(limits));
    if (state !== "full") return;
    // A wait for memory is not the caller's slowness, so its time starts again.
    cancelTimer();
    incoming.pause();
    buffer.onRoom(() => {
      cancelTimer = clock.after(limits.uploadTimeoutMs, onLate);
      incoming.resume();
    });
  };
  let cancelTimer = clock.after(limits.uploadTimeoutMs, onLate);
  incoming.on("data", onData).on("end", onEnd);
  return request.await({ stage: "still uploading", interrupt: () => settle(false) }, promise);
}

/**
 * Reads and drops the rest of a refused body, since many clients read no reply until they have sent it all.
 * One chunk per turn of the event loop keeps a flood of them from delaying other requests.
 */
export function discardRest(incoming: IncomingMessage, { uploadTimeoutMs }: UploadLimits): void {
  const timer = setTimeout(() => incoming.destroy(), uploadTimeoutMs).unref();
  incoming.once("close", () => clearTimeout(timer)).resume();
  incoming.on("data", (chunk: Buffer) => {
    free(chunk);
    incoming.pause();
    setImmediate(() => incoming.resume());
  });
  // Until something reads from it, Node drains a request by itself at full speed.
  incoming.read(0);
}

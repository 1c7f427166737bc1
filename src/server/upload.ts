import type { IncomingMessage } from "node:http";
import { BodyIndex } from "../api/body-index.ts";
import type { ByteBudget } from "../api/byte-budget.ts";
import { free } from "../api/free.ts";
import { HeldBytes } from "../api/held-bytes.ts";
import type { Call } from "../exchange/call.ts";
import { Fault } from "../faults/fault.ts";

export interface UploadLimits {
  readonly maxBodyBytes: number;
  readonly bodyBudget: ByteBudget;
  readonly uploadTimeoutMs: number;
}

function tooLarge({ maxBodyBytes }: UploadLimits): Fault {
  const message = `The body is over ${maxBodyBytes} bytes. Send a smaller one, or raise --max-body-size.`;
  return new Fault("body_too_large", message);
}

/** Reads and indexes the body into `call.upload`, which stays unset if the call ends first. */
export async function receiveUpload(
  call: Call,
  request: IncomingMessage,
  limits: UploadLimits,
): Promise<void> {
  const { "content-length": length, "content-encoding": encoding = "identity" } = request.headers;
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
  const held = new HeldBytes(limits.bodyBudget, limits.maxBodyBytes, declared, free);
  try {
    if (await gather(call, request, held, limits))
      call.upload = { body: await BodyIndex.gradually(held.bytes), held };
  } finally {
    if (!call.upload) held.release();
  }
}

function gather(
  call: Call,
  request: IncomingMessage,
  held: HeldBytes,
  limits: UploadLimits,
): Promise<boolean> {
  return new Promise((resolve, reject) => {
    const settle = (outcome: boolean | Fault) => {
      clearTimeout(timer);
      request.off("data", onData).off("end", onEnd);
      call.waitingOn = undefined;
      if (outcome instanceof Fault) reject(outcome);
      else resolve(outcome);
    };
    const onEnd = () => settle(true);
    const onLate = () => {
      call.responder.headers.connection = "close";
      settle(new Fault("upload_timeout"));
    };
    const onData = (chunk: Buffer) => {
      const state = held.append(chunk);
      if (state === "too large") settle(tooLarge(limits));
      if (state !== "full") return;
      // A wait for memory is not the caller's slowness, so its time starts again.
      clearTimeout(timer);
      request.pause();
      held.onRoom(() => {
        timer = setTimeout(onLate, limits.uploadTimeoutMs);
        request.resume();
      });
    };
    let timer = setTimeout(onLate, limits.uploadTimeoutMs);
    call.waitingOn = { stage: "still uploading", interrupt: () => settle(false) };
    request.on("data", onData).on("end", onEnd);
  });
}

/**
 * Reads and drops the rest of a refused body, since many clients read no reply until they have sent it all.
 * One chunk per turn of the event loop keeps a flood of them from delaying other requests.
 */
export function discardRest(request: IncomingMessage, { uploadTimeoutMs }: UploadLimits): void {
  const timer = setTimeout(() => request.destroy(), uploadTimeoutMs).unref();
  request.once("close", () => clearTimeout(timer)).resume();
  request.on("data", (chunk: Buffer) => {
    free(chunk);
    request.pause();
    setImmediate(() => request.resume());
  });
  // Until something reads from it, Node drains a request by itself at full speed.
  request.read(0);
}

// The proxy's own small requests: health checks, lookups and the like.

import type { Dispatcher } from "undici";
import { parseJson } from "../api/parse-json.ts";
import type { Clock } from "../clock.ts";
import { errorCode, isReset } from "./socket-errors.ts";

const timeoutMs = 5000;
const maxReplyBytes = 4 * 1024 * 1024;

const late = new DOMException("The probe was not answered in time.", "TimeoutError");
const tooLarge = new Error("The probe's reply is too large.");

/** What a proxy's `/health` adds, so that neither it nor a replica takes it for an engine. */
export const frontDoorHeader = "x-pd-front-door";

export interface ProbeReply {
  readonly status: number;
  readonly headers: Dispatcher.ResponseData["headers"];
  /** Empty when the body is too large. */
  readonly text: string;
  /** Undefined when the body is not JSON. */
  readonly json: unknown;
}

export interface ProbeOptions {
  readonly authorization?: string | undefined;
  /** How much longer than usual the answer may take. */
  readonly extraMs?: number;
  /** JSON to post, which must change nothing. */
  readonly body?: string;
}

/** It is tried twice after a reset. */
export async function probe(...request: Parameters<typeof send>): Promise<ProbeReply> {
  try {
    return await send(...request);
  } catch (error) {
    if (!isReset(errorCode(error))) throw error;
    return send(...request);
  }
}

/** Through `dispatch`, since a stream and an abort signal for each check add up over a large fleet. */
function send(clock: Clock, dispatcher: Dispatcher, url: URL, options: ProbeOptions = {}) {
  const { authorization, extraMs = 0, body } = options;
  let cancelTimer: () => void;
  return new Promise<ProbeReply>((resolve, reject) => {
    const chunks: Buffer[] = [];
    let length = 0;
    let head: Pick<ProbeReply, "status" | "headers">;
    let controller: Dispatcher.DispatchController | undefined;
    let isLate = false;
    cancelTimer = clock.after(timeoutMs + extraMs, () => {
      isLate = true;
      reject(late);
      controller?.abort(late);
    });
    const finish = (text: string) =>
      resolve({ text, json: /^\s*[{[]/.test(text) ? parseJson(text) : undefined, ...head });
    dispatcher.dispatch(
      {
        origin: url.origin,
        path: url.pathname + url.search,
        method: body ? "POST" : "GET",
        headers: { authorization, "content-type": body && "application/json" },
        body,
      },
      {
        onRequestStart(started) {
          controller = started;
          if (isLate) started.abort(late);
        },
        onResponseStart(_controller, status, headers) {
          head = { status, headers };
        },
        onResponseData(reading, chunk) {
          chunks.push(chunk);
          length += chunk.length;
          if (length <= maxReplyBytes) return;
          finish("");
          reading.abort(tooLarge);
        },
        onResponseEnd: () => finish(Buffer.concat(chunks).toString()),
        onResponseError: (_controller, error) => reject(error),
      },
    );
  }).finally(() => cancelTimer());
}

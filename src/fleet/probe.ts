import type { Dispatcher } from "undici";
import type { Outage } from "./engine.ts";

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

export function errorCode(error: unknown): string {
  const { code, name } = error as { code?: unknown; name?: unknown };
  return String(typeof code === "string" ? code : name);
}

/** A reset may mean no more than a stale keep-alive socket. */
export function isReset(code: string): boolean {
  return ["UND_ERR_SOCKET", "ECONNRESET", "EPIPE"].includes(code);
}

/** A small GET, or a POST of `json` that changes nothing. It is tried twice after a reset. */
export async function probe(
  dispatcher: Dispatcher,
  url: URL,
  authorization?: string,
  extraMs = 0,
  json?: string,
): Promise<ProbeReply> {
  try {
    return await send(dispatcher, url, authorization, extraMs, json);
  } catch (error) {
    if (!isReset(errorCode(error))) throw error;
    return send(dispatcher, url, authorization, extraMs, json);
  }
}

/** Through `dispatch`, since a stream and an abort signal for each check add up over a large fleet. */
function send(
  dispatcher: Dispatcher,
  url: URL,
  authorization: string | undefined,
  extraMs: number,
  body?: string,
) {
  let timer: NodeJS.Timeout;
  return new Promise<ProbeReply>((resolve, reject) => {
    const chunks: Buffer[] = [];
    let length = 0;
    let head: Pick<ProbeReply, "status" | "headers">;
    let controller: Dispatcher.DispatchController | undefined;
    let isLate = false;
    timer = setTimeout(() => {
      isLate = true;
      reject(late);
      controller?.abort(late);
    }, timeoutMs + extraMs).unref();
    const finish = (text: string) =>
      resolve({ text, json: /^\s*[{[]/.test(text) ? parsed(text) : undefined, ...head });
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
  }).finally(() => clearTimeout(timer));
}

function parsed(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

const shortages = ["EMFILE", "ENFILE", "EADDRNOTAVAIL", "ENOBUFS", "ENOMEM"];
// These say nothing about an engine.
const localErrors = [...shortages, "UND_ERR_INVALID_ARG", "UND_ERR_CLOSED"];

/** Whether the proxy's own host could not make a socket. */
export const isShortage = (code: string) => shortages.includes(code);

/** What an error in reaching an engine says about it, if anything. */
export function diagnose(code: string): { outage: Outage; reason: string } | undefined {
  if (localErrors.includes(code)) return undefined;
  if (code === "ECONNREFUSED") return { outage: "gone", reason: "it refuses connections" };
  if (/TIMEOUT|TIMEDOUT|UNREACH/i.test(code)) return { outage: "silent", reason: "it does not answer" };
  if (/ENOTFOUND|EAI_/.test(code)) return { outage: "unfit", reason: "its host name does not resolve" };
  if (/CERT|SIGNATURE/.test(code)) {
    return {
      outage: "unfit",
      reason: `its certificate is not trusted (${code}); give its CA with --engine-ca`,
    };
  }
  return { outage: "unfit", reason: `connections to it fail (${code})` };
}

// One request's life inside an engine: queue, KV, tokens.

import { once } from "node:events";
import type { ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import type { Job } from "./job.ts";
import { type KvSide, truthy } from "./kv/side.ts";
import { type Json, tokenAt } from "./model.ts";
import {
  closingEvents,
  errorBody,
  event,
  internalError,
  openingEvents,
  tokenEvents,
  wholeReply,
} from "./wire.ts";

export interface Pace {
  queueMs: number;
  prefillMs: number;
  tokenMs: number;
  /** What a prefill reports as prefix-cache hits. */
  cachedTokens: number;
}

/** How one request goes wrong. */
export interface Mischief {
  /** Takes over the response before the engine has read the request. */
  respond?(response: ServerResponse): void;
  editReply?(reply: Json): Json;
  readonly breakAt?: { readonly token: number; readonly how: "reset" | "stall" | "end" | "error" };
}

export function sendJson(response: ServerResponse, status: number, json: Json): void {
  const body = JSON.stringify(json);
  response.writeHead(status, {
    "content-type": "application/json",
    "content-length": Buffer.byteLength(body),
  });
  response.end(body);
}

export async function generate(
  job: Job,
  response: ServerResponse,
  side: KvSide,
  pace: Pace,
  mischief: Mischief = {},
) {
  const streams = Boolean(job.body.stream);
  const isRemote = truthy(job.params?.do_remote_prefill);
  const closed = once(response, "close").then(() => undefined);
  const pause = (ms: number) => ms > 0 && Promise.race([sleep(ms), closed]);
  // Like vLLM's, these headers go out before the engine has accepted the request.
  if (streams) response.writeHead(200, { "content-type": "text/event-stream; charset=utf-8" }).flushHeaders();

  await pause(pace.queueMs);
  if (response.destroyed) return side.reject(job);
  const kv = await Promise.race([side.obtain(job), closed]);
  if (!isRemote) await pause(pace.prefillMs);

  let text = "";
  for (let position = 0; position <= job.length; position++) {
    if (position > 0 && position < job.length) await pause(pace.tokenMs);
    if (response.destroyed) return streams || !side.rejectsClosedRequests ? undefined : side.reject(job);
    if (kv === undefined) return breakOff(response, "error", streams);
    if (mischief.breakAt?.token === position) return breakOff(response, mischief.breakAt.how, streams);
    if (streams && position === 0) response.write(openingEvents(job));
    if (position === job.length) break;
    if (!streams) text += tokenAt(kv, position);
    else if (!response.write(tokenEvents(job, tokenAt(kv, position)))) await drained(response);
  }

  const cachedTokens = isRemote ? job.prompt.tokens : pace.cachedTokens;
  const reply = wholeReply(job, text, cachedTokens, side.finish(job));
  if (streams) response.end(closingEvents(job, cachedTokens));
  else sendJson(response, 200, mischief.editReply?.(reply) ?? reply);
}

function drained(response: ServerResponse): Promise<void> {
  return new Promise((resolve) => {
    const done = () => {
      response.off("drain", done).off("close", done);
      resolve();
    };
    response.on("drain", done).on("close", done);
  });
}

async function breakOff(
  response: ServerResponse,
  how: NonNullable<Mischief["breakAt"]>["how"],
  streams: boolean,
) {
  if (how === "stall") await once(response, "close");
  else if (how === "reset") response.write("", () => response.destroy());
  else if (how === "end") response.end();
  else if (streams) response.end(`${event(errorBody(internalError))}data: [DONE]\n\n`);
  else sendJson(response, 500, errorBody(internalError));
}

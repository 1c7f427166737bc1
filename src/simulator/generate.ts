// One request's life inside an engine: queue, KV, tokens.

import { once } from "node:events";
import type { ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import type { Core } from "./core.ts";
import type { EngineStats } from "./engine-stats.ts";
import { routedExperts } from "./experts.ts";
import type { Api, Job } from "./job.ts";
import { type KvSide, truthy } from "./kv/side.ts";
import { emptyKv, idAt, type Json, readPrompt } from "./model.ts";
import type { Pace } from "./setup.ts";
import { Steps } from "./steps.ts";
import { completionsWire } from "./wire/completions.ts";
import { messagesWire } from "./wire/messages.ts";
import { responsesWire } from "./wire/responses.ts";
import { sglangWire } from "./wire/sglang.ts";
import { errorBody, internalError, type Wire } from "./wire/wire.ts";

export const wires: Readonly<Record<Api, Wire>> = {
  chat: completionsWire,
  completions: completionsWire,
  tokens: completionsWire,
  responses: responsesWire,
  messages: messagesWire,
  sglang: sglangWire,
};

/** How one request goes wrong. */
export interface InjectedFault {
  /** Takes over the response before the engine has read the request. */
  respond?(response: ServerResponse): void;
  editReply?(reply: Json): Json;
  readonly breakAt?: { readonly token: number; readonly how: "reset" | "stall" | "end" | "error" };
  /** How many bytes of its stream get out before its connection is lost. */
  readonly cutAfterBytes?: number;
  /** The token at which the engine runs out of KV space, and ends the answer as if it were complete. */
  readonly recomputeAt?: number;
  /** How the transfer fails, unseen by the prefill engine. */
  readonly kvLoad?: "hang" | "error" | "garbage" | "recompute";
}

export function sendJson(response: ServerResponse, status: number, json: Json): void {
  const body = JSON.stringify(json);
  response.writeHead(status, {
    "content-type": "application/json",
    "content-length": Buffer.byteLength(body),
  });
  response.end(body);
}

interface Parts {
  readonly side: KvSide;
  readonly core: Core;
  readonly stats: EngineStats;
  readonly pace: Pace;
  readonly hasOwnTemplate: boolean;
  readonly isSglang: boolean;
  readonly isHybrid: boolean;
  readonly returnsRoutedExperts: boolean;
}

/** Resolves to the whole reply, if the generation got that far. */
export async function generate(
  job: Job,
  response: ServerResponse,
  { side, core, stats, pace, hasOwnTemplate, isSglang, isHybrid, returnsRoutedExperts }: Parts,
  injected: InjectedFault = {},
): Promise<Json> {
  const wire = wires[job.api];
  const streams = Boolean(job.body.stream);
  const isRemote =
    (side.alwaysReceives ?? truthy(job.params?.do_remote_prefill)) && injected.kvLoad !== "recompute";
  const closed = once(response, "close").then(() => undefined);
  const pause = (ms: number) => ms > 0 && Promise.race([sleep(ms), closed]);
  const write = writerTo(response, injected.cutAfterBytes);
  if (streams) {
    // Like vLLM's, these go out before the engine has accepted the request.
    response.writeHead(200, { "content-type": "text/event-stream; charset=utf-8" }).flushHeaders();
    if (wire.opening) write(wire.opening(job));
  }

  core.add(job);
  await pause(pace.queueMs);
  if (!(await core.load(job)) || response.destroyed) return core.nextStep().then(() => side.reject(job));
  const obtained = await Promise.race([side.obtain(job, closed), closed]);
  if (injected.kvLoad === "hang") await closed;
  if (isRemote && obtained) await core.transfer(job);
  await core.run(job);
  // KV that was made under another template is out of place in this prompt.
  const isGarbage =
    injected.kvLoad === "garbage" || (hasOwnTemplate && obtained && obtained !== job.prompt.kv);
  const loaded = isGarbage ? emptyKv : injected.kvLoad === "error" ? undefined : obtained;
  const { kv, ...cache } = stats.admit(job, response.destroyed ? undefined : loaded, isRemote);
  if (!isRemote) await Promise.all([pause(pace.prefillMs), core.prefill(job)]);
  const { prompt } = job.body;
  const isCut = isHybrid && truthy(job.params?.do_remote_decode) && typeof prompt === "string";
  const readKv = isCut ? readPrompt({ prompt: prompt.replace(/\s\S*$/, "") }).kv : kv;

  const length = Math.min(job.length, injected.recomputeAt ?? job.length);
  const steps = new Steps(job, isSglang);
  const state = { ...job.prompt, kv: String(readKv) };
  for (let position = 0; position <= length; position++) {
    if (position > 0 && position < length) await pause(pace.tokenMs);
    if (core.isPaused) await core.step(job);
    if (response.destroyed) return streams || !side.rejectsClosedRequests ? undefined : side.reject(job);
    if (readKv === undefined) return breakOff(job, response, "error");
    if (injected.breakAt?.token === position) return breakOff(job, response, injected.breakAt.how);
    if (streams && position === 0) write(wire.first?.(job) ?? "");
    if (position === length) break;
    core.tokens++;
    const step = steps.push(idAt(state, job.prompt.made.length + position));
    if (steps.stream.stop) break;
    if (streams && step && !write(wire.token(job, step, steps.stream.text))) await drained(response);
  }

  const experts =
    returnsRoutedExperts || job.body.return_routed_experts ? routedExperts(job, length, isRemote) : undefined;
  const output = {
    text: steps.stream.text,
    ids: steps.ids,
    last: steps.finish(),
    stop: steps.stream.stop,
    length: steps.ids.length,
    ...cache,
    experts,
    params: side.finish(job),
    wasRecomputed: length < job.length,
  };
  const reply = wire.whole(job, output);
  if (streams) write(wire.closing(job, output), true);
  else sendJson(response, 200, injected.editReply?.(reply) ?? reply);
  return reply;
}

/** What it gives returns false while the socket is full. */
function writerTo(response: ServerResponse, cutAfterBytes = Number.POSITIVE_INFINITY) {
  let left = cutAfterBytes;
  return (text: string, isLast = false): boolean => {
    const room = left;
    if (room < 0) return true;
    if (Number.isFinite(room)) left -= Buffer.byteLength(text);
    if (left < 0) response.write(Buffer.from(text).subarray(0, room), () => response.destroy());
    else if (isLast) response.end(text);
    else return response.write(text);
    return true;
  };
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
  { api, body }: Job,
  response: ServerResponse,
  how: NonNullable<InjectedFault["breakAt"]>["how"],
) {
  if (how === "stall") await once(response, "close");
  else if (how === "reset") response.write("", () => response.destroy());
  else if (how === "end") response.end();
  else if (body.stream) response.end(wires[api].failure);
  else sendJson(response, 500, (wires[api].refusal ?? errorBody)(internalError));
}

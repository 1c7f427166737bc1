// KV is of use only for the prompt that made it, and each engine renders a chat's prompt for itself.

import type { EngineError } from "../api/engine-error.ts";
import type { Engine } from "../fleet/engine.ts";
import { outageFor } from "../fleet/health.ts";
import type { Request } from "../request/request.ts";
import { engineFailed, type Failure, linkBroken, stopped, timedOut, unreachable } from "./failure.ts";
import type { SplitAttempt } from "./split-attempt.ts";

/** Whether it is known, as far as the engines will say, that this decode engine makes the prefill's prompt. */
export function rendersAlike({ pool, spec, prefill: { engine } }: SplitAttempt, decode: Engine): boolean {
  if (!spec.api.isChat) return true;
  return !engine.rendering.isStale && !decode.rendering.isStale && !pool.links.promptFaultOf(engine, decode);
}

/**
 * An older release ignores the ids in a chat's continuation. Were only the prefill engine to do so, the decode
 * engine would crash on a prompt longer than its KV. Any decode engine may yet be given the KV.
 */
export function readsIdsAlike({ pool, spec, prefill }: SplitAttempt): boolean {
  if (!spec.api.isChat || !spec.tokenIds?.prompt) return true;
  return pool.fleet.engines.every(
    ({ role, usable, version }) => role !== "decode" || !usable || version === prefill.engine.version,
  );
}

/** For a release. With no other chat to come, nothing else would ask a reconnected engine how it renders. */
export async function isSeenToRenderAlike(attempt: SplitAttempt, decode: Engine): Promise<boolean> {
  if (rendersAlike(attempt, decode)) return true;
  const stale = [attempt.prefill.engine, decode].filter(
    ({ rendering, isOut }) => rendering.isStale && !isOut,
  );
  await Promise.all(stale.map(({ rendering }) => rendering.read(attempt.request.legHeaders.authorization)));
  return rendersAlike(attempt, decode);
}

/** Asks the pair's engines how they render chats, and gives a failure unless the request may go on. */
export async function comparePrompts({
  request,
  pool: { links },
  failover,
  prefill,
  decode,
}: SplitAttempt): Promise<Failure | undefined> {
  const engines = [prefill.engine, decode.engine] as const;
  const differed = links.promptFaultOf(...engines) !== undefined;
  const failure = await readAgain(
    request,
    engines.filter(({ rendering }) => differed || rendering.isStale),
  );
  const fault = links.promptFaultOf(...engines);
  if (failure || !fault) return failure;
  failover?.shun(prefill.engine);
  return linkBroken(links.between(...engines), fault);
}

function readAgain(request: Request, engines: readonly Engine[]): Promise<Failure | undefined> {
  const { watchdog, deadlines, clock } = request.services;
  const { promise, resolve, reject } = Promise.withResolvers<Failure | undefined>();
  const unread = new Set(engines);
  const dueAt = clock.now() + deadlines.firstToken;
  const missed = "did not answer at /tokenize";
  const review = (now: number) => {
    for (const engine of unread) {
      if (engine.isOut) resolve(engineFailed(engine, missed, "lost"));
      else if (now > dueAt)
        resolve(timedOut(engine, missed, deadlines.firstToken, "Check that engine's log."));
    }
  };
  const watch = watchdog.add({ review });
  const reads = engines.map(async (engine) => {
    const code = await engine.rendering.read(request.legHeaders.authorization);
    unread.delete(engine);
    const outage = code && outageFor(code)?.kind === "gone" ? engine.health.connectFailed(code) : undefined;
    if (code)
      resolve(outage ? { ...unreachable(engine, outage), unsent: true } : engineFailed(engine, missed));
  });
  Promise.all(reads).then(() => resolve(undefined), reject);
  const wait = {
    stage: "waiting for the engines to render a sample chat",
    interrupt: () => resolve(stopped(request)),
  };
  return request.await(wait, promise).finally(() => watchdog.delete(watch));
}

/** Two replies have counted different prompts. One request may be at fault, so the engines are asked again. */
export function notePromptLengths(
  { pool, spec, prefill, decode }: SplitAttempt,
  lengths: [number, number],
): EngineError {
  const engines = [prefill.engine, decode.engine] as const;
  const summary = `a request was ${engines.map(({ name }, at) => `${lengths[at]} tokens on ${name}`).join(" and ")}`;
  const flags = "--chat-template, --tokenizer and --mm-processor-kwargs";
  if (spec.api.isChat && !engines.every(({ rendering }) => rendering.knowsChats))
    pool.links.noteChatLengths(...engines, summary);
  for (const { rendering } of engines) rendering.expire();
  decode.engine.warnOnce(
    `it counts some prompts differently from ${prefill.engine.name}. Give both the same ${flags}.`,
  );
  const finding = `made another prompt than the prefill engine (${summary}), so its answer is wrong. Give both the same ${flags}`;
  return { status: undefined, type: "prompts_differ", message: finding, finding };
}

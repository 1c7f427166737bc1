// KV is of use only for the prompt that made it, and each engine renders a chat's prompt for itself.

import type { EngineError } from "../api/replies.ts";
import type { Engine } from "../fleet/engine.ts";
import { diagnose } from "../fleet/probe.ts";
import type { Call } from "./call.ts";
import { engineFailed, type Failure, linkBroken, timedOut, unreachable } from "./failure.ts";
import type { Pairing } from "./pairing.ts";

/** Whether it is known, as far as the engines will say, that this decode engine makes the prefill's prompt. */
export function rendersAlike({ call, generation, prefill: { engine } }: Pairing, decode: Engine): boolean {
  if (!generation.api.isChat) return true;
  const isCurrent = !engine.rendering.isStale && !decode.rendering.isStale;
  return isCurrent && !call.services.links.promptFaultOf(engine, decode);
}

/** Asks the pair's engines how they render chats, and gives a failure unless the request may go on. */
export async function comparePrompts({
  call,
  failover,
  prefill,
  decode,
}: Pairing): Promise<Failure | undefined> {
  const { links } = call.services;
  const engines = [prefill.engine, decode.engine];
  const differed = links.promptFaultOf(prefill.engine, decode.engine) !== undefined;
  const failure = await readAgain(
    call,
    engines.filter(({ rendering }) => differed || rendering.isStale),
  );
  const fault = links.promptFaultOf(prefill.engine, decode.engine);
  if (failure || !fault) return failure;
  failover.avoid.add(prefill.engine);
  return linkBroken(links.between(prefill.engine, decode.engine), fault);
}

function readAgain(call: Call, engines: readonly Engine[]): Promise<Failure | undefined> {
  const { watchdog, deadlines } = call.services;
  const unread = new Set(engines);
  const dueAt = performance.now() + deadlines.firstToken;
  const missed = "did not answer at /tokenize";
  return new Promise((resolve, reject) => {
    const end = (failure: Failure | undefined) => {
      watchdog.delete(watch);
      if (call.waitingOn === wait) call.waitingOn = undefined;
      resolve(failure);
    };
    const review = (now: number) => {
      for (const engine of unread) {
        if (engine.outage) return end(engineFailed(engine, missed, "lost"));
        if (now > dueAt)
          return end(timedOut(engine, missed, deadlines.firstToken, "Check that engine's log."));
      }
    };
    const watch = watchdog.add({ review });
    const wait = { stage: "waiting for the engines to render a sample chat", interrupt: end };
    call.waitingOn = wait;
    const reads = engines.map(async (engine) => {
      const code = await engine.rendering.read(call.legHeaders.authorization);
      unread.delete(engine);
      if (!code) return;
      const finding = diagnose(code);
      if (finding?.outage !== "gone") return end(engineFailed(engine, missed));
      engine.markOut(finding.outage, finding.reason);
      end({ ...unreachable(engine, finding), unsent: true });
    });
    Promise.all(reads).then(() => end(undefined), reject);
  });
}

/** Two replies have counted different prompts. One request may be at fault, so the engines are asked again. */
export function notePromptLengths(
  { call, generation, prefill, decode }: Pairing,
  lengths: [number, number],
): EngineError {
  const engines = [prefill.engine, decode.engine] as const;
  const summary = `a request was ${engines.map(({ name }, at) => `${lengths[at]} tokens on ${name}`).join(" and ")}`;
  const flags = "--chat-template, --tokenizer and --mm-processor-kwargs";
  if (generation.api.isChat && !engines.every(({ rendering }) => rendering.knowsChats)) {
    const disconnects = prefill.engine.disconnects + decode.engine.disconnects;
    call.services.links.between(...engines).chatLengths = { summary, disconnects };
  }
  for (const { rendering } of engines) rendering.expire();
  decode.engine.warnOnce(
    `it counts some prompts differently from ${prefill.engine.name}. Give both the same ${flags}.`,
  );
  const finding = `made another prompt than the prefill engine (${summary}), so its answer is wrong. Give both the same ${flags}`;
  return { status: undefined, type: "prompts_differ", message: finding, finding };
}

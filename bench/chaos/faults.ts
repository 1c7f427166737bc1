import { setTimeout as sleep } from "node:timers/promises";
import type { SimulatedEngine } from "../../src/simulator/engine.ts";
import { readPrompt } from "../../src/simulator/model.ts";
import { replyWith, reset, silence, withParams } from "../../test/support/injected-faults.ts";
import type { Random } from "../support/random.ts";

const serverError = replyWith(500, {
  error: { message: "Injected", type: "InternalServerError", code: 500 },
});
const corruptions = [{ remote_block_ids: "none" }, { remote_host: "" }, { do_remote_prefill: false }];
const shareOfLegsWithFault = 0.02;
/** Long enough to need one more block, which kills a NIXL decode engine. */
export const otherTemplate = "Speak like a pirate. ".repeat(30);

/** Makes engines misbehave, and remembers whose KV that put out of any proxy's reach. */
export class Faults {
  /** The KV of requests with a fault injected into a leg. */
  readonly faultInjected = new Set<string>();
  /** When engines were down, frozen or paused. */
  readonly outages: { from: number; to: number }[] = [];
  readonly #engines: SimulatedEngine[];
  readonly #random: Random;
  #isOn = true;

  constructor(engines: SimulatedEngine[], random: Random) {
    this.#engines = engines;
    this.#random = random;
  }

  /** Runs until `stop`, then leaves every engine working. */
  async inflict(schedule: Random, gapMs: number): Promise<void> {
    for (const engine of this.#engines) engine.onRequest = ({ body }) => body && this.#inject(engine, body);
    while (this.#isOn) {
      await sleep(gapMs / 2 + schedule.below(gapMs));
      const engine = schedule.pick(this.#engines);
      const outage = { from: performance.now(), to: Number.POSITIVE_INFINITY };
      this.outages.push(outage);
      await this.#putOut(engine, schedule);
      // This also restarts any that a proxy has crashed.
      for (const each of this.#engines) if (!each.engineId) await each.start();
      outage.to = performance.now();
    }
  }

  stop(): void {
    this.#isOn = false;
  }

  async #putOut(engine: SimulatedEngine, schedule: Random): Promise<void> {
    const { connector, role } = engine.options;
    const how = schedule.pick(["kill", "kill", "kill", "freeze", "pause", "pause"]);
    if (how === "pause") {
      engine.core?.pause();
      await sleep(engine.pinned.holdMs + 200 + schedule.below(500));
      engine.core?.resume();
    } else if (how === "freeze") {
      engine.isFrozen = true;
      await sleep(20 + schedule.below(300));
      engine.isFrozen = false;
    } else {
      engine.kill();
      // One decode engine keeps the usual template, so that chats can still be served.
      const mayDiffer = role === "decode" && this.#engines.every(({ template }) => !template);
      const template = mayDiffer ? otherTemplate : undefined;
      // A real restart takes seconds, so a health check sees it. A new template and lost P2P NCCL tensors rely on that.
      const mustBeSeen = connector === "p2p-nccl" || template !== engine.template;
      engine.template = template;
      await sleep((mustBeSeen ? 1200 : 20) + schedule.below(300));
    }
  }

  #inject({ options }: SimulatedEngine, body: unknown) {
    const { fraction, below, pick } = this.#random;
    if (!this.#isOn || fraction() > shareOfLegsWithFault) return undefined;
    this.faultInjected.add(readPrompt(body).kv);
    const stalls = fraction() < 0.1;
    if (options.role === "prefill") {
      return stalls
        ? silence
        : pick([
            reset,
            serverError,
            replyWith(200, "<html>"),
            replyWith(503, {}),
            withParams(pick(corruptions)),
          ]);
    }
    if (!stalls && fraction() < 0.3) return pick([reset, serverError]);
    return { breakAt: { token: below(6), how: stalls ? "stall" : pick(["reset", "end", "error"]) } };
  }
}

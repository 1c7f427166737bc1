// Shares one model's traffic between its pools, by the time to first token that each is expected to give.

import type { Clock } from "../clock.ts";
import { Average } from "../placement/average.ts";
import type { Demand, Forecast } from "../placement/placer.ts";
import type { Pool } from "./pool.ts";

// Times this close say nothing. A whole reply's includes its answer, whose length varies far more.
const noise = { streamed: 0.25, whole: 1, ms: 5 };
// A pool that looked slow gets one request in this many, or nothing would show that it has recovered.
const mostPassedOver = 32;
const lagsRemembered = 8;

export interface Candidate {
  readonly pool: Pool;
  readonly demand: Demand;
}

/** Ends the timing of one request: with `true` at its first token, and with `false` if none came. */
export type EndTiming = (wasAnswered: boolean) => void;

/** How much later than its prefill's forecast a pool's first tokens come: transfers, decode queues and errors. */
class Lag {
  #recent = new Average(lagsRemembered, 0);
  #open = 0;
  #dueSum = 0;

  /** Requests that are overdue count before they end, so a pool that hangs loses its traffic at once. */
  ms(now: number): number {
    return Math.max(
      this.#recent.value,
      this.#open > 0 ? now - this.#dueSum / this.#open : Number.NEGATIVE_INFINITY,
    );
  }

  /** The next lag takes the place of all that are known. */
  outdate(): void {
    this.#recent = new Average(lagsRemembered, this.#recent.value);
  }

  start(clock: Clock, prefillMs: number): EndTiming {
    const dueAt = clock.now() + prefillMs;
    let isOpen = true;
    this.#open++;
    this.#dueSum += dueAt;
    return (wasAnswered) => {
      if (!isOpen) return;
      isOpen = false;
      this.#dueSum = --this.#open > 0 ? this.#dueSum - dueAt : 0;
      // A request that got no token shows only that it would have been at least this late.
      const lagMs = clock.now() - dueAt;
      if (wasAnswered || lagMs > this.#recent.value) this.#recent.add(lagMs);
    };
  }
}

interface Entrant<Choice> extends Forecast {
  readonly choice: Choice;
  readonly standing: { readonly streamed: Lag; readonly whole: Lag; passedOver: number };
  readonly lag: Lag;
  readonly ms: number;
}

export class Balancer {
  readonly #clock: Clock;
  readonly #standings = new WeakMap<Pool, Entrant<unknown>["standing"]>();
  readonly #usualSize = new Average(64, 1);

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Undefined when no pool can serve now. The caller must end the timing that it is given. */
  choose<Choice extends Candidate>(
    choices: readonly Choice[],
  ): { choice: Choice; endTiming?: EndTiming } | undefined {
    const all = choices.flatMap((choice) => this.#enter(choice) ?? []);
    const bestTier = Math.min(...all.map(({ tier }) => tier));
    const entrants = all.filter(({ tier }) => tier === bestTier);
    const work = choices[0]?.demand.work;
    const soonestMs = Math.min(...entrants.map(({ ms }) => ms));
    const limitMs = work
      ? noise.ms + soonestMs * (1 + noise[work.isStreamed ? "streamed" : "whole"])
      : Number.POSITIVE_INFINITY;
    // Among equals, each open leg counts as much as computing a usual prompt again.
    const costOf = ({ uncachedSize, legsPerRank }: Forecast) =>
      uncachedSize + legsPerRank * this.#usualSize.value;
    const [best] = entrants
      .filter(({ ms }) => !(ms > limitMs))
      .sort((a, b) => costOf(a) - costOf(b) || b.standing.passedOver - a.standing.passedOver);
    if (!best || !work) return best && { choice: best.choice };

    const isDueForTrial = (each: Entrant<Choice>) =>
      each.standing.passedOver >= mostPassedOver && costOf(each) <= costOf(best) + 2 * this.#usualSize.value;
    const { choice, standing, lag, prefillMs, uncachedSize } = entrants.find(isDueForTrial) ?? best;
    if (standing.passedOver >= mostPassedOver) lag.outdate();
    for (const each of entrants) each.standing.passedOver++;
    standing.passedOver = 0;
    this.#usualSize.add(Math.max(1, uncachedSize));
    return { choice, endTiming: lag.start(this.#clock, prefillMs) };
  }

  #enter<Choice extends Candidate>(choice: Choice): Entrant<Choice> | undefined {
    const { pool, demand } = choice;
    const forecast = pool.placer.forecast(demand);
    if (!forecast) return undefined;
    const standing = this.#standings.getOrInsertComputed(pool, () => ({
      streamed: new Lag(),
      whole: new Lag(),
      passedOver: 0,
    }));
    const lag = standing[demand.work?.isStreamed ? "streamed" : "whole"];
    return {
      ...forecast,
      choice,
      standing,
      lag,
      ms: Math.max(0, forecast.prefillMs + lag.ms(this.#clock.now())),
    };
  }
}

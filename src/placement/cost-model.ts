// What one rank's timings show: how fast it is, and whether its prefills wait for each other.

import { Average, Ratio } from "./average.ts";

// The best timings are forgotten slowly, in case the engine has changed.
const forgetting = 1.001;
const samplesOfFleet = 2;
const noise = { samples: 3, share: 0.2, ms: 2 };

// Even a prompt that is wholly cached costs something.
const leastWork = 128;

export const workOf = (size: number, cached: number): number => leastWork + size - cached;

export interface Timing {
  /** The bytes that were computed. */
  readonly work: number;
  readonly latencyMs: number;
  /** The end of its latency, since the rank's previous prefill ended. */
  readonly turnMs: number;
  /** Whether every prefill sent before it had ended. */
  readonly wasInOrder: boolean;
  /** Whether one sent well after it ended well before it. */
  readonly wasOvertaken: boolean;
  /** How long it would have waited, were prefills run one at a time. */
  readonly expectedWaitMs: number;
}

export class CostModel {
  readonly #pace = new Ratio(128, 0);
  /** Near 1 where prefills queue, and near 0 where they run side by side. */
  readonly #contention = new Average(6, 0.5, 3);
  #quickest = { ms: Number.POSITIVE_INFINITY, work: 0 };
  #bestMsPerByte = Number.POSITIVE_INFINITY;
  #samples = 0;

  /** Only evidence makes this true, so nothing is queued for an engine that is new or has room to spare. */
  get queues(): boolean {
    return this.#contention.value > 0.55;
  }

  get runsInParallel(): boolean {
    return this.#contention.value < 0.5;
  }

  /** Busy time over work done. It leans on the fleet's figure while it has few timings of its own. */
  msPerByte(ofFleet: number): number {
    return (this.#samples * this.#pace.value + samplesOfFleet * ofFleet) / (this.#samples + samplesOfFleet);
  }

  /** Whether its pace differs from the fleet's by more than noise would, for a prefill of this much work. */
  standsOut(ofFleet: number, work: number): boolean {
    const difference = Math.abs(this.msPerByte(ofFleet) - ofFleet);
    return (
      this.#samples >= noise.samples && difference > noise.share * ofFleet && difference * work > noise.ms
    );
  }

  /** What a prefill takes however short it is: the round trip, and the fixed cost of an engine's step. */
  overheadMs(msPerByte: number): number {
    const { ms, work } = this.#quickest;
    // Prompts of one size cannot tell overhead from work, and too low a guess would keep batches small.
    return Math.max(ms / 4, ms - (work - leastWork) * msPerByte);
  }

  /** An upper bound on the latency of a prefill that has the engine to itself. */
  aloneMs(work: number): number {
    return this.#quickest.ms + work * this.#bestMsPerByte;
  }

  learn(timing: Timing): void {
    const { work, latencyMs, turnMs } = timing;
    this.#judgeContention(timing);
    this.#quickest.ms *= forgetting;
    if (latencyMs < this.#quickest.ms) this.#quickest = { ms: latencyMs, work };
    this.#bestMsPerByte = Math.min(this.#bestMsPerByte * forgetting, latencyMs / work);
    this.#pace.add(turnMs, work);
    this.#samples++;
  }

  #judgeContention({ work, latencyMs, turnMs, wasInOrder, wasOvertaken, expectedWaitMs }: Timing): void {
    const aloneMs = this.aloneMs(work);
    const waitedThenRan = wasInOrder && latencyMs - turnMs > aloneMs && turnMs < 1.5 * aloneMs;
    if (wasOvertaken) this.#contention.value = 0;
    else if (waitedThenRan) this.#contention.add(1);
    else if (expectedWaitMs > 2 * latencyMs) this.#contention.add(0);
  }
}

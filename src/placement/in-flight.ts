// The prefills in flight on one rank, in the order sent.

import type { Timing } from "./cost-model.ts";

export interface InFlight {
  /** The bytes that it is expected to compute. */
  readonly work: number;
  readonly sentAt: number;
  readonly expectedWaitMs: number;
  /** The first prefill that was sent after it and finished before it. */
  overtaker?: { readonly sentAt: number; readonly finishedAt: number };
}

export class InFlightPrefills {
  /** Kept apart from the list, since every plan reads it of every rank. */
  oldestWork = 0;
  readonly #inFlight: InFlight[] = [];
  #work = 0;
  #oldestSince = 0;
  #lastEndedAt = 0;

  get count(): number {
    return this.#inFlight.length;
  }

  get newestWork(): number {
    return this.#inFlight.at(-1)?.work ?? 0;
  }

  /** The time to finish them all. Those behind the oldest are not taken to progress until it ends. */
  backlogMs(msPerByte: number, now: number): number {
    return this.#work * msPerByte - Math.min(now - this.#oldestSince, this.oldestWork * msPerByte);
  }

  add(prefill: InFlight): void {
    if (this.#inFlight.push(prefill) === 1) this.#oldestSince = prefill.sentAt;
    this.#work += prefill.work;
    this.oldestWork = this.#inFlight[0]?.work ?? 0;
  }

  /** Removes a prefill that the engine finished, having computed `work`. */
  finish(prefill: InFlight, work: number, now: number): Timing {
    const { sentAt, overtaker, expectedWaitMs } = prefill;
    const latencyMs = now - sentAt;
    const turnMs = Math.min(latencyMs, now - this.#lastEndedAt);
    const wasInOrder = this.#inFlight[0] === prefill;
    for (const earlier of this.#inFlight) {
      if (earlier === prefill) break;
      earlier.overtaker ??= { sentAt, finishedAt: now };
    }
    // Any engine reorders what arrives together, or ends in one batch.
    const wasOvertaken =
      overtaker !== undefined &&
      overtaker.sentAt - sentAt > 0.05 * latencyMs &&
      now - overtaker.finishedAt > 0.1 * latencyMs;
    this.remove(prefill, now);
    return { work, latencyMs, turnMs, wasInOrder, wasOvertaken, expectedWaitMs };
  }

  remove(prefill: InFlight, now: number): void {
    const position = this.#inFlight.indexOf(prefill);
    this.#inFlight.splice(position, 1);
    this.#work -= prefill.work;
    this.oldestWork = this.#inFlight[0]?.work ?? 0;
    this.#lastEndedAt = now;
    if (position === 0) this.#oldestSince = now;
  }
}

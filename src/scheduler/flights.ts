import type { Timing } from "./cost-model.ts";

export interface Flight {
  /** The bytes that it is expected to compute. */
  readonly work: number;
  readonly sentAt: number;
  readonly expectedWaitMs: number;
  /** The first prefill that was sent after it and finished before it. */
  overtaker?: { readonly sentAt: number; readonly finishedAt: number };
}

/** The prefills in flight on one rank, in the order sent. */
export class Flights {
  readonly #flights: Flight[] = [];
  #work = 0;
  #oldestSince = 0;
  #lastEndedAt = 0;

  get count(): number {
    return this.#flights.length;
  }

  get oldestWork(): number {
    return this.#flights[0]?.work ?? 0;
  }

  get newestWork(): number {
    return this.#flights.at(-1)?.work ?? 0;
  }

  /** The time to finish them all. Those behind the oldest are not taken to progress until it ends. */
  backlogMs(msPerByte: number, now: number): number {
    return this.#work * msPerByte - Math.min(now - this.#oldestSince, this.oldestWork * msPerByte);
  }

  add(flight: Flight): void {
    if (this.#flights.push(flight) === 1) this.#oldestSince = flight.sentAt;
    this.#work += flight.work;
  }

  /** Removes a prefill that the engine finished, having computed `work`. */
  finish(flight: Flight, work: number, now: number): Timing {
    const { sentAt, overtaker, expectedWaitMs } = flight;
    const latencyMs = now - sentAt;
    const turnMs = Math.min(latencyMs, now - this.#lastEndedAt);
    const wasInOrder = this.#flights[0] === flight;
    for (const earlier of this.#flights) {
      if (earlier === flight) break;
      earlier.overtaker ??= { sentAt, finishedAt: now };
    }
    // Any engine reorders what arrives together, or ends in one batch.
    const wasOvertaken =
      overtaker !== undefined &&
      overtaker.sentAt - sentAt > 0.05 * latencyMs &&
      now - overtaker.finishedAt > 0.1 * latencyMs;
    this.remove(flight, now);
    return { work, latencyMs, turnMs, wasInOrder, wasOvertaken, expectedWaitMs };
  }

  remove(flight: Flight, now: number): void {
    const position = this.#flights.indexOf(flight);
    this.#flights.splice(position, 1);
    this.#work -= flight.work;
    this.#lastEndedAt = now;
    if (position === 0) this.#oldestSince = now;
  }
}

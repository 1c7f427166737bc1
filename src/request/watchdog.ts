// One timer for every open request and leg, so that relaying a token never touches a timer.

import type { Clock } from "../clock.ts";
import type { Fault } from "../faults/fault.ts";

export interface Watched {
  review(now: number): void;
  stop?(fault: Fault): void;
}

/** A place in the watchdog's list. */
export interface Watch {
  watched: Watched | undefined;
  position: number;
}

const shortestIntervalMs = 50;
// Thousands of streams are reviewed less often, so that reviews stay under 1% of a core.
const intervalMsPerWatch = 0.03;

export class Watchdog {
  // Not a Set: V8 chains each table that a Set has outgrown to the next, which under this much turnover
  // keeps every ended request alive until a full collection.
  readonly #watches: Watch[] = [];
  readonly #clock: Clock;
  #isScheduled = false;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Requests and legs that have not ended. */
  get size(): number {
    return this.#watches.length;
  }

  add(watched: Watched): Watch {
    const watch = { watched, position: this.size };
    this.#watches.push(watch);
    this.#schedule();
    return watch;
  }

  delete(watch: Watch): void {
    if (!watch.watched) return;
    watch.watched = undefined;
    const last = this.#watches.pop() as Watch;
    if (last === watch) return;
    last.position = watch.position;
    this.#watches[last.position] = last;
  }

  stopAll(fault: Fault): void {
    for (const watch of this.#watches.slice()) watch.watched?.stop?.(fault);
  }

  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    const intervalMs = Math.max(shortestIntervalMs, Math.round(this.size * intervalMsPerWatch));
    // Reviewing after pending input has been read keeps a pause of our own from looking like an engine's.
    this.#clock.after(intervalMs, () => setImmediate(() => this.#reviewAll()));
  }

  #reviewAll(): void {
    this.#isScheduled = false;
    if (this.size > 0) this.#schedule();
    const now = this.#clock.now();
    for (const watch of this.#watches.slice()) watch.watched?.review(now);
  }
}

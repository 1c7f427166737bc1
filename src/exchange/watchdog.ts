import type { Fault } from "../faults/fault.ts";

export interface Watched {
  review(now: number): void;
  stop?(fault: Fault): void;
}

const intervalMs = 50;

/** One timer for every open request and leg, so that relaying a token never touches a timer. */
export class Watchdog {
  readonly #watched = new Set<Watched>();
  #timer: NodeJS.Timeout | undefined;

  /** Requests and legs that have not ended. */
  get size(): number {
    return this.#watched.size;
  }

  add(watched: Watched): void {
    this.#watched.add(watched);
    // Reviewing after pending input has been read keeps a pause of our own from looking like an engine's.
    this.#timer ??= setInterval(() => setImmediate(() => this.#reviewAll()), intervalMs);
  }

  delete(watched: Watched): void {
    this.#watched.delete(watched);
  }

  stopAll(fault: Fault): void {
    for (const watched of this.#watched) watched.stop?.(fault);
  }

  #reviewAll(): void {
    const now = performance.now();
    for (const watched of this.#watched) watched.review(now);
    if (this.#watched.size > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}

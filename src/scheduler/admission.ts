/** Bounds the requests in flight. The rest wait, first come first served, in a bounded queue. */
export class Admission {
  readonly #maxInFlight: number;
  readonly #maxQueued: number;
  readonly #held: () => number;
  readonly #waiting = new Set<() => void>();
  #inFlight = 0;
  /** Requests that have a place and wait for engines to resume. */
  paused = 0;

  /** `held` counts the requests that have a place and wait for an engine. They share the queue's bound. */
  constructor(maxInFlight: number, maxQueued: number, held: () => number) {
    this.#held = held;
    this.#maxInFlight = maxInFlight;
    this.#maxQueued = maxQueued;
  }

  get inFlight(): number {
    return this.#inFlight;
  }

  get queued(): number {
    return this.#waiting.size + this.#held() + this.paused;
  }

  get isFull(): boolean {
    return this.#inFlight >= this.#maxInFlight && this.queued >= this.#maxQueued;
  }

  get isOverfull(): boolean {
    return this.queued > this.#maxQueued;
  }

  tryEnter(): boolean {
    if (this.#inFlight >= this.#maxInFlight) return false;
    this.#inFlight++;
    return true;
  }

  /** `onTurn` is called once the waiter holds a place, which it must `leave`. */
  enqueue(onTurn: () => void): void {
    this.#waiting.add(onTurn);
  }

  withdraw(onTurn: () => void): void {
    this.#waiting.delete(onTurn);
  }

  leave(): void {
    const [next] = this.#waiting;
    if (next) {
      this.#waiting.delete(next);
      next();
    } else this.#inFlight--;
  }
}

/** Bounds the requests in flight. The rest wait, first come first served, in a bounded queue. */
export class Admission {
  readonly #maxInFlight: number;
  readonly #maxQueued: number;
  readonly #waiting = new Set<() => void>();
  #inFlight = 0;

  constructor(maxInFlight: number, maxQueued: number) {
    this.#maxInFlight = maxInFlight;
    this.#maxQueued = maxQueued;
  }

  get inFlight(): number {
    return this.#inFlight;
  }

  get queued(): number {
    return this.#waiting.size;
  }

  get isFull(): boolean {
    return this.#inFlight >= this.#maxInFlight && this.#waiting.size >= this.#maxQueued;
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

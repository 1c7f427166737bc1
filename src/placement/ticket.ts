// A place in a queue.

/** It settles once, and at once if there is no wait. A withdrawn ticket settles with nothing. */
export class Ticket<Result> {
  isSettled = false;
  result: Result | undefined;
  /** Set by the holder. */
  onSettled: ((result: Result | undefined) => void) | undefined;
  /** Set by the queue. */
  onWithdrawn: (() => void) | undefined;

  #isWaiting: boolean;
  #onWaiting: (() => void) | undefined;

  /** A ticket that another process must answer is not waiting until that says so. */
  constructor(isWaiting = true) {
    this.#isWaiting = isWaiting;
  }

  startWaiting(): void {
    if (this.#isWaiting) return;
    this.#isWaiting = true;
    this.#onWaiting?.();
  }

  whenWaiting(listener: () => void): void {
    if (this.#isWaiting) listener();
    else this.#onWaiting = listener;
  }

  settle(result: Result | undefined): this {
    this.isSettled = true;
    this.result = result;
    this.onSettled?.(result);
    return this;
  }

  withdraw(): void {
    if (!this.isSettled) this.settle(undefined).onWithdrawn?.();
  }
}

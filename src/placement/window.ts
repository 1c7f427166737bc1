// How many prefills a rank may have in flight while it is not known to queue them. What has been sent cannot be
// passed, so without this one tenant's burst could fill the engines before the first timing came back.

// Fewer would not show whether prefills wait for each other.
const leastSize = 4;

export class Window {
  #size = leastSize;

  isFullWith(inFlight: number): boolean {
    return inFlight >= this.#size;
  }

  /** A full window doubles with each round of prefills, until the rank is seen to queue them. */
  noteEnd(inFlight: number, queues: boolean): void {
    if (queues) this.#size = leastSize;
    else if (this.isFullWith(inFlight)) this.#size++;
  }
}

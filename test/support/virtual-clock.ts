/** A clock that jumps from one event to the next. It serves both the scheduler and the engine models. */
export class VirtualClock {
  #time = 0;
  /** The latest first. */
  readonly #events = [];

  now(): number {
    return this.#time;
  }

  at(time: number, act: () => void) {
    const event = { time, act };
    this.#events.splice(this.#events.findLastIndex((other) => other.time > time) + 1, 0, event);
    return () => {
      event.act = undefined;
    };
  }

  after(ms: number, act: () => void) {
    return this.at(this.#time + ms, act);
  }

  /** Runs for `ms`, or until nothing is left to happen. */
  run(ms = Number.POSITIVE_INFINITY): void {
    const endAt = this.#time + ms;
    while (this.#events.at(-1)?.time <= endAt) {
      const { time, act } = this.#events.pop();
      if (!act) continue;
      this.#time = Math.max(this.#time, time);
      act();
    }
    if (Number.isFinite(endAt)) this.#time = endAt;
  }
}

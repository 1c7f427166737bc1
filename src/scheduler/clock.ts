/** Time in milliseconds, which tests and simulations control. */
export interface Clock {
  now(): number;
  /** Gives a function that cancels the call. */
  after(ms: number, act: () => void): () => void;
}

export const systemClock: Clock = {
  now: () => performance.now(),
  after(ms, act) {
    const timer = setTimeout(act, ms);
    return () => clearTimeout(timer);
  },
};

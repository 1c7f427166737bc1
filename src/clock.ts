// Time, behind an interface that tests and simulations replace.

export interface Clock {
  /** In milliseconds, from any fixed start. */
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

/** The time of day in milliseconds, for stamps that other machines compare. */
export const wallTime = (): number => Date.now();

export function sleep(clock: Clock, ms: number): Promise<void> {
  return new Promise((resolve) => clock.after(ms, resolve));
}

/** Gives a function that stops the calls. */
export function every(clock: Clock, ms: number, act: () => void): () => void {
  const tick = () => {
    cancel = clock.after(ms, tick);
    act();
  };
  let cancel = clock.after(ms, tick);
  return () => cancel();
}

/** Gives the result of `work`, or nothing if that takes over `ms`. The work goes on either way. */
export function atMost<Result>(clock: Clock, ms: number, work: Promise<Result>): Promise<Result | undefined> {
  return new Promise((resolve, reject) => {
    const cancel = clock.after(ms, () => resolve(undefined));
    work.finally(cancel).then(resolve, reject);
  });
}

/** Polls until `condition` holds, but no longer than `limitMs`. */
export async function pollUntil(clock: Clock, condition: () => boolean, limitMs: number): Promise<void> {
  const deadline = clock.now() + limitMs;
  do await sleep(clock, 20);
  while (!condition() && clock.now() < deadline);
}

import { setTimeout as sleep } from "node:timers/promises";

/** Waits for `work`, but no longer than `ms`. The work goes on either way. */
export function atMost(ms: number, work: Promise<unknown>): Promise<unknown> {
  return Promise.race([work, sleep(ms, undefined, { ref: false })]);
}

// A front end's side of its connection to a scheduler.

import type { Clock } from "../clock.ts";
import type { KeyLimits } from "../placement/key-limits.ts";
import type { FromScheduler, SchedulerLine } from "../placement/messages.ts";
import { type Pool, poolNamed } from "../pool/pool.ts";
import type { Channel } from "./channel.ts";
import { handLimitsOver } from "./limits.ts";
import { VerdictExchange } from "./verdicts.ts";
import { isCurrent, type View, type ViewMessage, viewOf } from "./views.ts";

export interface FollowingOptions {
  readonly clock: Clock;
  /** It may change in place. */
  readonly pools: readonly Pool[];
  readonly keyLimits: KeyLimits;
}

export class Following {
  readonly #clock: Clock;
  readonly #channel: Channel;
  readonly #line: SchedulerLine;
  readonly #pools: readonly Pool[];
  readonly #verdicts: VerdictExchange;
  readonly #takeLimitsBack: () => void;
  /** The last view that was sent of each pool that follows. */
  readonly #views = new Map<Pool, View>();

  constructor({ clock, pools, keyLimits }: FollowingOptions, channel: Channel, schedulerId: string) {
    this.#clock = clock;
    this.#pools = pools;
    this.#channel = channel;
    this.#line = { schedulerId, send: (message, isUrgent) => channel.send(message, isUrgent) };
    this.#verdicts = new VerdictExchange(channel, pools, "front end");
    const take = (answer: FromScheduler) => pools.some(({ sharedPlacer }) => sharedPlacer?.take(answer));
    channel.on<FromScheduler>({ queued: take, granted: take, declined: take });
    this.#takeLimitsBack = handLimitsOver(keyLimits, channel);
    this.tick();
  }

  tick(): void {
    const now = this.#clock.now();
    for (const pool of this.#views.keys()) if (!this.#pools.includes(pool)) this.#views.delete(pool);
    for (const pool of this.#pools) {
      const sent = this.#views.get(pool);
      if (!isCurrent(sent, pool, now) && poolNamed(this.#pools, pool.name) === pool) {
        const view = viewOf(pool, now);
        this.#views.set(pool, view);
        this.#channel.send(["view", pool.name, view] satisfies ViewMessage);
      }
      if (!sent && this.#views.has(pool)) pool.sharedPlacer?.follow(this.#line);
      this.#verdicts.send(pool);
    }
  }

  end(): void {
    this.#takeLimitsBack();
    for (const { sharedPlacer } of this.#views.keys()) sharedPlacer?.unfollow();
  }
}

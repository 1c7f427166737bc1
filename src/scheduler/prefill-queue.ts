// Late binding: a prefill waits here, where cheaper ones can pass it, until its best engine is about to need it.

import type { Engine, Rank } from "../fleet/engine.ts";
import type { Clock } from "./clock.ts";
import type { EndPrefill, Usage } from "./lane.ts";
import type { Norms } from "./norms.ts";
import { type Fit, Planner } from "./planner.ts";
import { identityOf } from "./rendezvous.ts";
import { type Waiting, WaitingList } from "./waiting-list.ts";
import { excluded, type Job, tierOf, type Wishes } from "./wishes.ts";

// Cheaper prefills may pass one for this many times its own cost, or a long prefill's if that is less.
const patienceInCosts = 9;
const plannedPerGroup = 3;
const sweepIntervalMs = 100;

/** A place in the queue, and then on a prefill rank. */
export interface Booking {
  /** Gives either up. `usage` says that the engine finished the prefill. Only the first call counts. */
  end(usage?: Usage): void;
}

/** Called once, maybe at once: with the rank, or with none because no engine is left. */
export type OnTurn = (rank: Rank | undefined) => void;

export interface QueueOptions {
  readonly clock: Clock;
  readonly norms: Norms;
  /** The longest that others may keep passing a waiter. */
  readonly patienceMs: number;
  /** Whether any prefill engine is left for these wishes. */
  canServe(wishes: Wishes): boolean;
  /** Whether KV computed now, after that of the prefills in flight, would expire unfetched. */
  wouldExpire(wishes: Wishes, prefillsInFlight: number): boolean;
}

/** Waiters that compete for the same engines. One group's backlog must not hide another's waiters. */
interface Group {
  readonly waiters: Set<Waiter>;
  /** How many of them the current plan has left waiting, or -1 once it has finished with the group. */
  planned: number;
}

interface Waiter extends Waiting {
  readonly fit: Fit;
  readonly wishes: Wishes;
  readonly groupKey: string | undefined;
  readonly group: Group;
  readonly onTurn: OnTurn;
  state: "waiting" | EndPrefill | "ended";
}

export class PrefillQueue {
  readonly #options: QueueOptions;
  readonly #planner: Planner;
  readonly #waiters = new WaitingList<Waiter>();
  readonly #groups = new Map<string | undefined, Group>();
  #waitingWork = 0;
  #inFlight = 0;
  /** How far down the list the latest plan went. An arrival beyond that would not change it. */
  #planReach = 0;
  #sweepAt = 0;
  #cancelTimer: (() => void) | undefined;

  constructor(engines: readonly Engine[], options: QueueOptions) {
    this.#options = options;
    this.#planner = new Planner(engines, options.norms);
  }

  get size(): number {
    return this.#waiters.inOrder.length;
  }

  book({ prompt, model, priority }: Job, wishes: Wishes, onTurn: OnTurn): Booking {
    const { clock, norms, patienceMs } = this.#options;
    const now = clock.now();
    this.#planner.followFleet();
    const hasChoice = this.#planner.lanes.length > 1 || this.size > 0;
    const fit = this.#planner.fit({ size: prompt.size, blocks: hasChoice ? prompt.blocks : [] });
    const costMs = Math.min(fit.leastWork, norms.longWork.value) * norms.msPerByte.value;
    const dueAt = now + Math.min(patienceMs, patienceInCosts * costMs);
    const groupKey = wishes.named ? [model, ...wishes.named.map(identityOf)].join() : model;
    const group = this.#groups.get(groupKey) ?? { waiters: new Set(), planned: 0 };
    const waiter: Waiter = {
      fit,
      wishes,
      groupKey,
      group,
      onTurn,
      priority,
      dueAt,
      arrivedAt: now,
      state: "waiting",
    };
    this.#groups.set(groupKey, group);
    group.waiters.add(waiter);
    this.#waitingWork += fit.leastWork;
    const isWithinPlan = this.#waiters.add(waiter) <= this.#planReach;
    if (isWithinPlan || group.waiters.size === 1) this.#plan(now);
    return this.#bookingOf(waiter);
  }

  // Apart from `book`, so that no closure which outlives it refers to the body.
  #bookingOf(waiter: Waiter): Booking {
    return {
      end: (usage) => {
        const { state } = waiter;
        if (state === "ended") return;
        if (state === "waiting") this.#remove(waiter);
        else {
          this.#inFlight--;
          state(usage, this.#options.clock.now());
        }
        waiter.state = "ended";
        this.#replan();
      },
    };
  }

  readonly #replan = (): void => {
    if (this.size === 0) {
      this.#cancelTimer?.();
      return;
    }
    const now = this.#options.clock.now();
    if (now >= this.#sweepAt) this.#sweep(now);
    this.#planner.followFleet();
    this.#plan(now);
  };

  /** While a lane has room, gives each waiter in turn its best lane: at once, or else in the plan. */
  #plan(now: number): void {
    const planner = this.#planner;
    const { inOrder } = this.#waiters;
    planner.review(now, inOrder.length, this.#waitingWork);
    let openGroups = this.#groups.size;
    for (const group of this.#groups.values()) group.planned = 0;

    let position = 0;
    for (; position < inOrder.length && openGroups > 0; position++) {
      const waiter = inOrder[position] as Waiter;
      const { fit, wishes, group } = waiter;
      if (group.planned < 0) continue;
      if (!this.#isWorthPlanning(waiter, now)) {
        group.planned = -1;
        openGroups--;
        continue;
      }
      const lane = planner.choose(fit, wishes, inOrder.length, now);
      if (!lane) continue;
      if (lane.hasRoom) {
        this.#inFlight++;
        this.#release(waiter, lane.rank, planner.start(lane, fit, now));
        position--;
      } else {
        planner.reserve(lane, fit);
        group.planned++;
      }
    }
    this.#planReach = position;
    this.#setTimer();
  }

  /** Far down the queue, only an idle lane is worth taking a waiter from its warmer one. */
  #isWorthPlanning({ wishes, group }: Waiter, now: number): boolean {
    const isFarDown = group.planned >= plannedPerGroup;
    const hasOpenLane = this.#planner.open.some(
      (lane) => (!isFarDown || lane.flights.count === 0) && tierOf(lane.rank, wishes, now) !== excluded,
    );
    return hasOpenLane && (group.planned > 0 || !this.#options.wouldExpire(wishes, this.#inFlight));
  }

  #setTimer(): void {
    this.#cancelTimer?.();
    if (this.size === 0) return;
    let wakeInMs = sweepIntervalMs;
    for (const { roomInMs } of this.#planner.lanes) if (roomInMs > 0) wakeInMs = Math.min(wakeInMs, roomInMs);
    this.#cancelTimer = this.#options.clock.after(Math.ceil(wakeInMs), this.#replan);
  }

  /** Looks after the waiters that no plan reaches. */
  #sweep(now: number): void {
    const { canServe, patienceMs } = this.#options;
    this.#sweepAt = now + sweepIntervalMs;
    for (const { waiters } of this.#groups.values()) {
      for (const waiter of waiters) {
        if (canServe(waiter.wishes)) break;
        this.#release(waiter, undefined, "ended");
      }
    }
    this.#waiters.promoteOneFromBefore(now - patienceMs);
  }

  #release(waiter: Waiter, rank: Rank | undefined, state: Waiter["state"]): void {
    this.#remove(waiter);
    waiter.state = state;
    waiter.onTurn(rank);
  }

  #remove(waiter: Waiter): void {
    this.#waiters.remove(waiter);
    this.#waitingWork -= waiter.fit.leastWork;
    waiter.group.waiters.delete(waiter);
    if (waiter.group.waiters.size === 0) this.#groups.delete(waiter.groupKey);
  }
}

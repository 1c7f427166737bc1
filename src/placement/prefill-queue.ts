// Late binding: a prefill waits here, where cheaper ones can pass it, until its best engine is about to need it.

import type { Clock } from "../clock.ts";
import type { Rank } from "../fleet/engine.ts";
import { type Constraints, type FleetView, tiers } from "./constraints.ts";
import type { FleetStats } from "./fleet-stats.ts";
import type { PromptPrefix, PromptUsage, Slice, Work } from "./placer.ts";
import { Planner, type PrefixMatch } from "./planner.ts";
import type { PrefillRankState } from "./prefill-rank.ts";
import { type Waiting, WaitingList } from "./waiting-list.ts";

// Cheaper prefills may pass one for this many times its own cost, or a long prefill's if that is less.
const patienceInCosts = 9;
const plannedPerGroup = 3;
const sweepIntervalMs = 100;
const newcomerMemoryMs = 60_000;
// A plan reads every rank, so in a large fleet one plan answers all the events of a few milliseconds.
const ranksPerMsBetweenPlans = 32;

/** Called once, maybe at once: with the rank and the function that ends its prefill, or with none if no engine is left. */
type OnTurn = (rank: Rank | undefined, end?: (usage: PromptUsage | undefined) => void, slice?: Slice) => void;

export interface QueueOptions {
  readonly clock: Clock;
  readonly stats: FleetStats;
  /** The longest that others may keep passing a waiter. */
  readonly patienceMs: number;
  /** Whether KV computed now, after that of the prefills in flight, would expire unfetched. */
  wouldExpire(constraints: Constraints, prefillsInFlight: number): boolean;
}

/** Waiters that compete for the same engines. One group's backlog must not hide another's waiters. */
interface Group {
  readonly key: string | undefined;
  readonly waiters: Set<Waiter>;
  /** How many of them the current plan has left waiting, or -1 once it has finished with the group. */
  planned: number;
  openRank: PrefillRankState | undefined;
}

interface Waiter extends Waiting {
  readonly match: PrefixMatch;
  readonly constraints: Constraints;
  readonly group: Group;
  readonly onTurn: OnTurn;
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
  #nextPlanAt = 0;
  #isPlanDue = false;
  #cancelTimer: (() => void) | undefined;

  constructor(view: FleetView, options: QueueOptions) {
    this.#options = options;
    this.#planner = new Planner(view, options.stats);
  }

  /** Gives the function that withdraws it. */
  add({ prompt, priority, tenant }: Work, constraints: Constraints, onTurn: OnTurn): () => void {
    const { clock, stats, patienceMs } = this.#options;
    const { model, named, standing, waitedMs = 0 } = constraints.demand;
    const now = clock.now();
    this.#planner.followFleet();
    const match = this.#planner.match(prompt);
    const costMs = Math.min(match.leastWork, stats.longWork.value) * stats.msPerByte.value;
    const arrivedAt = now - waitedMs;
    const dueAt = arrivedAt + Math.min(patienceMs, patienceInCosts * costMs);
    const limits = standing?.tiers.size ? [standing.key, named] : named;
    const key = limits ? [model, ...limits].join() : model;
    const group = this.#groups.get(key) ?? { key, waiters: new Set(), planned: 0, openRank: undefined };
    const tokens = match.leastWork / stats.bytesPerToken.value;
    const waiter: Waiter = { match, constraints, group, onTurn, priority, dueAt, arrivedAt, tenant, tokens };
    if (tenant) stats.hasTenants = true;
    if (this.#waiters.hasOnlyOthersThan(waiter)) stats.newcomersUntil = now + newcomerMemoryMs;
    this.#groups.set(key, group);
    group.waiters.add(waiter);
    this.#waitingWork += match.leastWork;
    const isWithinPlan = this.#waiters.add(waiter) <= this.#planReach;
    if (group.waiters.size === 1) this.#plan(now);
    else if (isWithinPlan && !this.#putsPlanOff(now)) this.#plan(now);
    return () => {
      this.#remove(waiter);
      this.#replan();
    };
  }

  /** Counts a prefill that was placed elsewhere, and gives the function that ends it. Its timing teaches nothing. */
  adopt(rank: Rank, prompt: PromptPrefix): (() => void) | undefined {
    const { clock } = this.#options;
    const started = this.#planner.adopt(rank, prompt, clock.now());
    if (!started) return undefined;
    this.#inFlight++;
    return () => {
      this.#inFlight--;
      started.end(undefined, clock.now());
      this.#replan();
    };
  }

  forecast(prompt: PromptPrefix, ranks: readonly Rank[]) {
    this.#planner.followFleet();
    this.#planner.review(this.#options.clock.now(), this.#size, this.#waitingWork);
    return this.#planner.forecast(prompt, ranks, this.#waitingWork);
  }

  survey() {
    const cachedSizes = new Map(this.#planner.followFleet().map(({ rank, index }) => [rank, index.used]));
    return { queuedMs: Math.max(0, this.#waitingWork) * this.#options.stats.msPerByte.value, cachedSizes };
  }

  get #size(): number {
    return this.#waiters.size;
  }

  #replan(): void {
    if (this.#size === 0) this.#setTimer();
    else if (!this.#putsPlanOff(this.#options.clock.now())) this.#wake();
  }

  #putsPlanOff(now: number): boolean {
    if (now >= this.#nextPlanAt) return false;
    if (!this.#isPlanDue) {
      this.#cancelTimer?.();
      this.#cancelTimer = this.#options.clock.after(Math.ceil(this.#nextPlanAt - now), this.#wake);
    }
    this.#isPlanDue = true;
    return true;
  }

  readonly #wake = (): void => {
    const now = this.#options.clock.now();
    if (now >= this.#sweepAt) this.#sweep(now);
    this.#planner.followFleet();
    this.#plan(now);
  };

  /** While a rank has room, gives each waiter in turn its best rank: at once, or else in the plan. */
  #plan(now: number): void {
    const planner = this.#planner;
    planner.review(now, this.#size, this.#waitingWork);
    let openGroups = this.#groups.size;
    for (const group of this.#groups.values()) {
      group.planned = 0;
      group.openRank = undefined;
    }

    let passed = 0;
    this.#waiters.walk((waiter) => {
      const { match, constraints, group } = waiter;
      passed++;
      if (group.planned < 0) return true;
      if (!this.#isWorthPlanning(waiter, now)) {
        group.planned = -1;
        return --openGroups > 0;
      }
      const state = planner.choose(match, constraints, now);
      if (state?.hasRoom) {
        this.#start(waiter, state, now);
        passed--;
      } else if (state) {
        planner.reserve(state, match);
        group.planned++;
      }
      return true;
    });
    this.#planReach = passed;
    this.#nextPlanAt = now + Math.floor(planner.states.length / ranksPerMsBetweenPlans);
    this.#setTimer();
  }

  #start(waiter: Waiter, state: PrefillRankState, now: number): void {
    const { clock, stats } = this.#options;
    const started = this.#planner.start(state, waiter.match, now, waiter.constraints.demand.work?.canSlice);
    const tokens = started.work / stats.bytesPerToken.value;
    let isOpen = true;
    const end = (usage: PromptUsage | undefined) => {
      if (!isOpen) return;
      isOpen = false;
      cancel?.();
      this.#inFlight--;
      if (usage?.promptTokens) {
        const { promptTokens, cachedTokens } = usage;
        const expectedShare = Math.min(1, started.work / waiter.match.prompt.size);
        const computed =
          cachedTokens === undefined ? promptTokens * expectedShare : promptTokens - cachedTokens;
        this.#waiters.correct(waiter, Math.max(1, computed) - tokens);
      }
      started.end(isUnseen ? undefined : usage, clock.now());
      this.#replan();
    };
    this.#inFlight++;
    this.#remove(waiter);
    this.#waiters.charge(waiter, tokens);
    const { want, work } = waiter.constraints.demand;
    const isUnseen = want === "plain" && !work?.isStreamed;
    // A plain engine's whole reply does not show when its prefill ended, so that is taken to be on time.
    const cancel = isUnseen ? clock.after(started.expectedMs, () => end(undefined)) : undefined;
    if (isUnseen) stats.meanWork.add(started.work);
    waiter.onTurn(state.rank, end, started.slice);
  }

  /** Far down the queue, only an idle rank is worth taking a waiter from its warmer one. */
  #isWorthPlanning({ constraints, group }: Waiter, now: number): boolean {
    const isFarDown = group.planned >= plannedPerGroup;
    const suits = ({ isOpen, inFlight }: PrefillRankState) => isOpen && (!isFarDown || inFlight.count === 0);
    // The waiters of a group can use the same ranks, so the one found for the last does for the next.
    if (!group.openRank || !suits(group.openRank)) {
      group.openRank = this.#planner.open.find(
        (state) => suits(state) && constraints.tierOf(state.rank, now) !== tiers.excluded,
      );
    }
    const hasOpenRank = group.openRank !== undefined;
    return hasOpenRank && (group.planned > 0 || !this.#options.wouldExpire(constraints, this.#inFlight));
  }

  #setTimer(): void {
    this.#cancelTimer?.();
    this.#isPlanDue = false;
    if (this.#size === 0) return;
    let wakeInMs = sweepIntervalMs;
    for (const { roomInMs } of this.#planner.states)
      if (roomInMs > 0) wakeInMs = Math.min(wakeInMs, roomInMs);
    const { clock } = this.#options;
    this.#cancelTimer = clock.after(
      Math.ceil(Math.max(wakeInMs, this.#nextPlanAt - clock.now())),
      this.#wake,
    );
  }

  /** Looks after the waiters that no plan reaches. */
  #sweep(now: number): void {
    this.#sweepAt = now + sweepIntervalMs;
    for (const { waiters } of this.#groups.values()) {
      for (const waiter of waiters) {
        if (waiter.constraints.hasAny) break;
        this.#remove(waiter);
        waiter.onTurn(undefined);
      }
    }
    this.#waiters.promoteOneFromBefore(now - this.#options.patienceMs);
  }

  #remove(waiter: Waiter): void {
    this.#waiters.remove(waiter);
    this.#waitingWork -= waiter.match.leastWork;
    waiter.group.waiters.delete(waiter);
    if (waiter.group.waiters.size === 0) this.#groups.delete(waiter.group.key);
  }
}

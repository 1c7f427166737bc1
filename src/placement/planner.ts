// Where each prefill would best run.

import { sizeOfBlocks } from "../api/prompt-blocks.ts";
import type { Rank } from "../fleet/engine.ts";
import { CommonPrefixes } from "./common-prefixes.ts";
import { type Constraints, type FleetView, tiers } from "./constraints.ts";
import { workOf } from "./cost-model.ts";
import type { FleetStats } from "./fleet-stats.ts";
import { Matches } from "./matches.ts";
import type { PromptPrefix } from "./placer.ts";
import type { StartedPrefill } from "./prefill-rank.ts";
import { type Backlog, PrefillRankState } from "./prefill-rank.ts";
import { weightOf } from "./rendezvous.ts";
import { prefixOf } from "./slices.ts";

// Computing a prefix again delays everyone behind it too, so it weighs more as the queue grows.
const recomputeWeight = { least: 1.5, perWaiterAndRank: 4, most: 12 };
// Copying a hot prefix to another rank pays for itself, so only this share of it counts as a cost.
const hotShare = 0.02;
// Alone, a proxy uses homes only to break ties. Among replicas they are all that keeps a conversation together.
const awayWeight = { alone: 0.1, perContinuedShare: 200, most: 16 };
// In a large fleet little changes between plans, so a waiter is compared with all open ranks only now and then.
const ranksPerPlanSkipped = 8;
const mostOpenings = 1024;

/** What is known of one prompt's prefixes. */
export interface PrefixMatch {
  readonly prompt: PromptPrefix;
  /** Its work on the warmest rank, when it arrived. */
  readonly leastWork: number;
  /** The size of its leading part that is popular enough to be worth having on every rank. */
  readonly hotSize: number;
  /** The rank that every replica would choose for its conversation. */
  readonly home: Rank | undefined;
  readonly matches: Matches;
  /** The rank that it was last left waiting for. */
  reserved: PrefillRankState | undefined;
  /** The least that any open rank would cost it, as of a plan and of a count of openings. */
  readonly rival: { ms: number; plan: number; openings: number };
}

export class Planner {
  states: readonly PrefillRankState[] = [];
  /** The usable ranks that have room. */
  open: readonly PrefillRankState[] = [];
  readonly #view: FleetView;
  readonly #stats: FleetStats;
  readonly #common = new CommonPrefixes();
  #fleetChanges: number | undefined;
  /** The ranks that have lately come to have room, or taken a prefill and still had it. */
  #openings: PrefillRankState[] = [];
  #earlierOpenings = 0;
  #plans = 0;
  #weights = { msPerByte: 0, atHome: 0, away: 0, perAnswer: 0 };
  #versions = 0;
  #backlog: Backlog = { work: 0, pressure: 1 };

  constructor(view: FleetView, stats: FleetStats) {
    this.#view = view;
    this.#stats = stats;
  }

  followFleet(): readonly PrefillRankState[] {
    const changes = this.#view.fleetChanges();
    if (changes !== this.#fleetChanges) this.#rebuildStates();
    this.#fleetChanges = changes;
    return this.states;
  }

  /** Starts a new plan, for this many waiters with this much work in all. */
  review(now: number, waiters: number, work: number): void {
    // A few waiters say less of what is coming than the recent past does.
    const past = 4 * this.states.length;
    this.#backlog = {
      work: (work + past * this.#stats.meanWork.value) / (waiters + past),
      pressure: now < this.#stats.newcomersUntil ? 1 : 1 + (2 * waiters) / this.states.length,
    };
    const {
      msPerByte: { value: msPerByte },
      meanWork,
    } = this.#stats;
    const { least, perWaiterAndRank, most } = recomputeWeight;
    const atHome = msPerByte * Math.min(most, least + (perWaiterAndRank * waiters) / this.states.length);
    this.#weights = {
      msPerByte,
      atHome,
      away: atHome + msPerByte * this.#awayWeight,
      perAnswer: meanWork.value * msPerByte,
    };
    this.#plans++;
    if (this.#openings.length > mostOpenings) this.#earlierOpenings += this.#openings.splice(0).length;
    const open: PrefillRankState[] = [];
    for (const state of this.states) {
      state.review(now, this.states.length, this.#backlog);
      const isOpen = state.hasRoom && state.rank.engine.usable;
      if (isOpen) open.push(state);
      if (isOpen && !state.isOpen) this.#openings.push(state);
      state.isOpen = isOpen;
    }
    this.open = open;
  }

  match(prompt: PromptPrefix): PrefixMatch {
    const { size, blocks } = prompt;
    const matches = new Matches(blocks, this.states.length);
    const known = this.states.reduce((deepest, state) => Math.max(deepest, matches.depthOn(state)), 0);
    const common = this.#common.find(blocks, known);
    this.#common.note(blocks, known);
    this.#stats.continued.add(sizeOfBlocks(known) - sizeOfBlocks(common.depth), size);
    return {
      prompt,
      matches,
      leastWork: workOf(size, sizeOfBlocks(known)),
      hotSize: this.#hotSize(sizeOfBlocks(common.depth), common.share),
      home: this.#homeOf(blocks[common.depth]),
      reserved: undefined,
      rival: { ms: 0, plan: Number.NEGATIVE_INFINITY, openings: 0 },
    };
  }

  /** The rank with the lowest sum of wait, work and cost to others. */
  choose(match: PrefixMatch, constraints: Constraints, now: number): PrefillRankState | undefined {
    const { reserved } = match;
    // While no open rank beats the one that it already waits for, the rest cannot change what happens now.
    if (reserved && !reserved.hasRoom && this.states[reserved.position] === reserved) {
      const isFit = constraints.tierOf(reserved.rank, now) === 0;
      if (isFit && this.#costOf(reserved, match) < this.#rivalMsOf(match)) return reserved;
      if (this.#best([reserved, ...this.open], match, constraints, now) === reserved) return reserved;
    }
    return this.#best(this.states, match, constraints, now);
  }

  reserve(state: PrefillRankState, match: PrefixMatch): void {
    match.reserved = state;
    state.plannedMs +=
      workOf(match.prompt.size, sizeOfBlocks(match.matches.depthOn(state))) * state.msPerByte;
  }

  start(state: PrefillRankState, { prompt, matches, hotSize }: PrefixMatch, now: number, canSlice = false) {
    const matched = matches.depthOn(state);
    const cached = sizeOfBlocks(matched);
    const slice = canSlice ? state.sliceOf(prompt, cached) : undefined;
    if (!slice) state.slices.noteRequest(prompt.size - cached, cached - hotSize, now);
    const started = state.start(prefixOf(prompt, slice), matched, now);
    state.version = ++this.#versions;
    state.review(now, this.states.length, this.#backlog);
    state.isOpen = state.hasRoom;
    if (state.isOpen) this.#openings.push(state);
    else this.open = this.open.filter((other) => other !== state);
    return { ...started, slice };
  }

  /** Nothing for a rank that does not prefill. */
  adopt(rank: Rank, prompt: PromptPrefix, now: number): StartedPrefill | undefined {
    const state = this.followFleet().find((each) => each.rank === rank);
    if (!state) return undefined;
    state.version = ++this.#versions;
    return state.start(prompt, state.index.match(prompt.blocks), now);
  }

  /** The soonest that one of `ranks` would finish the prompt, after its share of the waiters. */
  forecast({ size, blocks }: PromptPrefix, ranks: readonly Rank[], waitingWork: number) {
    let best: { prefillMs: number; uncachedSize: number } | undefined;
    for (const { rank, index, waitMs, msPerByte } of this.states) {
      if (!ranks.includes(rank)) continue;
      const cached = sizeOfBlocks(index.match(blocks));
      const prefillMs = waitMs + (workOf(size, cached) + waitingWork / ranks.length) * msPerByte;
      if (!best || prefillMs < best.prefillMs) best = { prefillMs, uncachedSize: size - cached };
    }
    return best;
  }

  #rivalMsOf(match: PrefixMatch): number {
    const { rival } = match;
    let [ranks, from] = [
      this.#openings as readonly PrefillRankState[],
      rival.openings - this.#earlierOpenings,
    ];
    if (from < 0 || this.#plans - rival.plan >= this.states.length / ranksPerPlanSkipped) {
      [ranks, from] = [this.open, 0];
      rival.ms = Number.POSITIVE_INFINITY;
      rival.plan = this.#plans;
    }
    for (; from < ranks.length; from++) {
      const state = ranks[from] as PrefillRankState;
      if (state.isOpen) rival.ms = Math.min(rival.ms, this.#costOf(state, match));
    }
    rival.openings = this.#earlierOpenings + this.#openings.length;
    return rival.ms;
  }

  /** A plain engine's prefills share its steps with its answers, so each of those counts as one more prefill. */
  #waitOn({ waitMs, plannedMs, isPlain, rank, inFlight }: PrefillRankState): number {
    return waitMs + plannedMs + (isPlain ? (rank.claims.legs - inFlight.count) * this.#weights.perAnswer : 0);
  }

  #costOf(state: PrefillRankState, { prompt, matches, hotSize, home }: PrefixMatch): number {
    const { msPerByte, atHome, away } = this.#weights;
    const cached = sizeOfBlocks(matches.depthOn(state));
    const own = prompt.size - Math.max(cached, hotSize);
    const work = workOf(own, 0) + hotShare * Math.max(0, hotSize - cached);
    return (
      this.#waitOn(state) +
      work * msPerByte * state.relativePace +
      own * (state.rank === home ? atHome : away)
    );
  }

  #best(
    states: readonly PrefillRankState[],
    match: PrefixMatch,
    constraints: Constraints,
    now: number,
  ): PrefillRankState | undefined {
    let best: PrefillRankState | undefined;
    let bestTier = tiers.excluded;
    let bestMs = Number.POSITIVE_INFINITY;
    for (const state of states) {
      if (bestTier === 0 && this.#waitOn(state) > bestMs) continue;
      const ms = this.#costOf(state, match);
      const isSooner = ms < bestMs || (ms === bestMs && isLessUsed(state, best as PrefillRankState));
      if (!isSooner && bestTier === 0) continue;
      const tier = constraints.tierOf(state.rank, now);
      if (tier === tiers.excluded || tier > bestTier || (tier === bestTier && !isSooner)) continue;
      best = state;
      bestTier = tier;
      bestMs = ms;
    }
    return best;
  }

  /** A prefix is hot if it is half a rank's traffic, and a cache could easily hold all that are as popular. */
  #hotSize(size: number, share: number): number {
    if (share * this.states.length < 0.5) return 0;
    const cacheSize = this.states.reduce((sum, { index }) => sum + index.size, 0) / this.states.length;
    return size / share < cacheSize / 2 ? size : 0;
  }

  get #awayWeight(): number {
    const { isShared, continued } = this.#stats;
    const { alone, perContinuedShare, most } = awayWeight;
    return isShared ? Math.min(most, alone + perContinuedShare * continued.value) : alone;
  }

  /** The first block past the common prefix is the same in every turn of a conversation. */
  #homeOf(key: number | undefined): Rank | undefined {
    if (key === undefined) return undefined;
    let home: Rank | undefined;
    let heaviest = -1;
    for (const { rank, hash } of this.states) {
      const weight = weightOf(key, hash);
      if (weight <= heaviest || !rank.engine.usable) continue;
      home = rank;
      heaviest = weight;
    }
    return home;
  }

  /** A rank that has restarted gets a new state, since its cache is empty. */
  #rebuildStates(): void {
    const living = this.states.filter(
      ({ rank, restartEpoch }) => restartEpoch === rank.engine.health.restartEpoch,
    );
    const known = new Map(living.map((state) => [state.rank, state]));
    this.states = this.#view.engines
      .flatMap(({ role, ranks }) => (role === "decode" ? [] : ranks))
      .map((rank) => known.get(rank) ?? new PrefillRankState(rank, this.#stats));
    for (const [position, state] of this.states.entries()) {
      state.index.follow(state.rank.engine.health.cacheEmptiedAt);
      state.position = position;
      state.version = ++this.#versions;
    }
  }
}

function isLessUsed(a: PrefillRankState, b: PrefillRankState): boolean {
  return (a.inFlight.count - b.inFlight.count || a.rank.claims.turn - b.rank.claims.turn) < 0;
}

// Where each prefill would best run.

import { sizeOfBlocks } from "../api/prompt-blocks.ts";
import type { Engine, Rank } from "../fleet/engine.ts";
import { CommonPrefixes } from "./common-prefixes.ts";
import { workOf } from "./cost-model.ts";
import { type Demand, type EndPrefill, Lane } from "./lane.ts";
import { Matches } from "./matches.ts";
import type { Norms } from "./norms.ts";
import { weightOf } from "./rendezvous.ts";
import { excluded, type Job, tierOf, type Wishes } from "./wishes.ts";

// Computing a prefix again delays everyone behind it too, so it weighs more as the queue grows.
const recomputeWeight = { least: 1.5, perWaiterAndLane: 4, most: 12 };
// Copying a hot prefix to another lane pays for itself, so only this share of it counts as a cost.
const hotShare = 0.02;
// Alone, a proxy uses homes only to break ties. Among replicas they are all that keeps a conversation together.
const awayWeight = { alone: 0.1, perContinuedShare: 200, most: 16 };

/** What is known of one prompt's prefixes. */
export interface Fit {
  readonly prompt: Job["prompt"];
  /** Its work on the warmest lane, when it arrived. */
  readonly leastWork: number;
  /** The size of its leading part that is popular enough to be worth having on every lane. */
  readonly hotSize: number;
  /** The rank that every replica would choose for its conversation. */
  readonly home: Rank | undefined;
  readonly matches: Matches;
  /** The lane that it was last left waiting for. */
  reserved?: Lane;
}

export class Planner {
  lanes: readonly Lane[] = [];
  /** The usable lanes that have room. */
  open: readonly Lane[] = [];
  readonly #engines: readonly Engine[];
  readonly #norms: Norms;
  readonly #common = new CommonPrefixes();
  #versions = 0;
  #demand: Demand = { work: 0, pressure: 1 };

  constructor(engines: readonly Engine[], norms: Norms) {
    this.#engines = engines;
    this.#norms = norms;
  }

  followFleet(): void {
    if (!this.#lanesMatchFleet()) this.#rebuildLanes();
  }

  /** Starts a new plan, for this many waiters with this much work in all. */
  review(now: number, waiters: number, work: number): void {
    // A few waiters say less of what is coming than the recent past does.
    const past = 4 * this.lanes.length;
    this.#demand = {
      work: (work + past * this.#norms.meanWork.value) / (waiters + past),
      pressure: 1 + (2 * waiters) / this.lanes.length,
    };
    for (const lane of this.lanes) lane.review(now, this.lanes.length, this.#demand);
    this.open = this.lanes.filter(({ hasRoom, rank }) => hasRoom && rank.engine.usable);
  }

  fit(prompt: Job["prompt"]): Fit {
    const { size, blocks } = prompt;
    const matches = new Matches(blocks, this.lanes.length);
    const known = this.lanes.reduce((deepest, lane) => Math.max(deepest, matches.depthOn(lane)), 0);
    const common = this.#common.find(blocks, known);
    this.#common.note(blocks, known);
    this.#norms.continued.add(sizeOfBlocks(known) - sizeOfBlocks(common.depth), size);
    return {
      prompt,
      matches,
      leastWork: workOf(size, sizeOfBlocks(known)),
      hotSize: this.#hotSize(sizeOfBlocks(common.depth), common.share),
      home: this.#homeOf(blocks[common.depth]),
    };
  }

  /** The lane with the lowest sum of wait, work and cost to others. */
  choose(fit: Fit, wishes: Wishes, waiters: number, now: number): Lane | undefined {
    const { reserved } = fit;
    // While no open lane beats the one that it already waits for, the rest cannot change what happens now.
    if (reserved && !reserved.hasRoom && this.lanes[reserved.position] === reserved) {
      if (this.#best([reserved, ...this.open], fit, wishes, waiters, now) === reserved) return reserved;
    }
    return this.#best(this.lanes, fit, wishes, waiters, now);
  }

  reserve(lane: Lane, fit: Fit): void {
    fit.reserved = lane;
    lane.plannedMs += workOf(fit.prompt.size, sizeOfBlocks(fit.matches.depthOn(lane))) * lane.msPerByte;
  }

  start(lane: Lane, { prompt, matches }: Fit, now: number): EndPrefill {
    const end = lane.start(prompt, matches.depthOn(lane), now);
    lane.version = ++this.#versions;
    lane.review(now, this.lanes.length, this.#demand);
    if (!lane.hasRoom) this.open = this.open.filter((other) => other !== lane);
    return end;
  }

  #best(lanes: readonly Lane[], fit: Fit, wishes: Wishes, waiters: number, now: number): Lane | undefined {
    const { prompt, matches, hotSize, home } = fit;
    const msPerByte = this.#norms.msPerByte.value;
    const { least, perWaiterAndLane, most } = recomputeWeight;
    const atHome = msPerByte * Math.min(most, least + (perWaiterAndLane * waiters) / this.lanes.length);
    const away = atHome + msPerByte * this.#awayWeight;

    let best: Lane | undefined;
    let bestTier = excluded;
    let bestMs = Number.POSITIVE_INFINITY;
    for (const lane of lanes) {
      const waitMs = lane.waitMs + lane.plannedMs;
      if (waitMs > bestMs && bestTier === 0) continue;
      const cached = sizeOfBlocks(matches.depthOn(lane));
      const own = prompt.size - Math.max(cached, hotSize);
      const work = workOf(own, 0) + hotShare * Math.max(0, hotSize - cached);
      const ms = waitMs + work * msPerByte * lane.relativePace + own * (lane.rank === home ? atHome : away);
      const isSooner = ms < bestMs || (ms === bestMs && isLessUsed(lane, best as Lane));
      if (!isSooner && bestTier === 0) continue;
      const tier = tierOf(lane.rank, wishes, now);
      if (tier === excluded || tier > bestTier || (tier === bestTier && !isSooner)) continue;
      best = lane;
      bestTier = tier;
      bestMs = ms;
    }
    return best;
  }

  /** A prefix is hot if it is half a lane's traffic, and a cache could easily hold all that are as popular. */
  #hotSize(size: number, share: number): number {
    if (share * this.lanes.length < 0.5) return 0;
    const cacheSize = this.lanes.reduce((sum, { index }) => sum + index.size, 0) / this.lanes.length;
    return size / share < cacheSize / 2 ? size : 0;
  }

  get #awayWeight(): number {
    const { isShared, continued } = this.#norms;
    const { alone, perContinuedShare, most } = awayWeight;
    return isShared ? Math.min(most, alone + perContinuedShare * continued.value) : alone;
  }

  /** The first block past the common prefix is the same in every turn of a conversation. */
  #homeOf(key: number | undefined): Rank | undefined {
    if (key === undefined) return undefined;
    let home: Rank | undefined;
    let heaviest = -1;
    for (const { rank, identity } of this.lanes) {
      const weight = weightOf(key, identity);
      if (weight <= heaviest || !rank.engine.usable) continue;
      home = rank;
      heaviest = weight;
    }
    return home;
  }

  #lanesMatchFleet(): boolean {
    let at = 0;
    for (const { role, ranks, deaths } of this.#engines) {
      if (role !== "prefill") continue;
      for (const rank of ranks) {
        const lane = this.lanes[at++];
        if (lane?.rank !== rank || lane.deaths !== deaths) return false;
      }
    }
    return at === this.lanes.length;
  }

  /** A rank that has restarted gets a new lane, since its cache is empty. */
  #rebuildLanes(): void {
    const living = this.lanes.filter(({ rank, deaths }) => deaths === rank.engine.deaths);
    const known = new Map(living.map((lane) => [lane.rank, lane]));
    this.lanes = this.#engines
      .flatMap(({ role, ranks }) => (role === "prefill" ? ranks : []))
      .map((rank) => known.get(rank) ?? new Lane(rank, this.#norms));
    for (const [position, lane] of this.lanes.entries()) {
      lane.position = position;
      lane.version = ++this.#versions;
    }
  }
}

function isLessUsed(a: Lane, b: Lane): boolean {
  return (a.flights.count - b.flights.count || a.rank.lastTurn - b.rank.lastTurn) < 0;
}

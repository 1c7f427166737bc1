// One life of one prefill rank: its cache, its speed and the prefills in flight on it.

import { sizeOfBlocks } from "../api/prompt-blocks.ts";
import type { Gauges, Rank } from "../fleet/engine.ts";
import { Average } from "./average.ts";
import { CostModel, type Timing, workOf } from "./cost-model.ts";
import type { FleetStats } from "./fleet-stats.ts";
import { InFlightPrefills } from "./in-flight.ts";
import type { PromptPrefix, PromptUsage, Slice } from "./placer.ts";
import { PrefixIndex } from "./prefix-index.ts";
import { hashOf } from "./rendezvous.ts";
import { SlicePolicy } from "./slices.ts";
import { Window } from "./window.ts";

// Engines cache whole blocks and add a template, so a difference below this many tokens proves nothing.
const tokensThatCount = 256;
// The size of a batch, for prompts that are nothing but overhead.
const overheadsPerBatch = 100;
// An engine that has always had a queue never shows how little its overhead is. It is taken to be no more
// than the time for this many tokens, which still allows batches larger than any in common use.
const mostOverheadTokens = 512;
// While requests wait anyway, they are sent a little sooner, in case the network or the proxy is late.
const mostOverheadsOfMargin = 4;
const leadShare = 0.03;

/** What is waiting to be sent. */
export interface Backlog {
  /** That of a typical prefill. */
  readonly work: number;
  /** 1 with no queue. The longer the queue, the more throughput counts against prompt turns for the cheap. */
  readonly pressure: number;
}

export interface StartedPrefill {
  readonly work: number;
  readonly expectedMs: number;
  /** With its usage if the engine finished it, and otherwise with none. */
  end(usage: PromptUsage | undefined, now: number): void;
}

export class PrefillRankState {
  readonly rank: Rank;
  readonly hash: number;
  readonly isPlain: boolean;
  readonly restartEpoch: number;
  readonly index: PrefixIndex;
  readonly slices: SlicePolicy;
  readonly inFlight = new InFlightPrefills();

  // As of the latest `review`.
  msPerByte = 0;
  /** Its time for a byte over the fleet's, or 1 where the difference may be noise. */
  relativePace = 1;
  /** What a new prefill would wait here, other replicas' work included. */
  waitMs = 0;
  /** How long its next prefill can wait without the engine missing it. */
  roomInMs = 0;

  /** The work of the waiters that the current plan leaves waiting for this rank. */
  plannedMs = 0;
  /** Whether it is among the planner's open ranks. */
  isOpen = false;
  /** Its place among the planner's ranks. */
  position = 0;
  /** Changes with its index. No two ranks share one. */
  version = 0;

  readonly #stats: FleetStats;
  readonly #model = new CostModel();
  readonly #window = new Window();
  // Smoothed, or every replica would rush to the engine that the last reading happened to find idle.
  readonly #unclaimedLegs = new Average(8, 0);
  #gauges: Gauges | undefined;
  #backlogMs = 0;
  #overheadMs = 0;
  #leadMs = 0;
  #fixedWaitMs = 0;
  // These two are in the fleet's count of prefills.
  #calibrateAt = 0;
  #lastMeasuredAt = 0;
  #isWarm = false;
  #reportsCachedTokens = false;

  constructor(rank: Rank, stats: FleetStats) {
    this.rank = rank;
    this.hash = hashOf(rank);
    this.isPlain = rank.engine.role === "plain";
    this.restartEpoch = rank.engine.health.restartEpoch;
    this.#stats = stats;
    this.index = new PrefixIndex(stats.tables);
    this.slices = new SlicePolicy(stats);
  }

  get hasRoom(): boolean {
    return this.roomInMs === 0 && this.plannedMs === 0;
  }

  review(now: number, rankCount: number, backlog: Backlog): void {
    const isOutdated = this.#stats.prefills >= this.#calibrateAt || this.rank.gauges !== this.#gauges;
    if (isOutdated) this.#calibrate(rankCount);
    this.#backlogMs = this.inFlight.backlogMs(this.msPerByte, now);
    this.waitMs = this.#fixedWaitMs + (this.#model.runsInParallel ? 0 : this.#backlogMs);
    this.roomInMs = this.#model.queues ? Math.max(0, this.#backlogMs - this.#neededMs(backlog)) : 0;
    if (this.#stats.hasTenants && !this.#model.queues && this.#window.isFullWith(this.inFlight.count))
      this.roomInMs = Number.POSITIVE_INFINITY;
    this.plannedMs = 0;
  }

  /** How much of the prompt to compute before others get a turn, or nothing for all of it. */
  sliceOf(prompt: PromptPrefix, cached: number): Slice | undefined {
    // Only the counts of cached tokens can show that slices are joined.
    return this.#reportsCachedTokens ? this.slices.firstSliceOf(prompt, cached) : undefined;
  }

  start({ size, blocks }: PromptPrefix, matched: number, sentAt: number): StartedPrefill {
    const prefill = { work: workOf(size, sizeOfBlocks(matched)), sentAt, expectedWaitMs: this.#backlogMs };
    const wasAlone = this.inFlight.count === 0;
    const recalled = this.index.recall(blocks, matched);
    this.index.add(blocks, size, matched);
    this.inFlight.add(prefill);
    this.#calibrateAt = 0;

    const end: StartedPrefill["end"] = (usage, now) => {
      this.#calibrateAt = 0;
      this.#window.noteEnd(this.inFlight.count, this.#model.queues);
      if (!usage) return this.inFlight.remove(prefill, now);
      const stats = this.#stats;
      if (usage.promptTokens) stats.bytesPerToken.add(size, usage.promptTokens);
      const cached = this.#cachedSize(size, usage);
      const timing = this.inFlight.finish(
        prefill,
        cached === undefined ? prefill.work : workOf(size, cached),
        now,
      );
      const noticeable = tokensThatCount * stats.bytesPerToken.value;
      if (cached !== undefined && recalled.size > noticeable)
        this.index.correct(recalled.age, cached > recalled.size / 2);
      const hadStrangePrefix = blocks.length > 0 && (cached ?? 0) > 1.25 * recalled.size + 4 * noticeable;
      // Until replicas agree on homes, they meet each other's prefixes only by chance, so that counts more.
      stats.signsOfOthers.add(hadStrangePrefix ? 3 : Number(this.#hasOtherWork(size, timing, wasAlone)));
      stats.noteLatency(size, timing.latencyMs);
      this.#learn(timing);
    };
    return { work: prefill.work, expectedMs: prefill.expectedWaitMs + prefill.work * this.msPerByte, end };
  }

  /** The first prefill is left out, since it includes connecting and the engine's warm-up. */
  #learn(timing: Timing): void {
    if (this.#isWarm) {
      this.#model.learn(timing);
      this.#stats.learn(timing.work, timing.turnMs);
    }
    this.#isWarm = true;
    this.#lastMeasuredAt = this.#stats.prefills;
  }

  /** Works out what does not change with time alone. */
  #calibrate(rankCount: number): void {
    const { msPerByte: ofFleet, meanWork, longWork, bytesPerToken, prefills } = this.#stats;
    const { gauges } = this.rank;
    this.#calibrateAt = prefills + Math.min(rankCount, prefills) / 2 + 1;
    if (gauges !== this.#gauges) this.#unclaimedLegs.add(gauges?.unclaimedLegs ?? 0);
    this.#gauges = gauges;
    this.index.setCapacity(gauges?.cacheTokens, bytesPerToken.value);
    this.msPerByte = this.#model.msPerByte(ofFleet.value);
    // A rank that was passed over as slow gets a fresh try now and then.
    const isStale = prefills - this.#lastMeasuredAt > 8 * rankCount && this.inFlight.count === 0;
    this.relativePace =
      !isStale && this.#model.standsOut(ofFleet.value, meanWork.value) ? this.msPerByte / ofFleet.value : 1;
    // Side by side, a long prefill takes up one place, as a short one does.
    const places = this.#unclaimedLegs.value + (this.#model.runsInParallel ? this.inFlight.count : 0);
    this.#fixedWaitMs = places * meanWork.value * this.msPerByte;
    const mostOverheadMs = mostOverheadTokens * bytesPerToken.value * this.msPerByte;
    this.#overheadMs = Math.min(mostOverheadMs, this.#model.overheadMs(this.msPerByte));
    // Time for a long prompt to arrive and be tokenized, and for the estimate to be wrong. The prefill
    // before it must have started, though, or would share its first step and end later.
    this.#leadMs = Math.min(
      this.#overheadMs + leadShare * (longWork.value + this.inFlight.oldestWork) * this.msPerByte,
      (this.inFlight.newestWork * this.msPerByte) / 2,
    );
  }

  /**
   * How much work the engine must already have for the next prefill to stay in the proxy. It is the larger of
   * two needs: enough to cover the next one's trip, and enough to fill a batch where steps cost more than work.
   */
  #neededMs({ work, pressure }: Backlog): number {
    const overheadMs = this.#overheadMs;
    const costMs = work * this.msPerByte;
    const batchMs = Math.min(1, (pressure * overheadMs) / costMs) * overheadsPerBatch * overheadMs;
    const marginMs = Math.min(mostOverheadsOfMargin, pressure - 1) * overheadMs;
    return Math.max(this.#leadMs + marginMs, batchMs - costMs);
  }

  #hasOtherWork(size: number, { latencyMs }: Timing, wasAlone: boolean): boolean {
    const unclaimedLegs = this.rank.gauges?.unclaimedLegs;
    if (unclaimedLegs !== undefined) return unclaimedLegs > 0;
    return wasAlone && !this.#model.runsInParallel && latencyMs > 2 * this.#model.aloneMs(size);
  }

  #cachedSize(size: number, { promptTokens, cachedTokens }: PromptUsage): number | undefined {
    // Some engines leave the count out when it is zero.
    this.#reportsCachedTokens ||= cachedTokens !== undefined;
    if (!promptTokens || !this.#reportsCachedTokens) return undefined;
    return size * Math.min(1, (cachedTokens ?? 0) / promptTokens);
  }
}

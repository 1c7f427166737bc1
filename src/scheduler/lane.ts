import { sizeOfBlocks } from "../api/prompt-blocks.ts";
import type { Gauges, Rank } from "../fleet/engine.ts";
import { Average } from "./average.ts";
import { CostModel, type Timing, workOf } from "./cost-model.ts";
import { Flights } from "./flights.ts";
import type { Norms } from "./norms.ts";
import { PrefixIndex } from "./prefix-index.ts";
import { identityOf } from "./rendezvous.ts";
import type { Job } from "./wishes.ts";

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

/** What a prefill's reply says about its prompt. */
export interface Usage {
  readonly promptTokens: number | undefined;
  readonly cachedTokens: number | undefined;
}

/** What is waiting to be sent. */
export interface Demand {
  /** That of a typical prefill. */
  readonly work: number;
  /** 1 with no queue. The longer the queue, the more throughput counts against prompt turns for the cheap. */
  readonly pressure: number;
}

/** Ends a prefill: with its usage if the engine finished it, and otherwise with none. */
export type EndPrefill = (usage: Usage | undefined, now: number) => void;

/** One life of one prefill rank: its cache, its speed and the prefills in flight on it. */
export class Lane {
  readonly rank: Rank;
  readonly identity: number;
  readonly deaths: number;
  readonly index = new PrefixIndex();
  readonly flights = new Flights();

  // As of the latest `review`.
  msPerByte = 0;
  /** Its time for a byte over the fleet's, or 1 where the difference may be noise. */
  relativePace = 1;
  /** What a new prefill would wait here, other replicas' work included. */
  waitMs = 0;
  /** How long its next prefill can be held without the engine missing it. */
  roomInMs = 0;

  /** The work of the waiters that the current plan leaves waiting for this lane. */
  plannedMs = 0;
  /** Its place among the planner's lanes. */
  position = 0;
  /** Changes with its index. No two lanes share one. */
  version = 0;

  readonly #norms: Norms;
  readonly #model = new CostModel();
  // Smoothed, or every replica would rush to the engine that the last reading happened to find idle.
  readonly #foreignLegs = new Average(8, 0);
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

  constructor(rank: Rank, norms: Norms) {
    this.rank = rank;
    this.identity = identityOf(rank);
    this.deaths = rank.engine.deaths;
    this.#norms = norms;
  }

  get hasRoom(): boolean {
    return this.roomInMs === 0 && this.plannedMs === 0;
  }

  review(now: number, laneCount: number, demand: Demand): void {
    const isOutdated = this.#norms.prefills >= this.#calibrateAt || this.rank.gauges !== this.#gauges;
    if (isOutdated) this.#calibrate(laneCount);
    this.#backlogMs = this.flights.backlogMs(this.msPerByte, now);
    this.waitMs = this.#fixedWaitMs + (this.#model.runsInParallel ? 0 : this.#backlogMs);
    this.roomInMs = this.#model.queues ? Math.max(0, this.#backlogMs - this.#neededMs(demand)) : 0;
    this.plannedMs = 0;
  }

  start({ size, blocks }: Job["prompt"], matched: number, sentAt: number): EndPrefill {
    const flight = { work: workOf(size, sizeOfBlocks(matched)), sentAt, expectedWaitMs: this.#backlogMs };
    const wasAlone = this.flights.count === 0;
    const recalled = this.index.recall(blocks, matched);
    this.index.add(blocks, size, matched);
    this.flights.add(flight);
    this.#calibrateAt = 0;

    return (usage, now) => {
      this.#calibrateAt = 0;
      if (!usage) return this.flights.remove(flight, now);
      const norms = this.#norms;
      if (usage.promptTokens) norms.bytesPerToken.add(size, usage.promptTokens);
      const cached = this.#cachedSize(size, usage);
      const timing = this.flights.finish(
        flight,
        cached === undefined ? flight.work : workOf(size, cached),
        now,
      );
      const noticeable = tokensThatCount * norms.bytesPerToken.value;
      if (cached !== undefined && recalled.size > noticeable)
        this.index.correct(recalled.age, cached > recalled.size / 2);
      const hadStrangePrefix = blocks.length > 0 && (cached ?? 0) > 1.25 * recalled.size + 4 * noticeable;
      // Until replicas agree on homes, they meet each other's prefixes only by chance, so that counts more.
      norms.signsOfOthers.add(hadStrangePrefix ? 3 : Number(this.#hasOtherWork(size, timing, wasAlone)));
      this.#learn(timing);
    };
  }

  /** The first prefill is left out, since it includes connecting and the engine's warm-up. */
  #learn(timing: Timing): void {
    if (this.#isWarm) {
      this.#model.learn(timing);
      this.#norms.learn(timing.work, timing.turnMs);
    }
    this.#isWarm = true;
    this.#lastMeasuredAt = this.#norms.prefills;
  }

  /** Works out what does not change with time alone. */
  #calibrate(laneCount: number): void {
    const { msPerByte: ofFleet, meanWork, longWork, bytesPerToken, prefills } = this.#norms;
    const { gauges } = this.rank;
    this.#calibrateAt = prefills + Math.min(laneCount, prefills) / 2 + 1;
    if (gauges !== this.#gauges) this.#foreignLegs.add(gauges?.foreignLegs ?? 0);
    this.#gauges = gauges;
    this.index.fitTo(gauges?.cacheTokens, bytesPerToken.value);
    this.msPerByte = this.#model.msPerByte(ofFleet.value);
    // A lane that was passed over as slow gets a fresh try now and then.
    const isStale = prefills - this.#lastMeasuredAt > 8 * laneCount && this.flights.count === 0;
    this.relativePace =
      !isStale && this.#model.standsOut(ofFleet.value, meanWork.value) ? this.msPerByte / ofFleet.value : 1;
    // Side by side, a long prefill takes up one place, as a short one does.
    const places = this.#foreignLegs.value + (this.#model.runsInParallel ? this.flights.count : 0);
    this.#fixedWaitMs = places * meanWork.value * this.msPerByte;
    const mostOverheadMs = mostOverheadTokens * bytesPerToken.value * this.msPerByte;
    this.#overheadMs = Math.min(mostOverheadMs, this.#model.overheadMs(this.msPerByte));
    // Time for a long prompt to arrive and be tokenized, and for the estimate to be wrong. The prefill
    // before it must have started, though, or would share its first step and end later.
    this.#leadMs = Math.min(
      this.#overheadMs + leadShare * (longWork.value + this.flights.oldestWork) * this.msPerByte,
      (this.flights.newestWork * this.msPerByte) / 2,
    );
  }

  /** The backlog that keeps the engine from waiting for the proxy, and from running small batches. */
  #neededMs({ work, pressure }: Demand): number {
    const overheadMs = this.#overheadMs;
    const costMs = work * this.msPerByte;
    const batchMs = Math.min(1, (pressure * overheadMs) / costMs) * overheadsPerBatch * overheadMs;
    const marginMs = Math.min(mostOverheadsOfMargin, pressure - 1) * overheadMs;
    return Math.max(this.#leadMs + marginMs, batchMs - costMs);
  }

  #hasOtherWork(size: number, { latencyMs }: Timing, wasAlone: boolean): boolean {
    const foreignLegs = this.rank.gauges?.foreignLegs;
    if (foreignLegs !== undefined) return foreignLegs > 0;
    return wasAlone && !this.#model.runsInParallel && latencyMs > 2 * this.#model.aloneMs(size);
  }

  #cachedSize(size: number, { promptTokens, cachedTokens }: Usage): number | undefined {
    // Some engines leave the count out when it is zero.
    this.#reportsCachedTokens ||= cachedTokens !== undefined;
    if (!promptTokens || !this.#reportsCachedTokens) return undefined;
    return size * Math.min(1, (cachedTokens ?? 0) / promptTokens);
  }
}

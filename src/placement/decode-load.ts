// The KV that one decode rank has in use, by this proxy's count and by the engine's.

import { sizeOfBlocks } from "../api/prompt-blocks.ts";
import type { Clock } from "../clock.ts";
import type { Gauges, Rank } from "../fleet/engine.ts";
import { Average } from "./average.ts";
import type { FleetStats } from "./fleet-stats.ts";
import type { PromptPrefix } from "./placer.ts";
import { assumedCacheTokens, PrefixIndex } from "./prefix-index.ts";

export const isFull = ({ gauges }: Rank): boolean => (gauges?.kvUsage ?? 0) >= 0.95;

export class DecodeLoad {
  readonly rank: Rank;
  readonly #clock: Clock;
  readonly #stats: FleetStats;
  readonly #gapBetweenEnds = new Average(16, 0);
  #tokens = 0;
  #gauges: Gauges | undefined;
  /** What the latest gauges counted beyond our own tokens: other replicas', and answers that ran long. */
  #otherTokens = 0;
  #lastEndAt: number | undefined;
  #cache: { readonly index: PrefixIndex; readonly restartEpoch: number } | undefined;

  constructor(rank: Rank, clock: Clock, stats: FleetStats) {
    this.#clock = clock;
    this.#stats = stats;
    this.rank = rank;
  }

  /** The share of its KV that is in use or promised, given this many more tokens. */
  fullnessWith(tokens: number): number {
    this.#readGauges();
    return (this.#tokens + this.#otherTokens + tokens) / this.#capacity;
  }

  /** Whether a leg sent now, after `inbound` others, would wait over `limitMs` for room. */
  isJammed(inbound: number, limitMs: number): boolean {
    const { gauges } = this.rank;
    if (!gauges || !isFull(this.rank)) return false;
    const sinceEndMs = this.#clock.now() - (this.#lastEndAt ?? Number.NEGATIVE_INFINITY);
    // Other replicas' legs end unseen, so a short line is always worth joining.
    const gapMs = Math.min(limitMs / 2, Math.max(this.#gapBetweenEnds.value, sinceEndMs));
    return (gauges.waiting + inbound) * gapMs > limitMs;
  }

  add(tokens: number): void {
    this.#readGauges();
    this.#tokens += tokens;
  }

  noteEnd(): void {
    const now = this.#clock.now();
    if (this.#lastEndAt !== undefined) this.#gapBetweenEnds.add(now - this.#lastEndAt);
    this.#lastEndAt = now;
  }

  uncachedSize({ size, blocks }: PromptPrefix): number {
    return size - sizeOfBlocks(this.#index.match(blocks));
  }

  noteCached({ size, blocks }: PromptPrefix): void {
    const index = this.#index;
    index.setCapacity(this.rank.gauges?.cacheTokens, this.#stats.bytesPerToken.value);
    index.add(blocks, size, index.match(blocks));
  }

  get cachedSize(): number {
    return this.#cache ? this.#index.used : 0;
  }

  get #capacity(): number {
    return this.rank.gauges?.cacheTokens ?? assumedCacheTokens;
  }

  get #index(): PrefixIndex {
    const { restartEpoch, cacheEmptiedAt } = this.rank.engine.health;
    if (this.#cache?.restartEpoch !== restartEpoch)
      this.#cache = { index: new PrefixIndex(this.#stats.tables), restartEpoch };
    return this.#cache.index.follow(cacheEmptiedAt);
  }

  /** Runs before each change to our count, so new gauges are compared with the count of their time. */
  #readGauges(): void {
    const { gauges } = this.rank;
    if (gauges === this.#gauges) return;
    this.#gauges = gauges;
    this.#otherTokens = Math.max(0, (gauges?.kvUsage ?? 0) * this.#capacity - this.#tokens);
  }
}

import { sizeOfBlocks } from "../api/prompt-blocks.ts";
import type { Gauges, Rank } from "../fleet/engine.ts";
import { Average } from "./average.ts";
import { assumedCacheTokens, PrefixIndex } from "./prefix-index.ts";
import type { Job } from "./wishes.ts";

export const isFull = ({ gauges }: Rank): boolean => (gauges?.kvUsage ?? 0) >= 0.95;

/** The KV that one decode rank holds, by this proxy's count and by the engine's. */
export class DecodeLoad {
  readonly #rank: Rank;
  readonly #gapBetweenEnds = new Average(16, 0);
  #tokens = 0;
  #gauges: Gauges | undefined;
  /** What the latest gauges counted beyond our own tokens: other replicas', and answers that ran long. */
  #otherTokens = 0;
  #lastEndAt: number | undefined;
  #cache: { readonly index: PrefixIndex; readonly deaths: number } | undefined;

  constructor(rank: Rank) {
    this.#rank = rank;
  }

  /** The share of its KV that is in use or promised, given this many more tokens. */
  fullnessWith(tokens: number): number {
    this.#readGauges();
    return (this.#tokens + this.#otherTokens + tokens) / this.#capacity;
  }

  /** Whether a leg sent now, after `inbound` others, would wait over `limitMs` for room. */
  isJammed(inbound: number, limitMs: number, now: number): boolean {
    const { gauges } = this.#rank;
    if (!gauges || !isFull(this.#rank)) return false;
    const sinceEndMs = now - (this.#lastEndAt ?? Number.NEGATIVE_INFINITY);
    // Other replicas' legs end unseen, so a short line is always worth joining.
    const gapMs = Math.min(limitMs / 2, Math.max(this.#gapBetweenEnds.value, sinceEndMs));
    return (gauges.waiting + inbound) * gapMs > limitMs;
  }

  add(tokens: number): void {
    this.#readGauges();
    this.#tokens += tokens;
  }

  remove(tokens: number, now: number): void {
    this.add(-tokens);
    if (this.#lastEndAt !== undefined) this.#gapBetweenEnds.add(now - this.#lastEndAt);
    this.#lastEndAt = now;
  }

  uncachedSize({ size, blocks }: Job["prompt"]): number {
    return size - sizeOfBlocks(this.#index.match(blocks));
  }

  noteCached({ size, blocks }: Job["prompt"], bytesPerToken: number): void {
    const index = this.#index;
    index.fitTo(this.#rank.gauges?.cacheTokens, bytesPerToken);
    index.add(blocks, size, index.match(blocks));
  }

  get #capacity(): number {
    return this.#rank.gauges?.cacheTokens ?? assumedCacheTokens;
  }

  get #index(): PrefixIndex {
    const { deaths } = this.#rank.engine;
    if (this.#cache?.deaths !== deaths) this.#cache = { index: new PrefixIndex(), deaths };
    return this.#cache.index;
  }

  /** Runs before each change to our count, so new gauges are compared with the count of their time. */
  #readGauges(): void {
    const { gauges } = this.#rank;
    if (gauges === this.#gauges) return;
    this.#gauges = gauges;
    this.#otherTokens = Math.max(0, (gauges?.kvUsage ?? 0) * this.#capacity - this.#tokens);
  }
}

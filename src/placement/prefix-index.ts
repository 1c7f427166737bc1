// The prefixes that one rank is believed to have cached. A block's age is the size of what the rank has
// cached since its last use, so under LRU eviction it is gone once its age passes the cache's size.

import { sizeOfBlocks } from "../api/prompt-blocks.ts";

// An index is 256 KiB: buckets of four entries, each a block's hash and its stamp.
const buckets = 8192;
const bucketLength = 8;
// One hash is looked up in every index in turn, so indexes interleave their buckets in shared memory.
const indexesPerTable = 16;
// On the large side, since to forget a prefix that is cached costs more than the opposite.
export const assumedCacheTokens = 4_000_000;
const never = Number.POSITIVE_INFINITY;
// A miss may have other causes than eviction, so each one takes only a part off the estimate.
const shrinkOnMiss = { near: 0.9, far: 0.6 };

/** Hands out the places in the shared memory. */
export class IndexTables {
  #table = new Int32Array();
  #slot = indexesPerTable;

  take() {
    if (this.#slot === indexesPerTable)
      [this.#table, this.#slot] = [new Int32Array(buckets * indexesPerTable * bucketLength), 0];
    return { table: this.#table, slot: this.#slot++ };
  }
}

export class PrefixIndex {
  #limit = never;
  #learnedSize = never;
  #written = 0;
  #emptiedAt = Number.NEGATIVE_INFINITY;
  readonly #table: Int32Array;
  readonly #slot: number;

  constructor(tables: IndexTables) {
    const { table, slot } = tables.take();
    this.#table = table;
    this.#slot = slot;
  }

  /** `cacheTokens` is the cache's size, where the engine reports it. */
  setCapacity(cacheTokens: number | undefined, bytesPerToken: number): void {
    this.#limit = (cacheTokens ?? assumedCacheTokens) * bytesPerToken;
  }

  /** How many of the leading blocks are cached. A right `guess` saves the search. */
  match(blocks: readonly number[], guess = 0): number {
    return this.#search(blocks, guess, this.size);
  }

  /** The longest prefix that is remembered, cached or not, for `correct` to judge. */
  recall(blocks: readonly number[], matched: number) {
    const depth = this.#search(blocks, matched, never);
    return { size: sizeOfBlocks(depth), age: depth > 0 ? this.#ageOf(blocks[depth - 1] as number) : 0 };
  }

  /** Learns the cache's size from whether the engine still had a prefix of this age. */
  correct(age: number, wasCached: boolean): void {
    if (wasCached) this.#learnedSize = Math.max(this.#learnedSize, age + 1);
    else if (age < this.size)
      this.#learnedSize = Math.max(
        age,
        this.size * (age < this.size / 4 ? shrinkOnMiss.far : shrinkOnMiss.near),
      );
  }

  add(blocks: readonly number[], size: number, matched: number): void {
    // Using a cached prefix again ages only what was newer than it.
    const age = matched > 0 ? this.#ageOf(blocks[matched - 1] as number) : 0;
    this.#written += Math.round(size - sizeOfBlocks(matched) * Math.max(0, 1 - age / this.size));
    for (const hash of blocks) this.#stamp(hash);
  }

  /** Empties it if the engine's cache has been emptied since it was last told. What it has learnt of the size stays. */
  follow(cacheEmptiedAt: number): this {
    if (cacheEmptiedAt === this.#emptiedAt) return this;
    this.#emptiedAt = cacheEmptiedAt;
    for (let bucket = 0; bucket < buckets && this.#written > 0; bucket++)
      this.#table.fill(0, this.#bucketOf(bucket), this.#bucketOf(bucket) + bucketLength);
    this.#written = 0;
    return this;
  }

  /** The size of what it takes to be cached. */
  get used(): number {
    return Math.min(this.#written, this.size);
  }

  get size(): number {
    return Math.min(this.#limit, this.#learnedSize);
  }

  #search(blocks: readonly number[], guess: number, maxAge: number): number {
    let low = 0;
    let high = blocks.length;
    for (let tries = 0; low < high; tries++) {
      const depth = tries < 2 ? Math.min(high, Math.max(low + 1, guess)) : (low + high + 1) >> 1;
      if (this.#ageOf(blocks[depth - 1] as number) < maxAge) low = depth;
      else high = depth - 1;
    }
    return low;
  }

  #ageOf(hash: number): number {
    const table = this.#table;
    const first = this.#bucketOf(hash);
    for (let at = first; at < first + bucketLength; at += 2) {
      if (table[at] === hash) return (this.#written - (table[at + 1] as number)) >>> 0;
    }
    return never;
  }

  /** Takes the block's own entry, an empty one, or else the bucket's oldest. */
  #stamp(hash: number): void {
    const table = this.#table;
    const now = this.#written | 0;
    const first = this.#bucketOf(hash);
    let chosen = first;
    for (let at = first; at < first + bucketLength; at += 2) {
      if (table[at] === hash || table[at] === 0) {
        chosen = at;
        break;
      }
      if ((((table[at + 1] as number) - (table[chosen + 1] as number)) | 0) < 0) chosen = at;
    }
    table[chosen] = hash;
    table[chosen + 1] = now;
  }

  #bucketOf(hash: number): number {
    return ((hash & (buckets - 1)) * indexesPerTable + this.#slot) * bucketLength;
  }
}

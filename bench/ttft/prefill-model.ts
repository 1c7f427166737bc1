// The timing of a prefill engine: steps of chunked, batched prefill over an LRU prefix cache.

import { BlockCache, type PromptBlocks } from "./block-cache.ts";

export const standardEngine = {
  tokensPerSecond: 10_000,
  /** What a step costs however few tokens it has, which is why batching pays. */
  stepMs: 15,
  batchTokens: 8192,
  batchRequests: 256,
  /** The most that one prompt gets of a step, as vLLM's --long-prefill-token-threshold sets. */
  chunkTokens: Number.POSITIVE_INFINITY,
  cacheTokens: 1_000_000,
};

export type EngineShape = typeof standardEngine;

export interface Timeline {
  now(): number;
  at(time: number, act: () => void): void;
}

interface Sequence extends PromptBlocks {
  readonly arrivedAt: number;
  readonly onDone: (cachedTokens: number) => void;
  cached?: number;
  left?: number;
}

export class PrefillModel {
  readonly shape: EngineShape;
  readonly #timeline: Timeline;
  readonly #cache: BlockCache;
  #sequences: Sequence[] = [];
  running = 0;

  constructor(shape: EngineShape, timeline: Timeline) {
    this.shape = shape;
    this.#timeline = timeline;
    this.#cache = new BlockCache(shape.cacheTokens);
  }

  get waiting(): number {
    return this.#sequences.length - this.running;
  }

  submit({ tokens, blocks }: PromptBlocks, onDone: Sequence["onDone"]): void {
    const arrivedAt = this.#timeline.now();
    this.#sequences.push({ tokens, blocks, onDone, arrivedAt });
    if (this.running === 0) this.#step(arrivedAt);
  }

  /** Starts from the time when it was due, so that a late timer costs the engine no capacity. */
  #step(startAt: number): void {
    const { batchTokens, batchRequests, chunkTokens, stepMs, tokensPerSecond } = this.shape;
    let tokens = 0;
    for (const sequence of this.#sequences) {
      if (tokens === batchTokens || this.running === batchRequests || sequence.arrivedAt > startAt) break;
      sequence.cached ??= this.#cache.cachedTokens(sequence);
      sequence.left ??= sequence.tokens - sequence.cached;
      const chunk = Math.min(sequence.left, chunkTokens, batchTokens - tokens);
      sequence.left -= chunk;
      tokens += chunk;
      this.running++;
      if (sequence.left === 0) this.#cache.store(sequence);
    }
    const endAt = startAt + stepMs + (1000 * tokens) / tokensPerSecond;
    this.#timeline.at(endAt, () => this.#endStep(endAt));
  }

  #endStep(endAt: number): void {
    const done = this.#sequences.filter(({ left }) => left === 0);
    this.#sequences = this.#sequences.filter(({ left }) => left !== 0);
    this.running = 0;
    if (this.#sequences.length > 0) this.#step(Math.max(endAt, this.#sequences[0].arrivedAt));
    for (const { onDone, cached } of done) onDone(cached);
  }
}

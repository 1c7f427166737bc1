// The timing of a prefill engine: steps of chunked, batched prefill over an LRU prefix cache.

export const blockTokens = 512;

export interface PromptBlocks {
  readonly tokens: number;
  /** One id for each block. Equal ids mean an equal prefix through that block. */
  readonly blocks: readonly number[];
}

export const standardEngine = {
  tokensPerSecond: 10_000,
  /** What a step costs however few tokens it has, which is why batching pays. */
  stepMs: 15,
  batchTokens: 8192,
  batchRequests: 256,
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
  readonly #sequences: Sequence[] = [];
  readonly #cache = new Set<number>();
  running = 0;

  constructor(shape: EngineShape, timeline: Timeline) {
    this.shape = shape;
    this.#timeline = timeline;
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
    const { batchTokens, batchRequests, stepMs, tokensPerSecond } = this.shape;
    let tokens = 0;
    for (const sequence of this.#sequences) {
      if (tokens === batchTokens || this.running === batchRequests || sequence.arrivedAt > startAt) break;
      sequence.cached ??= this.#cachedTokens(sequence);
      sequence.left ??= sequence.tokens - sequence.cached;
      const chunk = Math.min(sequence.left, batchTokens - tokens);
      sequence.left -= chunk;
      tokens += chunk;
      this.running++;
      if (sequence.left === 0) this.#store(sequence);
    }
    const endAt = startAt + stepMs + (1000 * tokens) / tokensPerSecond;
    this.#timeline.at(endAt, () => this.#endStep(endAt));
  }

  #endStep(endAt: number): void {
    const done = this.#sequences.splice(
      0,
      this.running - (this.#sequences[this.running - 1].left > 0 ? 1 : 0),
    );
    this.running = 0;
    if (this.#sequences.length > 0) this.#step(Math.max(endAt, this.#sequences[0].arrivedAt));
    for (const { onDone, cached } of done) onDone(cached);
  }

  /** The last token is always computed, for its logits. */
  #cachedTokens({ tokens, blocks }: PromptBlocks): number {
    const firstMissing = blocks.findIndex((block) => !this.#cache.has(block));
    return Math.min(tokens - 1, blockTokens * (firstMissing < 0 ? blocks.length : firstMissing));
  }

  /** Whole blocks only, and the last first, so that a prompt is evicted from its end as in vLLM. */
  #store({ tokens, blocks }: PromptBlocks): void {
    for (const block of blocks.slice(0, Math.floor(tokens / blockTokens)).reverse()) {
      this.#cache.delete(block);
      this.#cache.add(block);
    }
    for (const oldest of this.#cache) {
      if (this.#cache.size * blockTokens <= this.shape.cacheTokens) break;
      this.#cache.delete(oldest);
    }
  }
}

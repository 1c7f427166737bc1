// An engine's LRU prefix cache.

export const blockTokens = 512;

export interface PromptBlocks {
  readonly tokens: number;
  /** One id for each block. Equal ids mean an equal prefix through that block. */
  readonly blocks: readonly number[];
}

export class BlockCache {
  readonly #blocks = new Set<number>();
  readonly #capacityTokens: number;

  constructor(capacityTokens: number) {
    this.#capacityTokens = capacityTokens;
  }

  /** The last token is always computed, for its logits. */
  cachedTokens({ tokens, blocks }: PromptBlocks): number {
    const firstMissing = blocks.findIndex((block) => !this.#blocks.has(block));
    return Math.min(tokens - 1, blockTokens * (firstMissing < 0 ? blocks.length : firstMissing));
  }

  /** Whole blocks only, and the last first, so that a prompt is evicted from its end as in vLLM. */
  store({ tokens, blocks }: PromptBlocks): void {
    for (const block of blocks.slice(0, Math.floor(tokens / blockTokens)).reverse()) {
      this.#blocks.delete(block);
      this.#blocks.add(block);
    }
    for (const oldest of this.#blocks) {
      if (this.#blocks.size * blockTokens <= this.#capacityTokens) break;
      this.#blocks.delete(oldest);
    }
  }
}

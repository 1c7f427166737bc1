// Tells a prefix that many conversations share, such as a system prompt, from one conversation's own.

const promptsBetweenHalvings = 1024;
const forksOfCommonPrefix = 4;

export class CommonPrefixes {
  /** By a block's hash, the recent prompts that were known up to that block and new after it. */
  readonly #forks = new Map<number, number>();
  #prompts = 0;

  note(blocks: readonly number[], known: number): void {
    const fork = known < blocks.length ? blocks[known - 1] : undefined;
    if (fork !== undefined) this.#forks.set(fork, (this.#forks.get(fork) ?? 0) + 1);
    if (++this.#prompts < 2 * promptsBetweenHalvings) return;
    this.#prompts = promptsBetweenHalvings;
    for (const [hash, forks] of this.#forks) {
      if (forks < 2) this.#forks.delete(hash);
      else this.#forks.set(hash, forks >> 1);
    }
  }

  /** How many of the `known` leading blocks are common, and the share of prompts that branch off there. */
  find(blocks: readonly number[], known: number): { depth: number; share: number } {
    for (let depth = known; depth > 0; depth--) {
      const forks = this.#forks.get(blocks[depth - 1] as number) ?? 0;
      if (forks >= forksOfCommonPrefix) return { depth, share: forks / this.#prompts };
    }
    return { depth: 0, share: 0 };
  }
}

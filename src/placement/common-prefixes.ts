// Tells a prefix that many conversations share, such as a system prompt, from one conversation's own.

const promptsBetweenHalvings = 1024;
// One conversation's short turns also end within a block, so it takes more of those to prove anything.
const toBeCommon = { forks: 4, prompts: 16 };

/** The recent prompts that were known up to one block and no further. */
interface Tally {
  prompts: number;
  /** Those of them that went on for another whole block. */
  forks: number;
}

export class CommonPrefixes {
  readonly #tallies = new Map<number, Tally>();
  #prompts = 0;

  note(blocks: readonly number[], known: number): void {
    const hash = blocks[known - 1];
    if (hash !== undefined) {
      const tally = this.#tallies.get(hash) ?? { prompts: 0, forks: 0 };
      tally.prompts++;
      if (known < blocks.length) tally.forks++;
      this.#tallies.set(hash, tally);
    }
    if (++this.#prompts === 2 * promptsBetweenHalvings) this.#halve();
  }

  /** How many of the `known` leading blocks are common, and the share of prompts that branch off there. */
  find(blocks: readonly number[], known: number): { depth: number; share: number } {
    for (let depth = known; depth > 0; depth--) {
      const tally = this.#tallies.get(blocks[depth - 1] as number);
      if (tally && (tally.forks >= toBeCommon.forks || tally.prompts >= toBeCommon.prompts))
        return { depth, share: tally.prompts / this.#prompts };
    }
    return { depth: 0, share: 0 };
  }

  #halve(): void {
    this.#prompts = promptsBetweenHalvings;
    for (const [hash, tally] of this.#tallies) {
      tally.prompts >>= 1;
      tally.forks >>= 1;
      if (tally.prompts === 0) this.#tallies.delete(hash);
    }
  }
}

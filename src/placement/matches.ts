// How many of one prompt's blocks each rank has cached. A rank is asked again only after it has changed.

import type { PrefillRankState } from "./prefill-rank.ts";

export class Matches {
  readonly #blocks: readonly number[];
  readonly #depths: number[];
  readonly #versions: number[];
  /** Most ranks have the same common prefix, and no more. */
  #likelyDepth = 0;

  constructor(blocks: readonly number[], rankCount: number) {
    this.#blocks = blocks;
    this.#depths = new Array(rankCount).fill(0);
    this.#versions = new Array(rankCount).fill(0);
  }

  depthOn({ position, version, index }: PrefillRankState): number {
    if (this.#versions[position] !== version) {
      this.#versions[position] = version;
      this.#likelyDepth = index.match(this.#blocks, this.#depths[position] || this.#likelyDepth);
      this.#depths[position] = this.#likelyDepth;
    }
    return this.#depths[position] as number;
  }
}

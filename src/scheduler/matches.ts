import type { Lane } from "./lane.ts";

/** How many of one prompt's blocks each lane has cached. A lane is asked again only after it has changed. */
export class Matches {
  readonly #blocks: readonly number[];
  readonly #depths: number[];
  readonly #versions: number[];
  /** Most lanes have the same common prefix, and no more. */
  #likelyDepth = 0;

  constructor(blocks: readonly number[], laneCount: number) {
    this.#blocks = blocks;
    this.#depths = new Array(laneCount).fill(0);
    this.#versions = new Array(laneCount).fill(0);
  }

  depthOn({ position, version, index }: Lane): number {
    if (this.#versions[position] !== version) {
      this.#versions[position] = version;
      this.#likelyDepth = index.match(this.#blocks, this.#depths[position] || this.#likelyDepth);
      this.#depths[position] = this.#likelyDepth;
    }
    return this.#depths[position] as number;
  }
}

import type { Rank } from "../fleet/engine.ts";
import type { Clock } from "./clock.ts";
import type { DecodeLoad } from "./decode-load.ts";

/** One request's tokens on a decode rank, from the promise of a leg to that leg's end. */
export class Stay {
  rank: Rank;
  readonly #tokens: number;
  readonly #loadOf: (rank: Rank) => DecodeLoad;
  readonly #clock: Clock;

  constructor(rank: Rank, tokens: number, loadOf: (rank: Rank) => DecodeLoad, clock: Clock) {
    this.rank = rank;
    this.#tokens = tokens;
    this.#loadOf = loadOf;
    this.#clock = clock;
    loadOf(rank).add(tokens);
  }

  isBetterOffOn(other: Rank): boolean {
    return this.#loadOf(other).fullnessWith(this.#tokens) < this.#loadOf(this.rank).fullnessWith(0);
  }

  moveTo(rank: Rank): void {
    this.#loadOf(this.rank).add(-this.#tokens);
    this.#loadOf(rank).add(this.#tokens);
    this.rank = rank;
  }

  end(): void {
    this.#loadOf(this.rank).remove(this.#tokens, this.#clock.now());
  }
}

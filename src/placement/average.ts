// Moving averages.

/** A mean in which each sample counts for less as later ones come: about `memory` of them count. */
export class Average {
  value: number;
  readonly #memory: number;
  #samples: number;

  /** `initial` counts as `initialSamples` samples. */
  constructor(memory: number, initial: number, initialSamples = 0) {
    this.#memory = memory;
    this.value = initial;
    this.#samples = initialSamples;
  }

  add(sample: number): void {
    this.#samples = Math.min(this.#samples + 1, this.#memory);
    this.value += (sample - this.value) / this.#samples;
  }
}

/** The ratio of two recent sums, so that a large sample counts for more than a small one. */
export class Ratio {
  value: number;
  readonly #above: Average;
  readonly #below: Average;

  constructor(memory: number, initial: number) {
    this.#above = new Average(memory, 0);
    this.#below = new Average(memory, 0);
    this.value = initial;
  }

  add(above: number, below: number): void {
    this.#above.add(above);
    this.#below.add(below);
    if (this.#below.value > 0) this.value = this.#above.value / this.#below.value;
  }
}

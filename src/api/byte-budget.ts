// Large bodies leave this share of a budget alone, so that a flood of them cannot shut out ordinary requests.
const reservedShare = 1 / 8;
const largeBody = 1024 * 1024;

/** A bound on the bytes that all requests hold together. */
export class ByteBudget {
  readonly #limit: number;
  #held = 0;

  constructor(limit: number) {
    this.#limit = limit;
  }

  /** The smallest budget that has room for one body of this size. */
  static toFit(size: number): number {
    return Math.ceil(size / (1 - reservedShare));
  }

  get held(): number {
    return this.#held;
  }

  hasRoom(extra: number, bodySize: number): boolean {
    return this.#held + extra <= this.#limit * (bodySize > largeBody ? 1 - reservedShare : 1);
  }

  add(bytes: number): void {
    this.#held += bytes;
  }
}

const empty: Buffer = Buffer.alloc(0);

/** Gathers chunks into one buffer that counts against a budget until its last holder lets go. */
export class HeldBytes {
  readonly #budget: ByteBudget;
  readonly #limit: number;
  readonly #declared: number | undefined;
  readonly #dispose: ((buffer: Buffer) => void) | undefined;
  #buffer = empty;
  #length = 0;
  #holders = 1;

  /** `dispose` is given each chunk and buffer once it is no longer needed. */
  constructor(
    budget: ByteBudget,
    limit: number,
    declaredLength?: number,
    dispose?: (buffer: Buffer) => void,
  ) {
    this.#dispose = dispose;
    this.#budget = budget;
    this.#limit = limit;
    this.#declared = declaredLength;
  }

  get bytes(): Buffer {
    return this.#length === this.#buffer.length ? this.#buffer : this.#buffer.subarray(0, this.#length);
  }

  append(chunk: Buffer): "held" | "too large" | "no room" {
    const needed = this.#length + chunk.length;
    if (Math.max(needed, this.#declared ?? 0) > this.#limit) return "too large";
    if (needed > this.#buffer.length) {
      const isWhole = this.#length === 0 && needed === (this.#declared ?? needed);
      const capacity = isWhole ? needed : this.#capacityFor(needed);
      const extra = capacity - this.#buffer.length;
      if (!this.#budget.hasRoom(extra, capacity)) return "no room";
      this.#budget.add(extra);
      const grown = isWhole ? chunk : Buffer.allocUnsafe(capacity);
      this.#buffer.copy(grown, 0, 0, this.#length);
      this.#dispose?.(this.#buffer);
      this.#buffer = grown;
    }
    if (this.#buffer !== chunk) {
      this.#buffer.set(chunk, this.#length);
      this.#dispose?.(chunk);
    }
    this.#length = needed;
    return "held";
  }

  retain(): void {
    this.#holders++;
  }

  release(): void {
    if (--this.#holders > 0) return;
    this.#budget.add(-this.#buffer.length);
    this.#dispose?.(this.#buffer);
    this.#buffer = empty;
    this.#length = 0;
  }

  /** Grows with what has arrived, so that merely declaring a large body reserves nothing. */
  #capacityFor(needed: number): number {
    if (this.#declared === undefined) return Math.min(2 * needed, this.#limit);
    let capacity = Math.max(this.#declared, needed);
    while (capacity >= 8 * needed) capacity = Math.ceil(capacity / 8);
    return capacity;
  }
}

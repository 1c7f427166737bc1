// Gathers chunks into one buffer that counts against a budget until it is released.

import { type ByteBudget, type RoomRequest, smallBytes, type Tier, tierOfSize } from "./byte-budget.ts";

const empty: Buffer = Buffer.alloc(0);

export class BufferedBytes {
  readonly #budget: ByteBudget;
  readonly #limit: number;
  readonly #declared: number | undefined;
  readonly #dispose: ((buffer: Buffer) => void) | undefined;
  #buffer = empty;
  #length = 0;
  #isReleased = false;
  #tier: Tier = "unbounded";
  #charged = 0;
  /** Set while a chunk waits for room. */
  #waiting: (RoomRequest & { onRoom?: () => void }) | undefined;
  /** When it first waited. It keeps that place, so that it is finished before later ones are begun. */
  #turn: number | undefined;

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
    this.#checkAlive();
    this.#stopWaiting();
    return this.#length === this.#buffer.length ? this.#buffer : this.#buffer.subarray(0, this.#length);
  }

  get isWaiting(): boolean {
    return this.#waiting !== undefined;
  }

  /** Whether other requests need its memory. */
  get isWanted(): boolean {
    return this.#budget.wants(this.#tier);
  }

  /** After `full` the chunk is kept, and the source must pause until `onRoom`. */
  append(chunk: Buffer): "kept" | "full" | "too large" {
    this.#checkAlive();
    this.#stopWaiting();
    const needed = this.#length + chunk.length;
    if (Math.max(needed, this.#declared ?? 0) > this.#limit) return "too large";
    const capacity = this.#capacityFor(needed);
    const extra = capacity - this.#buffer.length;
    const tier = tierOfSize(this.#declared ?? capacity);
    const isWhole = needed === this.#declared;
    if (extra === 0 || capacity <= smallBytes || isWhole || this.#budget.hasRoom(tier, extra)) {
      this.#store(chunk, capacity);
      return "kept";
    }
    // A waiting buffer is outside the limit, or half-read bodies could fill it and wait on each other.
    this.#charge("unbounded", this.#buffer.length + chunk.length + smallBytes);
    this.#turn ??= performance.now();
    const bytes = Math.max(capacity, this.#declared ?? 0);
    const grant = () => {
      const onRoom = this.#waiting?.onRoom;
      this.#waiting = undefined;
      this.#store(chunk, bytes);
      onRoom?.();
    };
    this.#waiting = { tier, bytes, turn: this.#turn, grant };
    this.#budget.enqueue(this.#waiting);
    return "full";
  }

  onRoom(listener: () => void): void {
    if (this.#waiting) this.#waiting.onRoom = listener;
  }

  release(): void {
    this.#checkAlive();
    this.#isReleased = true;
    if (this.#waiting) this.#budget.withdraw(this.#waiting);
    this.#waiting = undefined;
    this.#charge("unbounded", 0);
    this.#dispose?.(this.#buffer);
    this.#buffer = empty;
    this.#length = 0;
  }

  /** Freed memory reads as empty, so without this a mistake would send an engine or a caller nothing. */
  #checkAlive(): void {
    if (this.#isReleased) throw new Error("A buffer was used after its release.");
  }

  /** A source may end while it is paused, and its last chunk is then needed at once. */
  #stopWaiting(): void {
    if (!this.#waiting) return;
    this.#budget.withdraw(this.#waiting);
    this.#waiting.grant();
  }

  #store(chunk: Buffer, capacity: number): void {
    const needed = this.#length + chunk.length;
    if (capacity > this.#buffer.length) {
      const grown = capacity === chunk.length ? chunk : Buffer.allocUnsafe(capacity);
      this.#buffer.copy(grown, 0, 0, this.#length);
      this.#dispose?.(this.#buffer);
      this.#buffer = grown;
      this.#charge(capacity > smallBytes ? tierOfSize(this.#declared ?? capacity) : "unbounded", capacity);
    }
    if (this.#buffer !== chunk) {
      this.#buffer.set(chunk, this.#length);
      this.#dispose?.(chunk);
    }
    this.#length = needed;
  }

  #charge(tier: Tier, bytes: number): void {
    this.#budget.add(this.#tier, -this.#charged);
    this.#budget.add(tier, bytes);
    this.#tier = tier;
    this.#charged = bytes;
  }

  /** Grows with what has arrived, so that merely declaring a large body reserves nothing. */
  #capacityFor(needed: number): number {
    if (needed <= this.#buffer.length) return this.#buffer.length;
    if (this.#declared === undefined) return this.#length === 0 ? needed : Math.min(2 * needed, this.#limit);
    let capacity = Math.max(this.#declared, needed);
    while (capacity >= 8 * needed) capacity = Math.ceil(capacity / 8);
    return capacity;
  }
}

// Bounds the memory that bodies or replies take together. Past the limit they wait for room, unread.

/** One read from a socket. What is this small is in memory already, so making it wait would save nothing. */
export const smallBytes = 64 * 1024;
const largeBytes = 1024 * 1024;
// Large bodies leave this share of the limit alone, so that a flood of them cannot shut out ordinary requests.
const reservedShare = 1 / 8;
// Small bodies and the first reads of waiting ones are outside the limit, and may bring the total to this many times it.
const ceilingInLimits = 4;

/** `unbounded` bytes count towards the ceiling only. */
export type Tier = "unbounded" | "medium" | "large";

export const tierOfSize = (size: number): Exclude<Tier, "unbounded"> =>
  size > largeBytes ? "large" : "medium";

/** A wait for room. */
export interface RoomRequest {
  readonly tier: Exclude<Tier, "unbounded">;
  readonly bytes: number;
  /** Lower goes first. */
  readonly turn: number;
  /** Must add the bytes to the budget. */
  grant(): void;
}

export class ByteBudget {
  readonly #limit: number;
  readonly #buffered: Record<Tier, number> = { unbounded: 0, medium: 0, large: 0 };
  readonly #waiters: Record<RoomRequest["tier"], RoomRequest[]> = { medium: [], large: [] };
  #isGrantDue = false;

  constructor(limit: number) {
    this.#limit = limit;
  }

  /** The smallest budget that has room for one body of this size. */
  static toFit(size: number): number {
    return Math.ceil(size / (1 - reservedShare));
  }

  get buffered(): number {
    return this.#buffered.unbounded + this.#buffered.medium + this.#buffered.large;
  }

  /** Whether a new body must be refused, since even leaving it unread would take too much. */
  isExhaustedFor(size: number): boolean {
    return this.buffered > this.#limit * (ceilingInLimits - (size > smallBytes ? reservedShare : 0));
  }

  /** Whether giving up bytes of this tier would spare another request a wait or a refusal. */
  wants(tier: Tier): boolean {
    return (tier !== "unbounded" && this.#hasWaiters) || this.buffered > (this.#limit * ceilingInLimits) / 2;
  }

  hasRoom(tier: RoomRequest["tier"], bytes: number): boolean {
    if (tier === "large") return !this.#hasWaiters && this.#fits(tier, bytes);
    const { medium, large } = this.#waiters;
    return medium.length === 0 && this.#fits(tier, bytes) && (large.length === 0 || this.#isReserved(bytes));
  }

  add(tier: Tier, bytes: number): void {
    this.#buffered[tier] += bytes;
    if (bytes < 0) this.#grantSoon();
  }

  enqueue(waiter: RoomRequest): void {
    const waiters = this.#waiters[waiter.tier];
    waiters.splice(waiters.findLastIndex(({ turn }) => turn <= waiter.turn) + 1, 0, waiter);
    this.#grantSoon();
  }

  withdraw(waiter: RoomRequest): void {
    const waiters = this.#waiters[waiter.tier];
    waiters.splice(waiters.indexOf(waiter), 1);
    this.#grantSoon();
  }

  get #hasWaiters(): boolean {
    return this.#waiters.medium.length + this.#waiters.large.length > 0;
  }

  #fits(tier: RoomRequest["tier"], bytes: number): boolean {
    const { medium, large } = this.#buffered;
    const fitsTier = tier === "medium" || large + bytes <= this.#limit * (1 - reservedShare);
    return fitsTier && medium + large + bytes <= this.#limit;
  }

  /** Within their own share, medium bodies pass a large one that waits. */
  #isReserved(bytes: number): boolean {
    return this.#buffered.medium + bytes <= this.#limit * reservedShare;
  }

  // Not at once, because a reply that has just been gathered is counted again while its caller reads it.
  #grantSoon(): void {
    if (this.#isGrantDue || !this.#hasWaiters) return;
    this.#isGrantDue = true;
    setImmediate(() => {
      this.#isGrantDue = false;
      for (let waiter = this.#next(); waiter; waiter = this.#next())
        this.#waiters[waiter.tier].shift()?.grant();
    });
  }

  #next(): RoomRequest | undefined {
    const [medium, large] = [this.#waiters.medium[0], this.#waiters.large[0]];
    const isLargeFirst = large !== undefined && !(medium && medium.turn < large.turn);
    if (isLargeFirst && this.#fits("large", large.bytes)) return large;
    const mayGo = medium && (!isLargeFirst || this.#isReserved(medium.bytes));
    return mayGo && this.#fits("medium", medium.bytes) ? medium : undefined;
  }
}

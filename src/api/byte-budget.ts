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
export interface Claim {
  readonly tier: Exclude<Tier, "unbounded">;
  readonly bytes: number;
  /** Lower goes first. */
  readonly turn: number;
  /** Must add the bytes to the budget. */
  grant(): void;
}

export class ByteBudget {
  readonly #limit: number;
  readonly #held: Record<Tier, number> = { unbounded: 0, medium: 0, large: 0 };
  readonly #claims: Record<Claim["tier"], Claim[]> = { medium: [], large: [] };
  #isGrantDue = false;

  constructor(limit: number) {
    this.#limit = limit;
  }

  /** The smallest budget that has room for one body of this size. */
  static toFit(size: number): number {
    return Math.ceil(size / (1 - reservedShare));
  }

  get held(): number {
    return this.#held.unbounded + this.#held.medium + this.#held.large;
  }

  /** Whether a new body must be refused, since even leaving it unread would take too much. */
  isExhaustedFor(size: number): boolean {
    return this.held > this.#limit * (ceilingInLimits - (size > smallBytes ? reservedShare : 0));
  }

  /** Whether giving up bytes of this tier would spare another request a wait or a refusal. */
  wants(tier: Tier): boolean {
    return (tier !== "unbounded" && this.#hasClaims) || this.held > (this.#limit * ceilingInLimits) / 2;
  }

  hasRoom(tier: Claim["tier"], bytes: number): boolean {
    if (tier === "large") return !this.#hasClaims && this.#fits(tier, bytes);
    const { medium, large } = this.#claims;
    return medium.length === 0 && this.#fits(tier, bytes) && (large.length === 0 || this.#isReserved(bytes));
  }

  add(tier: Tier, bytes: number): void {
    this.#held[tier] += bytes;
    if (bytes < 0) this.#grantSoon();
  }

  enqueue(claim: Claim): void {
    const claims = this.#claims[claim.tier];
    claims.splice(claims.findLastIndex(({ turn }) => turn <= claim.turn) + 1, 0, claim);
    this.#grantSoon();
  }

  withdraw(claim: Claim): void {
    const claims = this.#claims[claim.tier];
    claims.splice(claims.indexOf(claim), 1);
    this.#grantSoon();
  }

  get #hasClaims(): boolean {
    return this.#claims.medium.length + this.#claims.large.length > 0;
  }

  #fits(tier: Claim["tier"], bytes: number): boolean {
    const { medium, large } = this.#held;
    const fitsTier = tier === "medium" || large + bytes <= this.#limit * (1 - reservedShare);
    return fitsTier && medium + large + bytes <= this.#limit;
  }

  /** Within their own share, medium bodies pass a large one that waits. */
  #isReserved(bytes: number): boolean {
    return this.#held.medium + bytes <= this.#limit * reservedShare;
  }

  // Not at once, because a reply that has just been gathered is counted again while its caller reads it.
  #grantSoon(): void {
    if (this.#isGrantDue || !this.#hasClaims) return;
    this.#isGrantDue = true;
    setImmediate(() => {
      this.#isGrantDue = false;
      for (let claim = this.#next(); claim; claim = this.#next()) this.#claims[claim.tier].shift()?.grant();
    });
  }

  #next(): Claim | undefined {
    const [medium, large] = [this.#claims.medium[0], this.#claims.large[0]];
    const isLargeFirst = large !== undefined && !(medium && medium.turn < large.turn);
    if (isLargeFirst && this.#fits("large", large.bytes)) return large;
    const mayGo = medium && (!isLargeFirst || this.#isReserved(medium.bytes));
    return mayGo && this.#fits("medium", medium.bytes) ? medium : undefined;
  }
}

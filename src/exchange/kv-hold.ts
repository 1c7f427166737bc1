// How long a prefill's KV can be trusted. When its hold ends the blocks go to other requests, and under
// some connectors a later read succeeds all the same, with their KV.

import type { HoldTerms } from "../connectors/connector.ts";
import type { PendingLeg, Progress } from "../fleet/progress.ts";

// All are shares of the hold. The first leaves a decode engine time to read, or to hear that it must not.
const trustedShare = 0.9;
// While its core steps, a decode engine sends a heartbeat this often.
const heartbeatShare = 1 / 6;
// A heartbeat extends the hold to two thirds, and the latest may be a whole interval old.
const renewedShare = 0.4;

export class KvHold {
  /** When the decode leg's stream opened, or other evidence showed that the engine's core has the leg. */
  acceptedAt: number | undefined;
  readonly ms: number;
  readonly #terms: HoldTerms;
  #startedAt = Number.POSITIVE_INFINITY;
  #trustedUntil = Number.POSITIVE_INFINITY;
  #endsBy = Number.POSITIVE_INFINITY;
  #isRead = false;

  constructor(terms: HoldTerms & { readonly ms: number }) {
    this.ms = terms.ms;
    this.#terms = terms;
  }

  get hasStarted(): boolean {
    return Number.isFinite(this.#startedAt);
  }

  /** The engine's own timer runs from the prefill's end, which lies between these two times. */
  start(earliest: number, latest: number): void {
    this.#startedAt = earliest;
    this.#trustedUntil = earliest + trustedShare * this.ms;
    this.#endsBy = latest + this.ms;
  }

  hasRunOut(now: number): boolean {
    return now >= this.#endsBy;
  }

  mayHaveEnded(now: number): boolean {
    return now > this.#trustedUntil;
  }

  /** Whether an answer that begins now is surely made from this KV. */
  vouchesFor(now: number): boolean {
    return this.#isRead || this.#terms.lateRead !== "stale KV" || !this.mayHaveEnded(now);
  }

  /**
   * Whether a leg that has shown nothing must be withdrawn. That cannot wait for its answer, because a late
   * read also leaves the wrong KV in the decode engine's prefix cache.
   */
  hasLapsed(leg: PendingLeg, progress: Progress, now: number): boolean {
    const terms = this.#terms;
    if (terms.lateRead === "its KV" || this.#isRead || !leg.isPending) return false;
    if (this.mayHaveEnded(now)) {
      // Where a late read only hangs, a leg that is not streamed may as well be generating.
      return terms.lateRead === "stale KV" || leg.isStreamed || progress.activity !== "working";
    }
    if (now - this.#startedAt < heartbeatShare * this.ms) return false;
    progress.holdMs = this.ms;
    if (!leg.isStreamed) this.#inferFromOthers(terms, leg, progress, now);
    const isRenewing = progress.steppedAt >= (this.acceptedAt ?? now) + heartbeatShare * this.ms;
    if (terms.isRenewed && isRenewing) {
      this.#trustedUntil = Math.max(this.#trustedUntil, progress.steppedAt + renewedShare * this.ms);
    }
    return false;
  }

  /** A leg that is not streamed shows nothing until its end, so later legs and the engine's counts must. */
  #inferFromOthers(terms: HoldTerms, leg: PendingLeg, progress: Progress, now: number): void {
    const followsOrder = !leg.fetchesMedia;
    if (leg.isCounted || (followsOrder && progress.acceptedThrough > leg.sentAt)) this.acceptedAt ??= now;
    // A later leg can pass one whose transfer is under way, so renewals are relied on where there are any.
    const laterAt = leg.sentAt + progress.reorderMs;
    const wasPassed = !terms.isRenewed && followsOrder && leg.keepsOrder && progress.passedThrough > laterAt;
    this.#isRead = leg.hasReadKv || wasPassed;
    const needsPing = terms.isRenewed
      ? this.acceptedAt === undefined
      : terms.lateRead === "stale KV" && !this.#isRead;
    const pingAfter = terms.isRenewed ? leg.sentAt : laterAt;
    if (needsPing && now > pingAfter)
      progress.pingWantedAfter = Math.max(progress.pingWantedAfter, pingAfter);
  }
}

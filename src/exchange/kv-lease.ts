// How long a prefill's KV can be trusted. When its lease ends the blocks go to other requests, and under
// some connectors a later read succeeds all the same, with their KV.

import type { LeaseTerms } from "../connectors/connector.ts";
import type { PendingLeg, Progress } from "../fleet/progress.ts";

// All are shares of the lease. The first leaves a decode engine time to read, or to hear that it must not.
const trustedShare = 0.9;
// While its core steps, a decode engine sends a heartbeat this often.
const heartbeatShare = 1 / 6;
// A heartbeat extends the lease to two thirds, and the latest may be a whole interval old.
const renewedShare = 0.4;

export class KvLease {
  /** When the decode leg's stream opened, or other evidence showed that the engine's core has the leg. */
  acceptedAt: number | undefined;
  readonly ms: number;
  readonly #terms: LeaseTerms | undefined;
  #startedAt = Number.POSITIVE_INFINITY;
  #trustedUntil = Number.POSITIVE_INFINITY;
  #isRead = false;

  /** Without `terms`, a decode leg has nothing to fear from the lease's end. */
  constructor(ms: number, terms: LeaseTerms | undefined) {
    this.ms = ms;
    this.#terms = terms;
  }

  /** Takes the earliest time at which the prefill can have ended. */
  start(at: number): void {
    this.#startedAt = at;
    this.#trustedUntil = at + trustedShare * this.ms;
  }

  mayHaveEnded(now: number): boolean {
    return now > this.#trustedUntil;
  }

  /** Whether an answer that begins now is surely made from this KV. */
  vouchesFor(now: number): boolean {
    return this.#isRead || !this.#terms?.lateReadSucceeds || !this.mayHaveEnded(now);
  }

  /**
   * Whether a leg that has shown nothing must be withdrawn. That cannot wait for its answer, because a late
   * read also leaves the wrong KV in the decode engine's prefix cache.
   */
  hasLapsed(leg: PendingLeg, progress: Progress, now: number): boolean {
    const terms = this.#terms;
    if (!terms || this.#isRead || !leg.isPending) return false;
    if (this.mayHaveEnded(now)) {
      // Where a late read only hangs, a leg that is not streamed may as well be generating.
      return terms.lateReadSucceeds || leg.isStreamed || progress.activity !== "working";
    }
    if (now - this.#startedAt < heartbeatShare * this.ms) return false;
    progress.leaseMs = this.ms;
    if (!leg.isStreamed) this.#inferFromOthers(terms, leg, progress, now);
    const isRenewing = progress.steppedAt >= (this.acceptedAt ?? now) + heartbeatShare * this.ms;
    if (terms.isRenewed && isRenewing) {
      this.#trustedUntil = Math.max(this.#trustedUntil, progress.steppedAt + renewedShare * this.ms);
    }
    return false;
  }

  /** A leg that is not streamed shows nothing until its end, so later legs and the engine's counts must. */
  #inferFromOthers(terms: LeaseTerms, leg: PendingLeg, progress: Progress, now: number): void {
    const followsOrder = !leg.fetchesMedia;
    if (leg.isCounted || (followsOrder && progress.acceptedThrough > leg.sentAt)) this.acceptedAt ??= now;
    // A later leg can pass one whose transfer is under way, so renewals are relied on where there are any.
    const laterAt = leg.sentAt + progress.reorderMs;
    const wasPassed = !terms.isRenewed && followsOrder && leg.keepsOrder && progress.passedThrough > laterAt;
    this.#isRead = leg.hasReadKv || wasPassed;
    const needsPing = terms.isRenewed
      ? this.acceptedAt === undefined
      : terms.lateReadSucceeds && !this.#isRead;
    const pingAfter = terms.isRenewed ? leg.sentAt : laterAt;
    if (needsPing && now > pingAfter)
      progress.pingWantedAfter = Math.max(progress.pingWantedAfter, pingAfter);
  }
}

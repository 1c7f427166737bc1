// What a transfer means for the decode leg that fetches it: when to stop waiting, and when it is safe to close.

import type { Rank } from "../fleet/engine.ts";
import type { Link } from "../fleet/links.ts";
import { arrivalMs, type PendingLeg } from "../fleet/progress.ts";
import type { Pool } from "../pool/pool.ts";
import { engineFailed, type Failure, kvExpired, linkBroken } from "./failure.ts";
import type { Transfer } from "./transfer.ts";

// A decode engine that got the KV just before the prefill engine was lost has this long to show it.
const lastChanceMs = 1000;
// A whole answer may be nearly done, so it starts again only when its prefill engine has been silent this long.
const vanishedMs = 30_000;
// An engine that is shutting down refuses connections while its workers still confirm transfers.
const windDownMs = 10_000;

export interface FetchOptions {
  readonly pool: Pool;
  readonly transfer: Transfer;
  readonly rank: Rank;
  /** Unset for a guard, and for a check of the link itself. */
  readonly link?: Link | undefined;
  /** Calls back once a stand-in's KV is pinned. */
  readonly pinStandIn?: (onPinned: () => void) => void;
}

export class KvFetch {
  readonly transfer: Transfer;
  readonly link: Link | undefined;
  readonly #pool: Pool;
  readonly #rank: Rank;
  #pinStandIn: FetchOptions["pinStandIn"];
  #isSafeToClose = false;
  #lostAt: number | undefined;
  #goneAt: number | undefined;

  constructor({ pool, transfer, rank, link, pinStandIn }: FetchOptions) {
    this.#pool = pool;
    this.transfer = transfer;
    this.#rank = rank;
    this.link = link;
    this.#pinStandIn = pinStandIn;
  }

  get isHolderInDoubt(): boolean {
    return this.transfer.isHolderGone || this.transfer.holder?.isOut === true;
  }

  /** Asked again as the leg gets its connection, which can take seconds. */
  whyNotSend(): Failure | undefined {
    const { spoiledBy } = this.transfer;
    if (spoiledBy === "receiver")
      return engineFailed(this.#rank.engine, "may have lost the KV that was pushed to it", "lost");
    return spoiledBy && (spoiledBy === "time" ? this.#expiry() : this.#holderLost());
  }

  /** An answer may not begin once its KV could be another request's. */
  whyNotRelay(now: number): Failure | undefined {
    return this.transfer.hold.vouchesFor(now) ? undefined : this.#expiry();
  }

  /**
   * A reason to stop waiting for KV that may never come. `canRestart` is absent for a request's last attempt, and
   * says whether a prefill engine is left. A leg that is silent for `suspectMs` has its link checked.
   */
  whyNotWait(
    leg: PendingLeg,
    now: number,
    canRestart: (() => boolean) | undefined,
    suspectMs: number,
  ): Failure | undefined {
    const { progress } = this.#rank;
    if (!this.transfer.hold.hasLapsed(leg, progress, now)) {
      return (
        (canRestart && this.#lossOfHolder(leg, now, canRestart)) ??
        this.#lossOfLink(leg, now - leg.sentAt > suspectMs)
      );
    }
    const { activity, steppedAt, passedThrough } = progress;
    const waitedForOthers = steppedAt > leg.sentAt && passedThrough < leg.sentAt + progress.reorderMs;
    const wasQueued = waitedForOthers || (activity === "working" && progress.hasLegBefore(leg.sentAt));
    return { ...this.#expiry(), wasQueued };
  }

  /** The decode engine is known to have scheduled every leg that it had accepted by this time. */
  noteScheduled(time: number): void {
    this.#isSafeToClose ||= (this.transfer.hold.acceptedAt ?? Number.POSITIVE_INFINITY) <= time;
  }

  /**
   * Closing a leg that a fragile engine has yet to schedule makes it release the KV, and the prefill engine's
   * confirmation then crashes it. So the leg stays open while a confirmation can still come: until the hold has
   * run out, or the prefill engine has ended. Newer releases survive, but fetch once more if the leg is not
   * streamed. That fetch is first given a stand-in to find.
   */
  forbidsClosing(leg: PendingLeg, now: number): boolean {
    const { fragile } = this.#pool.connector.kv;
    const { engine, progress } = this.#rank;
    const { state, hold, holder, isHolderGone } = this.transfer;
    if (!fragile || this.#isSafeToClose || state === "empty" || hold.hasRunOut(now)) return false;
    if (
      engine.version &&
      fragile.survivesClosing?.(engine.version) &&
      hold.hasStarted &&
      !this.isHolderInDoubt
    ) {
      if (leg.isStreamed && hold.acceptedAt !== undefined) return false;
      // Until the leg runs, the stand-in would take the place of KV that is still pinned.
      if (leg.isRunning && now - leg.sentAt > arrivalMs) this.#prepareClosing();
      else progress.needsRollCall ||= !leg.isStreamed;
    }
    if (!isHolderGone) return true;
    this.#goneAt ??= now;
    return holder?.isOut === true && now - this.#goneAt < windDownMs;
  }

  #prepareClosing(): void {
    this.#pinStandIn?.(() => {
      this.#isSafeToClose = true;
    });
    this.#pinStandIn = undefined;
  }

  #expiry(): Failure {
    return kvExpired(
      this.#rank.engine,
      this.transfer.hold.ms,
      this.#pool.connector.deployment.fixes.silentDecode,
    );
  }

  #holderLost(): Failure | undefined {
    const { holder } = this.transfer;
    return holder && engineFailed(holder, "was lost before its KV was known to have arrived", "lost");
  }

  /** Whether the engine's own counts show that a leg which is not streamed got its KV. */
  #isGenerating({ sentAt }: PendingLeg): boolean {
    return this.#rank.progress.drainedAt > sentAt + arrivalMs;
  }

  #lossOfLink(leg: PendingLeg, isSuspect: boolean): Failure | undefined {
    const { sentAt, isStreamed } = leg;
    const { link } = this;
    const fault = link && this.#pool.links.faultOf(link.prefill, link.decode);
    // A recomputed answer is a right one, and a leg from before the fault may only be generating.
    if (link && fault && fault.sign !== "recompute" && (sentAt > link.workedAt || fault.sign === "garbage")) {
      if (fault.scheduledBefore) this.noteScheduled(fault.scheduledBefore);
      return linkBroken(link, fault);
    }
    if (isSuspect && (isStreamed || !this.#isGenerating(leg))) {
      link?.suspect({
        kind: isStreamed ? "silent stream" : "silence",
        sentAt,
        silent: { leg, rank: this.#rank },
      });
    }
    return undefined;
  }

  #lossOfHolder(leg: PendingLeg, now: number, canRestart: () => boolean): Failure | undefined {
    const { holder, isHolderGone } = this.transfer;
    // An engine that only fails its checks still has its KV.
    this.#lostAt =
      isHolderGone || holder?.health.outage?.kind === "silent" ? (this.#lostAt ?? now) : undefined;
    if (this.#lostAt === undefined) return undefined;
    const lostMs = now - this.#lostAt;
    const hasKv = this.#isGenerating(leg) || (this.link?.workedAt ?? leg.sentAt) > leg.sentAt;
    // A leg that is not streamed looks the same whether it hangs or generates, so it is given up only
    // when nothing else would end a hang and the request can start over.
    const mayHang =
      (isHolderGone || lostMs > vanishedMs) && !hasKv && this.#pool.connector.kv.onFailure !== "error";
    const givesUp = leg.isStreamed
      ? canRestart() || (isHolderGone && lostMs > lastChanceMs)
      : mayHang && canRestart();
    return givesUp ? this.#holderLost() : undefined;
  }
}

import type { Engine, Rank } from "../fleet/engine.ts";
import type { Link } from "../fleet/links.ts";
import { arrivalMs, type PendingLeg } from "../fleet/progress.ts";
import { inBackground } from "../telemetry/background.ts";
import { engineFailed, type Failure, kvExpired, linkBroken } from "./failure.ts";
import { KvLease } from "./kv-lease.ts";
import type { Services } from "./services.ts";

// A decode engine that got the KV just before the prefill engine was lost has this long to show it.
const lastChanceMs = 1000;
// A whole answer may be nearly done, so it starts again only when its prefill engine has been silent this long.
const vanishedMs = 30_000;
// An engine that is shutting down refuses connections while its workers still confirm transfers.
const windDownMs = 10_000;
// A decode leg that is silent for this long has its link checked.
const stallMs = 2000;

/** Whether the engine's own counts show that a leg which is not streamed got its KV. */
const isGenerating = ({ sentAt }: PendingLeg, { progress }: Rank) => progress.drainedAt > sentAt + arrivalMs;

/** A guard knows only its own engine, whose release it takes the prefill engine to run. */
function leaseOf({ connector, deadlines, fleet }: Services, holder: Engine | undefined): KvLease {
  const terms = connector.lease?.((holder ?? fleet.engines[0])?.version);
  const known = holder?.statedHoldMs;
  const usual = terms?.seconds ? 1000 * terms.seconds : deadlines.kvHold;
  return new KvLease(
    deadlines.isKvHoldGiven ? Math.min(deadlines.kvHold, known ?? deadlines.kvHold) : (known ?? usual),
    terms,
  );
}

/** KV that a prefill engine holds for a decode leg, and what follows for that leg. */
export class HeldKv {
  readonly #services: Services;
  /** Unknown to a guard. */
  readonly #holder: Engine | undefined;
  #deaths: number | undefined;
  /** The decode engine, where the KV is pushed to it. */
  readonly #receiver: Engine | undefined;
  readonly #receiverDeaths: number | undefined;
  /** Set while an open decode leg may fetch the KV, which must then not be released as well. */
  isOffered = false;
  /** Unset for a guard, and for a check of the link itself. */
  link: Link | undefined;
  readonly lease: KvLease;
  /** Unset for a guard. */
  pinStandIn: (() => Promise<boolean>) | undefined;
  /** A prefill leg that was given up may stay open, and pin its KV long after. */
  prefillLeg: { readonly hasEnded: boolean } | undefined;
  #isPinningStandIn = false;
  #since: number | undefined;
  #mayClose = false;
  #isCounted = true;
  #lostAt: number | undefined;
  #goneAt: number | undefined;

  constructor(services: Services, holder?: Engine, receiver?: Engine) {
    this.#services = services;
    this.#holder = holder;
    this.#receiver = receiver;
    this.#receiverDeaths = receiver?.deaths;
    this.#deaths = holder?.deaths;
    this.lease = leaseOf(services, holder);
    if (holder) holder.transfers++;
    else this.startHold(performance.now());
  }

  /** The prefill has ended, at `earliest` or later, and the engine's own timer runs from then. */
  startHold(earliest: number): void {
    this.#since = performance.now();
    this.lease.start(earliest);
  }

  /** The legs use the prefill engine's present ids, so an earlier restart took nothing of this KV. */
  confirm(): void {
    this.#deaths = this.#holder?.deaths;
  }

  /** For KV that was never made. */
  allowClosing(): void {
    this.#mayClose = true;
  }

  /** The decode engine is known to have scheduled every leg that it had accepted by this time. */
  noteScheduled(time: number): void {
    if ((this.lease.acceptedAt ?? Number.POSITIVE_INFINITY) <= time) this.#mayClose = true;
  }

  /** The request no longer needs the prefill engine. */
  letGo(): void {
    if (this.#isCounted && this.#holder) this.#holder.transfers--;
    this.#isCounted = false;
  }

  /** A decode engine that has restarted would wait for pushed KV for ever, and all its requests with it. */
  get wouldFreezeReceiver(): boolean {
    return this.#receiver !== undefined && (this.#receiver.deaths !== this.#receiverDeaths || this.isGone);
  }

  get isGone(): boolean {
    return this.#holder?.deaths !== this.#deaths;
  }

  get isInDoubt(): boolean {
    return this.isGone || this.#holder?.outage !== undefined;
  }

  isUnsafeToSend(now: number): boolean {
    return this.wouldFreezeReceiver || this.lease.mayHaveEnded(now);
  }

  /** Closing makes the decode engine release the KV, and the prefill's confirmation of that crashes it. */
  forbidsClosing(now: number, leg: PendingLeg, { engine, progress }: Rank): boolean {
    const { fragileDecode, survivesClosing } = this.#services.connector;
    if (!fragileDecode || this.#mayClose) return false;
    if (engine.version && survivesClosing?.(engine.version) && this.#since !== undefined && !this.isInDoubt) {
      if (leg.isStreamed && this.lease.acceptedAt !== undefined) return false;
      // Until the leg runs, the stand-in would take the place of KV that is still pinned.
      if (leg.isRunning && now - leg.sentAt > arrivalMs) this.#prepareClosing();
      else progress.needsRollCall ||= !leg.isStreamed;
    }
    if (this.prefillLeg?.hasEnded !== false && now - (this.#since ?? now) >= this.lease.ms) return false;
    if (!this.isGone) return true;
    this.#goneAt ??= now;
    return this.#holder?.outage !== undefined && now - this.#goneAt < windDownMs;
  }

  /** A reason to stop waiting for a decode leg whose KV may never come. */
  loss(now: number, leg: PendingLeg, rank: Rank, canMove: boolean): Failure | undefined {
    const { engine, progress } = rank;
    if (this.lease.hasLapsed(leg, progress, now)) {
      const { activity, steppedAt, passedThrough } = progress;
      const waitedForOthers = steppedAt > leg.sentAt && passedThrough < leg.sentAt + progress.reorderMs;
      const wasQueued = waitedForOthers || (activity === "working" && progress.hasLegBefore(leg.sentAt));
      return { ...this.expiry(engine), wasQueued };
    }
    return this.#lossOfHolder(now, leg, rank, canMove) ?? this.#lossOfLink(now, leg, rank);
  }

  expiry(decode: Engine): Failure {
    return kvExpired(decode, this.lease.ms, this.#services.connector.silentDecodeFix);
  }

  #prepareClosing(): void {
    if (this.#isPinningStandIn || !this.pinStandIn) return;
    this.#isPinningStandIn = true;
    const pinning = this.pinStandIn().then((isPinned) => {
      this.#mayClose ||= isPinned;
    });
    inBackground(pinning, this.#services.logger);
  }

  #lossOfLink(now: number, leg: PendingLeg, rank: Rank): Failure | undefined {
    const { sentAt, isStreamed } = leg;
    const { link } = this;
    const { links, deadlines } = this.#services;
    if (!link) return undefined;
    const fault = links.faultOf(link.prefill, link.decode);
    // A recomputed answer is a right one, and a leg from before the fault may only be generating.
    if (fault && fault.sign !== "recompute" && (sentAt > link.workedAt || fault.sign === "garbage")) {
      if (fault.scheduledBefore) this.noteScheduled(fault.scheduledBefore);
      return linkBroken(link, fault);
    }
    if (
      now - sentAt > Math.min(stallMs, deadlines.firstToken / 4) &&
      (isStreamed || !isGenerating(leg, rank))
    ) {
      link.suspect({ kind: isStreamed ? "silent stream" : "silence", sentAt, silent: { leg, rank } });
    }
    return undefined;
  }

  #lossOfHolder(now: number, leg: PendingLeg, rank: Rank, canMove: boolean): Failure | undefined {
    const holder = this.#holder;
    // An engine that only fails its checks still has its KV.
    if (!holder || !(this.isGone || holder.outage === "silent")) {
      this.#lostAt = undefined;
      return undefined;
    }
    const { connector, fleet } = this.#services;
    this.#lostAt ??= now;
    const canRetry = canMove && fleet.hasUsable("prefill");
    const isLost = this.isGone || now - this.#lostAt > vanishedMs;
    const hasKv = isGenerating(leg, rank) || (this.link?.workedAt ?? leg.sentAt) > leg.sentAt;
    // A leg that is not streamed looks the same whether it hangs or generates, so it is given up only
    // when nothing else would end a hang and the request can start over.
    const givesUp = leg.isStreamed
      ? canRetry || (canMove && this.isGone && now - this.#lostAt > lastChanceMs)
      : canRetry && isLost && !hasKv && !connector.reportsFailedTransfer;
    return givesUp
      ? engineFailed(holder, "was lost before its KV was known to have arrived", "lost")
      : undefined;
  }
}

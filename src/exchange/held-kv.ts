import type { Engine } from "../fleet/engine.ts";
import type { Link } from "../fleet/links.ts";
import { engineFailed, type Failure, linkBroken } from "./failure.ts";
import type { Services } from "./services.ts";

// A decode engine that got the KV just before the prefill engine was lost has this long to show it.
const lastChanceMs = 1000;
// An engine that is shutting down refuses connections while its workers still confirm transfers.
const windDownMs = 10_000;
// A decode leg that is silent for this long has its link checked.
const stallMs = 2000;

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
  /** When the decode leg's stream opened. Until then the engine may not have read it, and later legs can pass it. */
  acceptedAt: number | undefined;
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
    if (holder) holder.transfers++;
    else this.startHold();
  }

  /** The prefill has ended, and the engine's own timer runs from now. */
  startHold(): void {
    this.#since = performance.now();
  }

  /** The prefill engine has answered under these ids, so an earlier restart took nothing of this KV. */
  confirm(): void {
    this.#deaths = this.#holder?.deaths;
  }

  /** For KV that was never made. */
  allowClosing(): void {
    this.#mayClose = true;
  }

  /** The decode engine is known to have scheduled every leg that it had accepted by this time. */
  noteScheduled(time: number): void {
    if (this.acceptedAt !== undefined && this.acceptedAt <= time) this.#mayClose = true;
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

  /** Expired blocks may hold another request's KV. The margin is the decode engine's time to fetch them. */
  isUnsafeToSend(now: number): boolean {
    return this.wouldFreezeReceiver || now - (this.#since ?? now) > 0.9 * this.#services.deadlines.kvHold;
  }

  /** Closing makes the decode engine release the KV, and the prefill's confirmation of that crashes it. */
  forbidsClosing(now: number): boolean {
    const { connector, deadlines } = this.#services;
    if (!connector.fragileDecode || this.#mayClose) return false;
    if (now - (this.#since ?? now) >= deadlines.kvHold) return false;
    if (!this.isGone) return true;
    this.#goneAt ??= now;
    return this.#holder?.outage !== undefined && now - this.#goneAt < windDownMs;
  }

  /** A reason to stop waiting for a decode leg whose KV may never come. */
  loss(now: number, sentAt: number, isStreamed: boolean): Failure | undefined {
    return this.#lossOfHolder(now, isStreamed) ?? this.#lossOfLink(now, sentAt, isStreamed);
  }

  #lossOfLink(now: number, sentAt: number, isStreamed: boolean): Failure | undefined {
    const { link } = this;
    const { links, deadlines } = this.#services;
    if (!link) return undefined;
    const fault = links.faultOf(link.prefill, link.decode);
    // A recomputed answer is a right one, and a leg from before the fault may only be generating.
    if (fault && fault.sign !== "recompute" && (sentAt > link.workedAt || fault.sign === "garbage")) {
      if (fault.scheduledBefore) this.noteScheduled(fault.scheduledBefore);
      return linkBroken(link, fault);
    }
    if (now - sentAt > Math.min(stallMs, deadlines.firstToken / 4)) {
      link.suspect(isStreamed ? "silent stream" : "silence", sentAt);
    }
    return undefined;
  }

  #lossOfHolder(now: number, isStreamed: boolean): Failure | undefined {
    const holder = this.#holder;
    if (!holder || !this.isInDoubt) {
      this.#lostAt = undefined;
      return undefined;
    }
    const { connector, fleet } = this.#services;
    this.#lostAt ??= now;
    const canRetry = fleet.hasUsable("prefill");
    // A leg that is not streamed looks the same whether it hangs or generates, so it is given up only
    // when nothing else would end a hang and the request can start over.
    const givesUp = isStreamed
      ? canRetry || (this.isGone && now - this.#lostAt > lastChanceMs)
      : canRetry && !connector.reportsFailedTransfer;
    return givesUp
      ? engineFailed(holder, "was lost before its KV was known to have arrived", "lost")
      : undefined;
  }
}

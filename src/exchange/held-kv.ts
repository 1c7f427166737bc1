import type { Engine } from "../fleet/engine.ts";
import { engineFailed, type Failure } from "./failure.ts";
import type { Services } from "./services.ts";

// A decode engine that got the KV just before the prefill engine was lost has this long to show it.
const lastChanceMs = 1000;
// An engine that is shutting down refuses connections while its workers still confirm transfers.
const windDownMs = 10_000;

/** KV that a prefill engine holds for a decode leg, and what follows for that leg. */
export class HeldKv {
  readonly #services: Services;
  /** Unknown to a guard. */
  readonly #holder: Engine | undefined;
  readonly #deaths: number | undefined;
  readonly #since = performance.now();
  #lostAt: number | undefined;
  #goneAt: number | undefined;

  constructor(services: Services, holder?: Engine) {
    this.#services = services;
    this.#holder = holder;
    this.#deaths = holder?.deaths;
  }

  get isGone(): boolean {
    return this.#holder?.deaths !== this.#deaths;
  }

  get isInDoubt(): boolean {
    return this.isGone || this.#holder?.outage !== undefined;
  }

  /** Expired blocks may hold another request's KV. The margin is the decode engine's time to fetch them. */
  isTooOldToSend(now: number): boolean {
    return now - this.#since > 0.9 * this.#services.deadlines.kvHold;
  }

  /** Closing makes the decode engine release the KV, and the prefill's confirmation of that crashes it. */
  forbidsClosing(now: number): boolean {
    const { connector, deadlines } = this.#services;
    if (!connector.fragileDecode || now - this.#since >= deadlines.kvHold) return false;
    if (!this.isGone) return true;
    this.#goneAt ??= now;
    return this.#holder?.outage !== undefined && now - this.#goneAt < windDownMs;
  }

  /** A reason to stop waiting for a decode leg whose KV may never come. */
  loss(now: number, isStreamed: boolean): Failure | undefined {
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

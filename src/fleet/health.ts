// Whether one engine can be used. Others tell it what they saw, and only it draws conclusions.

import type { Clock } from "../clock.ts";
import type { Logger } from "../telemetry/log.ts";
import { isShortage } from "./socket-errors.ts";

export interface Outage {
  /** `gone`: its process has ended, and its KV with it. `silent`: nothing answers. `unfit`: it answers badly. */
  readonly kind: "gone" | "silent" | "unfit";
  /** In words that a caller may see. */
  readonly reason: string;
}

// Counted in checks, not seconds, so that a pause of the proxy's own is not taken for silence.
const checksUntilSilent = 10;
const checksUntilUnheard = 2;
// How long the circuit breaker stays open before it lets one trial request through.
const breakerOpenMs = 1000;
// Checks are answered twice a second, so after this long the engine, the network or the proxy was held up.
const silenceMs = 1500;
// What was held up arrives within this long of the silence's end.
const backlogMs = 1000;

const silent: Outage = { kind: "silent", reason: "it does not answer" };
const unchecked: Outage = { kind: "unfit", reason: "it has not answered a health check yet" };

/** What an error in reaching an engine says about it, if anything. */
export function outageFor(code: string): Outage | undefined {
  if (isShortage(code) || code === "UND_ERR_INVALID_ARG" || code === "UND_ERR_CLOSED") return undefined;
  if (code === "ECONNREFUSED") return { kind: "gone", reason: "it refuses connections" };
  if (/TIMEOUT|TIMEDOUT|UNREACH/i.test(code)) return silent;
  if (/ENOTFOUND|EAI_/.test(code)) return { kind: "unfit", reason: "its host name does not resolve" };
  if (!/CERT|SIGNATURE/.test(code)) return { kind: "unfit", reason: `connections to it fail (${code})` };
  return { kind: "unfit", reason: `its certificate is not trusted (${code}); give its CA with --engine-ca` };
}

export class Health {
  outage: Outage | undefined = unchecked;
  /** While set, it finishes its work and gets no more. */
  isDraining = false;
  /** Whether its drain moves streams, and does not wait for them. */
  movesStreams = false;
  /** Set by the admin API. Requests wait for it, and while it is `pausing` it still finishes its work. */
  pause: "pausing" | "paused" | undefined;
  /** When it last went out, having been up. */
  lostAt: number;
  /** When it last came up, came back into service, or came to rest in a pause, when it takes light requests again. */
  usableAt = Number.NEGATIVE_INFINITY;
  /** When it last sent anything. */
  heardAt: number;
  /** Rises each time that it is found dead or restarted. KV from an earlier epoch is lost. */
  restartEpoch = 0;
  /** When its prefix cache was last lost, to a restart or a reset. */
  cacheEmptiedAt = Number.NEGATIVE_INFINITY;
  /** Outages, and connections that it ended. This stands still while it merely gets busier. */
  disconnects = 0;
  failuresInRow = 0;
  readonly #onChange: () => void;

  readonly #clock: Clock;
  readonly #logger: Logger;
  #silentChecks = 0;
  #silence = { from: 0, to: Number.NEGATIVE_INFINITY };
  /** Unset while the breaker is closed. Once this time has passed, it is half-open. */
  #breakerOpenUntil: number | undefined;

  /** An engine that replaces a lost one takes over its `lostAt`, and is waited for as that one was. */
  constructor(clock: Clock, logger: Logger, lostAt = Number.NEGATIVE_INFINITY, onChange = () => {}) {
    this.#onChange = onChange;
    this.#clock = clock;
    this.#logger = logger;
    this.lostAt = lostAt;
    this.heardAt = clock.now();
  }

  get isChecked(): boolean {
    return this.outage !== unchecked;
  }

  /** Whether several checks in a row have gone unanswered, which is too few to call it silent. */
  get isUnheard(): boolean {
    return this.#silentChecks > checksUntilUnheard;
  }

  /** An open breaker makes other engines preferred. It never makes this one unusable. */
  isBreakerOpen(now: number): boolean {
    return now < (this.#breakerOpenUntil ?? now);
  }

  /** Notes that something has come from it, and gives the earliest time at which that can have been sent. */
  hear(now: number): number {
    if (now - this.heardAt > silenceMs) this.#silence = { from: this.heardAt, to: now };
    this.heardAt = now;
    this.#silentChecks = 0;
    return now - this.#silence.to < backlogMs ? this.#silence.from : now;
  }

  checkStarted(): void {
    if (++this.#silentChecks > checksUntilSilent && !this.outage) this.checkEnded(silent);
  }

  /** What a check's error shows. A busy engine may answer its legs and not its checks. */
  judgeCheckError(code: string): Outage | undefined {
    const outage = outageFor(code);
    if (!outage) this.#silentChecks = 0;
    return outage === silent && this.#silentChecks <= checksUntilSilent ? undefined : outage;
  }

  /** Takes what a check found wrong, or nothing if it passed. */
  checkEnded(outage: Outage | undefined): void {
    const before = this.outage;
    this.outage = outage;
    if (before && !outage) {
      this.usableAt = this.#clock.now();
      this.#logger.info("engine is up");
    }
    if (!outage) return;
    if (outage.kind === "gone" && before?.kind !== "gone") this.#countRestart();
    if (!before) {
      this.disconnects++;
      this.lostAt = this.#clock.now();
    }
    if (outage.reason !== before?.reason) this.#logger.warn(`engine is out: ${outage.reason}`);
  }

  /** A request could not connect. Gives the outage that this shows, if any. */
  connectFailed(code: string): Outage | undefined {
    const outage = outageFor(code);
    if (outage) this.checkEnded(outage);
    return outage;
  }

  connectionReset(): void {
    this.disconnects++;
  }

  /** It has new ids or ports. If it was seen to be gone, that restart has been counted. */
  restartSeen(): void {
    if (this.outage?.kind !== "gone") this.#countRestart();
  }

  setDraining(drain: boolean | "move"): void {
    const isDraining = drain !== false;
    this.movesStreams = drain === "move";
    if (this.isDraining === isDraining) return;
    this.isDraining = isDraining;
    if (!isDraining) this.usableAt = this.#clock.now();
    this.#logger.info(isDraining ? "engine is draining" : "engine is back in service");
  }

  setPause(pause: Health["pause"]): void {
    if (this.pause === pause) return;
    this.pause = pause;
    if (pause !== "pausing") this.usableAt = this.#clock.now();
    this.#logger.info(`engine is ${pause ?? "resumed"}`);
  }

  cacheEmptied(): void {
    this.cacheEmptiedAt = this.#clock.now();
    this.#onChange();
  }

  /** A trial opens the breaker again as it starts, so however it ends, another follows. */
  chosen(): void {
    if (this.#breakerOpenUntil !== undefined) this.failedAlone();
  }

  legFailed(): void {
    this.failuresInRow++;
    this.chosen();
  }

  /** It failed a request that another engine then served, so the fault was not the request's. */
  failedAlone(): void {
    this.#breakerOpenUntil = this.#clock.now() + breakerOpenMs;
  }

  legSucceeded(): void {
    this.failuresInRow = 0;
    this.#breakerOpenUntil = undefined;
  }

  #countRestart(): void {
    this.restartEpoch++;
    this.cacheEmptied();
  }
}

import { setTimeout as sleep } from "node:timers/promises";
import type { Dispatcher } from "undici";
import type { Connector } from "../connectors/connector.ts";
import { parseVersion } from "../connectors/versions.ts";
import { inBackground } from "../telemetry/background.ts";
import type { Logger } from "../telemetry/log.ts";
import type { Engine } from "./engine.ts";
import { GaugeReader } from "./gauges.ts";
import { diagnose, errorCode, frontDoorHeader, isShortage, probe } from "./probe.ts";

export const checkIntervalMs = 500;
// Counted in checks, not seconds, so that a pause of the proxy's own is not taken for silence.
const checksUntilSilent = 10;
const lookupRetries = 10;

export interface MonitorOptions {
  /** Undefined for a guard, which only needs to know whether its engine is up. */
  readonly connector: Connector | undefined;
  readonly authorization: string | undefined;
  readonly lookupDispatcher: Dispatcher;
  readonly logger: Logger;
}

interface FailedLookup {
  readonly reason: string;
  readonly code?: string;
}

/** vLLM has this route only in its development mode. Its core gives the answer, so a frozen one gives none. */
export async function saysPaused({ pool, url }: Engine, authorization: string | undefined): Promise<boolean> {
  try {
    const { json } = await probe(pool, new URL(`${url}/is_paused`), authorization);
    return (json as { is_paused?: unknown } | undefined)?.is_paused === true;
  } catch (error) {
    return errorCode(error) === "TimeoutError";
  }
}

/** Keeps one engine's health, ranks, models and gauges up to date. */
export class Monitor {
  readonly #engine: Engine;
  readonly #options: MonitorOptions;
  readonly #lookup: Connector["lookup"];
  readonly #healthMs: number;
  readonly #gauges: GaugeReader;
  /** Until then, a slow check that is under way is waited for. */
  #patientUntil = 0;
  #versionFault: string | undefined;
  #checksStarted = 0;
  #latestApplied = 0;
  #connectionsAtLookup = -1;
  #disconnectsAtLookup = -1;
  #connectionsAtModels = -1;
  #disconnectsAtVersion = -1;
  #lookupInFlight: Promise<FailedLookup | undefined> | undefined;
  #stopped = false;

  constructor(engine: Engine, options: MonitorOptions) {
    this.#engine = engine;
    this.#options = options;
    this.#lookup = engine.role === "prefill" ? options.connector?.lookup : undefined;
    this.#gauges = new GaugeReader(engine, options.authorization);
    this.#healthMs = 1000 * (options.connector?.healthSeconds ?? 0);
  }

  /** Checks may overlap, so that one that hangs does not delay the engine's return. */
  async check(): Promise<void> {
    const engine = this.#engine;
    if (performance.now() < this.#patientUntil) return;
    this.#patientUntil = performance.now() + this.#healthMs;
    const turn = ++this.#checksStarted;
    if (++engine.silentChecks > checksUntilSilent && !engine.outage)
      engine.markOut("silent", "it does not answer");
    const verdict = await this.#examine();
    if (turn === this.#checksStarted && verdict) this.#patientUntil = 0;
    if (this.#stopped || turn < this.#latestApplied || !verdict) return;
    this.#latestApplied = turn;
    if (verdict !== "up") return engine.markOut(verdict.outage, verdict.reason);
    engine.markUp();
    inBackground(this.#gauges.read(), this.#options.logger);
  }

  stop(): void {
    this.#stopped = true;
  }

  /**
   * Reads the ranks' ids again if a connection is newer than they are, as one always is after a restart. If
   * they cannot be had, the known ones stand: an old id can only hang a leg, until a later lookup shows it.
   */
  async refreshIds(): Promise<void> {
    const { connections, disconnects } = this.#engine;
    let retries = 0;
    while (this.#lookup && this.#connectionsAtLookup < connections) {
      if (!(await this.#sharedLookup())) continue;
      const mayHaveRestarted = this.#disconnectsAtLookup < disconnects;
      if (!mayHaveRestarted || ++retries > lookupRetries) return;
      await sleep(checkIntervalMs);
    }
  }

  async #examine() {
    const engine = this.#engine;
    const { authorization, connector } = this.#options;
    try {
      const { status, headers } = await probe(
        engine.pool,
        new URL(`${engine.url}/health`),
        authorization,
        this.#healthMs,
      );
      engine.hear(performance.now());
      if (headers[frontDoorHeader]) {
        return {
          outage: "unfit" as const,
          reason: "it is a pd-proxy, perhaps this one; give the engine's own host and port",
        };
      }
      if (status >= 300 && ![401, 403, 429].includes(status)) {
        return { outage: "unfit" as const, reason: `its /health answers ${status}` };
      }
    } catch (error) {
      const finding = diagnose(errorCode(error));
      if (!finding) engine.silentChecks = 0;
      // A busy engine may answer its legs and not its checks.
      return finding?.outage === "silent" && engine.silentChecks <= checksUntilSilent ? undefined : finding;
    }
    const [unlisted, hasVersion] = await Promise.all([
      this.#sharedLookup(),
      this.#readVersion(),
      connector && this.#readModels(),
    ]);
    // A leg can kill an engine of the wrong version, so one that is out stays out until it has given its own.
    if (!hasVersion && engine.outage && connector?.checkVersion) return undefined;
    if (unlisted?.code && isShortage(unlisted.code)) return undefined;
    const reason = unlisted?.reason ?? this.#versionFault;
    return reason ? { outage: "unfit" as const, reason } : "up";
  }

  /** A restart, which may bring another model, always brings a new connection. */
  async #readModels(): Promise<void> {
    const { connections, models } = this.#engine;
    const isNew = connections !== this.#connectionsAtModels;
    this.#connectionsAtModels = connections;
    const isDue = isNew || (models.isOlderThan() && !models.isLocked) || !(models.cards || models.isLocked);
    if (isDue) await models.read(this.#options.authorization);
  }

  /** False if the engine may have restarted, and did not answer. */
  async #readVersion(): Promise<boolean> {
    const engine = this.#engine;
    const { connector, authorization } = this.#options;
    const { disconnects } = engine;
    if (this.#disconnectsAtVersion === disconnects && !engine.outage) return true;
    const reply = await probe(engine.pool, new URL(`${engine.url}/version`), authorization).catch(() => {});
    if (!reply) return false;
    this.#disconnectsAtVersion = disconnects;
    const version = parseVersion((reply.json as { version?: unknown } | undefined)?.version);
    const fault = version && connector?.checkVersion?.(version);
    const text = fault && `it runs ${version?.join(".")}, and ${fault.cause}. ${fault.fix}`;
    engine.version = version;
    engine.hidesFailedTransfers = fault?.hidesFailedTransfers === true;
    this.#versionFault = fault?.isFatal ? text : undefined;
    if (text && !fault?.isFatal) engine.warnOnce(text);
    return true;
  }

  #sharedLookup(): Promise<FailedLookup | undefined> {
    this.#lookupInFlight ??= this.#lookUp().finally(() => {
      this.#lookupInFlight = undefined;
    });
    return this.#lookupInFlight;
  }

  async #lookUp(): Promise<FailedLookup | undefined> {
    const engine = this.#engine;
    const lookup = this.#lookup;
    if (!lookup) return undefined;
    const { connections, disconnects } = engine;
    try {
      const ranks = lookup.read((await probe(this.#options.lookupDispatcher, lookup.url(engine))).json);
      if (!ranks) return { reason: `its bootstrap server lists no usable rank yet. ${lookup.fix}` };
      engine.setRanks(ranks);
      this.#connectionsAtLookup = connections;
      this.#disconnectsAtLookup = disconnects;
      return undefined;
    } catch (error) {
      const code = errorCode(error);
      return { reason: `its bootstrap server cannot be reached (${code}). ${lookup.fix}`, code };
    }
  }
}

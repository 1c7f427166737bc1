// Checks one engine, and keeps its ranks, version, models and gauges up to date.

import type { Dispatcher } from "undici";
import { type Clock, sleep } from "../clock.ts";
import type { Connector } from "../connectors/connector.ts";
import type { Lookup } from "../connectors/deployment.ts";
import { faultOf, type Support } from "../connectors/releases.ts";
import { parseVersion } from "../connectors/versions.ts";
import { inBackground } from "../telemetry/background.ts";
import type { Logger } from "../telemetry/log.ts";
import type { Engine } from "./engine.ts";
import { GaugeReader } from "./gauges.ts";
import type { Outage } from "./health.ts";
import { frontDoorHeader, probe } from "./probe.ts";
import { errorCode, isShortage } from "./socket-errors.ts";

export const checkIntervalMs = 500;
const lookupRetries = 10;
const versionPaths = { vLLM: "/version", SGLang: "/server_info" };

export interface MonitorOptions {
  readonly clock: Clock;
  readonly connector: Connector;
  /** A guard makes no transfers of its own, so it only needs to know whether its engine is up. */
  readonly isGuard: boolean;
  readonly authorization: string | undefined;
  readonly logger: Logger;
}

interface FailedLookup {
  readonly reason: string;
  readonly code?: string;
}

const unfit = (reason: string): Outage => ({ kind: "unfit", reason });

/** vLLM has this route only in its development mode. Its core gives the answer, so a frozen one gives none. */
export async function saysPaused(
  { connections }: Engine,
  authorization: string | undefined,
): Promise<boolean> {
  try {
    const { json } = await connections.probe("/is_paused", { authorization });
    return (json as { is_paused?: unknown } | undefined)?.is_paused === true;
  } catch (error) {
    return errorCode(error) === "TimeoutError";
  }
}

export class Monitor {
  readonly #engine: Engine;
  readonly #options: MonitorOptions;
  readonly #lookup: Lookup | undefined;
  readonly #lookupDispatcher: Dispatcher;
  readonly #releases: Support | undefined;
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

  constructor(engine: Engine, options: MonitorOptions, lookupDispatcher: Dispatcher) {
    const deployment = options.isGuard ? undefined : options.connector.deployment;
    this.#engine = engine;
    this.#options = options;
    this.#lookup = engine.role === "prefill" ? deployment?.lookup : undefined;
    this.#lookupDispatcher = lookupDispatcher;
    this.#releases = deployment?.releases;
    this.#gauges = new GaugeReader(options.clock, engine, options.authorization);
  }

  /** Checks may overlap, so that one that hangs does not delay the engine's return. */
  async check(): Promise<void> {
    const { clock, connector, logger } = this.#options;
    const { health, models } = this.#engine;
    if (clock.now() < this.#patientUntil) return;
    this.#patientUntil = clock.now() + connector.server.slowestHealthMs(models.owner);
    const turn = ++this.#checksStarted;
    health.checkStarted();
    const verdict = await this.#examine();
    if (turn === this.#checksStarted && verdict) this.#patientUntil = 0;
    if (this.#stopped || turn < this.#latestApplied || !verdict) return;
    this.#latestApplied = turn;
    health.checkEnded(verdict === "up" ? undefined : verdict);
    if (verdict === "up") inBackground(this.#gauges.read(), logger);
  }

  stop(): void {
    this.#stopped = true;
  }

  /** Whether a connection is newer than the ranks' ids, as one always is after a restart. */
  get mayHaveNewIds(): boolean {
    return this.#lookup !== undefined && this.#connectionsAtLookup < this.#engine.connections.made;
  }

  /** If the ids cannot be had, the known ones stand: an old id can only hang a leg, until a later lookup shows it. */
  async refreshIds(): Promise<void> {
    const [{ made }, { disconnects }] = [this.#engine.connections, this.#engine.health];
    let retries = 0;
    while (this.#lookup && this.#connectionsAtLookup < made) {
      if (!(await this.#sharedLookup())) continue;
      const mayHaveRestarted = this.#disconnectsAtLookup < disconnects;
      if (!mayHaveRestarted || ++retries > lookupRetries) return;
      await sleep(this.#options.clock, checkIntervalMs);
    }
  }

  /** Undefined when the check shows nothing. */
  async #examine(): Promise<Outage | "up" | undefined> {
    const { health, connections, models } = this.#engine;
    const { authorization, connector, isGuard, clock } = this.#options;
    try {
      const extraMs = connector.server.slowestHealthMs(models.owner);
      // A /health that runs the model would hang on a paused engine, or use memory that it has given up.
      const path = extraMs > 0 && health.pause ? "/v1/models" : "/health";
      const { status, headers } = await connections.probe(path, { authorization, extraMs });
      health.hear(clock.now());
      if (headers[frontDoorHeader])
        return unfit("it is a pd-proxy, perhaps this one; give the engine's own host and port");
      if (status >= 300 && ![401, 403, 429].includes(status)) return unfit(`its ${path} answers ${status}`);
    } catch (error) {
      return health.judgeCheckError(errorCode(error));
    }
    const [unlisted, hasVersion] = await Promise.all([
      this.#sharedLookup(),
      this.#readVersion(),
      !isGuard && this.#readModels(),
    ]);
    // A leg can kill an engine of the wrong version, so one that is out stays out until it has given its own.
    const mayBeUnfit = this.#releases?.faults.some((fault) => fault.isFatal || fault.hidesFailedTransfers);
    if (!hasVersion && health.outage && mayBeUnfit) return undefined;
    if (unlisted?.code && isShortage(unlisted.code)) return undefined;
    const reason = this.#versionFault ?? unlisted?.reason;
    return reason ? unfit(reason) : "up";
  }

  /** A restart, which may bring another model, always brings a new connection. */
  async #readModels(): Promise<void> {
    const { connections, models } = this.#engine;
    const isNew = connections.made !== this.#connectionsAtModels;
    this.#connectionsAtModels = connections.made;
    const isDue = isNew || (models.isOlderThan() && !models.isLocked) || !(models.cards || models.isLocked);
    if (isDue) await models.read(this.#options.authorization);
  }

  /** False if the engine may have restarted, and did not answer. */
  async #readVersion(): Promise<boolean> {
    const engine = this.#engine;
    const { authorization, connector } = this.#options;
    const { disconnects } = engine.health;
    if (this.#disconnectsAtVersion === disconnects && !engine.isOut) return true;
    const path = versionPaths[connector.deployment.releases?.program ?? "vLLM"];
    const reply = await engine.connections.probe(path, { authorization }).catch(() => {});
    if (!reply) return false;
    this.#disconnectsAtVersion = disconnects;
    const version = parseVersion((reply.json as { version?: unknown } | undefined)?.version);
    const fault = version && this.#releases && faultOf(this.#releases, version);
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
    const [{ made }, { disconnects }] = [engine.connections, engine.health];
    try {
      const ask = (url: URL) => probe(this.#options.clock, this.#lookupDispatcher, url);
      const other = lookup.otherUrl(engine);
      const { json } = await ask(lookup.url(engine)).catch((error) =>
        other ? ask(other) : Promise.reject(error),
      );
      const ranks = lookup.read(json);
      if (!ranks) return { reason: `its bootstrap server lists no usable rank yet. ${lookup.fix}` };
      engine.setRanks(ranks);
      this.#connectionsAtLookup = made;
      this.#disconnectsAtLookup = disconnects;
      return undefined;
    } catch (error) {
      const code = errorCode(error);
      return { reason: `its bootstrap server cannot be reached (${code}). ${lookup.fix}`, code };
    }
  }
}

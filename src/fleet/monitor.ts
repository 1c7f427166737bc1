import type { Dispatcher } from "undici";
import type { Connector } from "../connectors/connector.ts";
import type { Engine } from "./engine.ts";
import { ModelList } from "./models.ts";
import { diagnose, errorCode, probe } from "./probe.ts";

export const checkIntervalMs = 500;
// Counted in checks, not seconds, so that a pause of the proxy's own is not taken for silence.
const checksUntilSilent = 10;

export interface MonitorOptions {
  /** Undefined for a guard, which only needs to know whether its engine is up. */
  readonly connector: Connector | undefined;
  readonly authorization: string | undefined;
  readonly lookupDispatcher: Dispatcher;
}

/** Keeps one engine's health, ranks and models up to date. */
export class Monitor {
  readonly models: ModelList;
  readonly #engine: Engine;
  readonly #options: MonitorOptions;
  readonly #lookup: Connector["lookup"];
  #checksStarted = 0;
  #latestApplied = 0;
  #connectionsAtLookup = -1;
  #connectionsAtModels = -1;
  #lookupInFlight: Promise<string | undefined> | undefined;
  #stopped = false;

  constructor(engine: Engine, options: MonitorOptions) {
    this.#engine = engine;
    this.#options = options;
    this.#lookup = engine.role === "prefill" ? options.connector?.lookup : undefined;
    this.models = new ModelList(engine);
  }

  /** Checks may overlap, so that one that hangs does not delay the engine's return. */
  async check(): Promise<void> {
    const engine = this.#engine;
    const turn = ++this.#checksStarted;
    if (++engine.silentChecks > checksUntilSilent && !engine.outage)
      engine.markOut("silent", "it does not answer");
    const verdict = await this.#examine();
    if (this.#stopped || turn < this.#latestApplied || !verdict) return;
    this.#latestApplied = turn;
    if (verdict === "up") engine.markUp();
    else engine.markOut(verdict.outage, verdict.reason);
  }

  stop(): void {
    this.#stopped = true;
  }

  /**
   * Reads the ranks' ids again if a connection is newer than they are, as one always is after a restart.
   * Gives the reason if they cannot be had.
   */
  async refreshIds(): Promise<string | undefined> {
    const connections = this.#engine.connections;
    while (this.#lookup && this.#connectionsAtLookup < connections) {
      const reason = await this.#sharedLookup();
      if (reason) return reason;
    }
    return undefined;
  }

  async #examine() {
    const engine = this.#engine;
    const { authorization, connector } = this.#options;
    try {
      const { status } = await probe(engine.pool, new URL(`${engine.url}/health`), authorization);
      engine.silentChecks = 0;
      if (status >= 300 && ![401, 403, 429].includes(status)) {
        return { outage: "unfit" as const, reason: `its /health answers ${status}` };
      }
    } catch (error) {
      const finding = diagnose(errorCode(error));
      if (!finding) engine.silentChecks = 0;
      // A busy engine may answer its legs and not its checks.
      return finding?.outage === "silent" && engine.silentChecks <= checksUntilSilent ? undefined : finding;
    }
    const [reason] = await Promise.all([
      this.#sharedLookup(),
      connector?.fragileDecode && this.#readModels(),
    ]);
    return reason ? { outage: "unfit" as const, reason } : "up";
  }

  async #readModels(): Promise<void> {
    const { connections } = this.#engine;
    const isDue = this.models.isStale && !this.models.isLocked;
    if (!isDue && connections === this.#connectionsAtModels) return;
    this.#connectionsAtModels = connections;
    await this.models.read(this.#options.authorization);
  }

  #sharedLookup(): Promise<string | undefined> {
    this.#lookupInFlight ??= this.#lookUp().finally(() => {
      this.#lookupInFlight = undefined;
    });
    return this.#lookupInFlight;
  }

  async #lookUp(): Promise<string | undefined> {
    const engine = this.#engine;
    const lookup = this.#lookup;
    if (!lookup) return undefined;
    const { connections } = engine;
    try {
      const ranks = lookup.read((await probe(this.#options.lookupDispatcher, lookup.url(engine))).json);
      if (!ranks) return `its bootstrap server lists no usable rank yet. ${lookup.fix}`;
      engine.setRanks(ranks);
      this.#connectionsAtLookup = connections;
      return undefined;
    } catch (error) {
      return `its bootstrap server cannot be reached (${errorCode(error)}). ${lookup.fix}`;
    }
  }
}

import { Agent } from "undici";
import type { Connector, Role } from "../connectors/connector.ts";
import { warnIfUnreachable } from "./advertised.ts";
import { Engine, type EngineOptions, type EngineSpec, keepAlive } from "./engine.ts";
import { checkIntervalMs, Monitor } from "./monitor.ts";

export interface FleetOptions extends EngineOptions {
  /** Undefined for a guard, which makes no transfers of its own. */
  readonly connector: Connector | undefined;
  readonly authorization: string | undefined;
}

export class Fleet {
  readonly engines: readonly Engine[];
  readonly #monitors: ReadonlyMap<Engine, Monitor>;
  readonly #options: FleetOptions;
  readonly #lookupDispatcher = new Agent(keepAlive);
  #timer: NodeJS.Timeout | undefined;

  constructor(specs: readonly EngineSpec[], options: FleetOptions) {
    const monitorOptions = { ...options, lookupDispatcher: this.#lookupDispatcher };
    this.#options = options;
    this.engines = specs.map((spec) => new Engine(spec, options));
    this.#monitors = new Map(this.engines.map((engine) => [engine, new Monitor(engine, monitorOptions)]));
  }

  /** Starts the health checks, and resolves after the first round or one interval, whichever is sooner. */
  start(): Promise<unknown> {
    const { connector, logger } = this.#options;
    for (const { name, role, url, ranks } of this.engines) {
      const advertised = ranks[0] && connector?.advertised(ranks[0], role);
      logger.info({ engine: name, role, url, advertised }, "engine configured");
    }
    this.#timer = setInterval(() => void this.#checkAll(), checkIntervalMs);
    return Promise.race([
      this.#checkAll(),
      new Promise((resolve) => setTimeout(resolve, checkIntervalMs).unref()),
    ]);
  }

  async stop(): Promise<void> {
    clearInterval(this.#timer);
    for (const monitor of this.#monitors.values()) monitor.stop();
    await Promise.all(
      [this.#lookupDispatcher, ...this.engines.map(({ pool }) => pool)].map((each) => each.destroy()),
    );
  }

  monitorOf(engine: Engine): Monitor {
    return this.#monitors.get(engine) as Monitor;
  }

  hasUsable(role: Role): boolean {
    return this.engines.some((engine) => engine.role === role && engine.usable);
  }

  /** The roles of this fleet that have no usable engine. */
  missingRoles(): Role[] {
    return [...new Set(this.engines.map(({ role }) => role))].filter((role) => !this.hasUsable(role));
  }

  /** Why no engine of a role can be used, by name and without addresses. */
  explainMissing(role: Role): string {
    const reasons = this.engines
      .filter((engine) => engine.role === role && !engine.usable)
      .slice(0, 8)
      .map(({ name, outage, reason }) => `${name}: ${outage ? reason : "it has too many unfinished legs"}`);
    return `No ${role} engine is usable (${reasons.join("; ").replace(/\.$/, "")}).`;
  }

  #checkAll(): Promise<unknown> {
    const { connector } = this.#options;
    return Promise.all(
      this.engines.map(async (engine) => {
        await this.monitorOf(engine).check();
        if (connector && !engine.outage) warnIfUnreachable(connector, engine, this.engines);
      }),
    );
  }
}

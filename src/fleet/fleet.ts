// One pool's engines: which of them there are, and when each is checked, drained and dropped.

import { isDeepStrictEqual } from "node:util";
import { Agent } from "undici";
import { atMost, every } from "../clock.ts";
import type { EngineRole } from "../connectors/peer.ts";
import { inBackground } from "../telemetry/background.ts";
import { type Logger, muted } from "../telemetry/log.ts";
import { warnIfUnreachable } from "./advertised.ts";
import { keepAlive } from "./connections.ts";
import {
  Engine,
  type EngineId,
  type EngineOptions,
  type EngineSpec,
  type Rank,
  type RankId,
} from "./engine.ts";
import { checkIntervalMs, Monitor, type MonitorOptions } from "./monitor.ts";

export type FleetOptions = EngineOptions & MonitorOptions;

/** An engine that the fleet should have. */
export interface Wanted {
  readonly spec: EngineSpec;
  readonly sources: readonly string[];
  /** `move` also takes its streams to other engines. */
  readonly drain: boolean | "move";
}

/** An engine and its replacement may share a name for a while. */
export interface FleetListener {
  joined?(engine: Engine): void;
  left?(engine: Engine): void;
  ticked?(): void;
}

interface Membership {
  readonly monitor: Monitor;
  readonly firstCheck: Promise<unknown>;
  wanted: Wanted;
  /** No source lists it any more, so it is dropped once it is idle. */
  isLeaving: boolean;
}

// The longest that an outgoing engine keeps serving while a new one has its first health check.
const handoverMs = 1000;
// A refused connection costs little, so an engine that is not listening yet is tried at each tick.
const ticksPerCheck = 2;
export const tickIntervalMs = checkIntervalMs / ticksPerCheck;

// A large model takes minutes to load.
const expectedBackMs = 600_000;

const isOutgoing = ({ wanted, isLeaving }: Membership) => wanted.drain || isLeaving;

export class Fleet {
  readonly #engines: Engine[] = [];
  /** Always the same array, changed in place. It includes the engines that are draining. */
  readonly engines: readonly Engine[] = this.#engines;
  /** Resolves once the latest update has taken effect. */
  settled: Promise<void> = Promise.resolve();
  /** What the latest update asked for. */
  wanted: readonly Wanted[] = [];
  /** Rises when an engine joins, restarts, has its cache emptied, changes its ranks or is dropped. */
  changes = 0;
  /** Set where another process checks the engines, and says which need no check from this one. */
  isVouchedFor: ((engine: Engine) => boolean) | undefined;
  readonly #byId = new Map<EngineId, Engine>();
  readonly #ranks = new Map<RankId, Rank>();
  readonly #logger: Logger;
  readonly #memberships = new WeakMap<Engine, Membership>();
  readonly #listeners: FleetListener[] = [];
  readonly #options: FleetOptions;
  readonly #lookupDispatcher = new Agent(keepAlive);
  /** Engines that left while they were out. One that restarts may be listed again under another name. */
  #departed: Engine[] = [];
  #ticks = 0;
  #stopTicking: (() => void) | undefined;

  constructor(options: FleetOptions) {
    this.#options = options;
    this.#logger = options.isMirror ? muted(options.logger) : options.logger;
  }

  /** Starts the health checks, and resolves after the first round or one interval, whichever is sooner. */
  start(): Promise<unknown> {
    const { clock } = this.#options;
    this.#stopTicking = every(clock, tickIntervalMs, () => this.#tick());
    return atMost(clock, checkIntervalMs, this.settled);
  }

  async stop(): Promise<void> {
    this.#stopTicking?.();
    for (const engine of this.engines) this.monitorOf(engine).stop();
    const dispatchers = this.engines.map(({ connections }) => connections.dispatcher);
    await Promise.all([this.#lookupDispatcher, ...dispatchers].map((each) => each.destroy()));
  }

  listen(listener: FleetListener): void {
    this.#listeners.push(listener);
  }

  /** Makes this the whole fleet. An engine whose name or settings have changed is replaced by a new one. */
  update(fleet: readonly Wanted[]): void {
    this.wanted = fleet;
    const bySpec = new Map(this.engines.map((engine) => [this.#membershipOf(engine).wanted.spec, engine]));
    const staying = new Set(
      fleet.map((wanted) => {
        const engine = bySpec.get(wanted.spec) ?? this.#withEqual(wanted.spec) ?? this.#add(wanted);
        this.#membershipOf(engine).wanted = wanted;
        return engine;
      }),
    );
    for (const engine of this.engines) {
      const membership = this.#membershipOf(engine);
      membership.isLeaving = !staying.has(engine);
      if (!isOutgoing(membership)) engine.health.setDraining(false);
    }
    const outgoing = this.engines.filter((engine) => isOutgoing(this.#membershipOf(engine)));
    // Were these drained at once, swapping a role's only engine would leave a moment with none.
    const firstChecks = [...staying].map((engine) => this.#membershipOf(engine).firstCheck);
    this.settled = Promise.all(firstChecks).then(() => {
      for (const engine of outgoing) engine.health.setDraining(isOutgoing(this.#membershipOf(engine)));
    });
  }

  engineOf(id: EngineId): Engine | undefined {
    return this.#byId.get(id);
  }

  /** Undefined for a rank that has left. */
  rankOf(id: RankId): Rank | undefined {
    const known = this.#ranks.get(id);
    // An engine's ranks change when it restarts.
    if (known?.engine.ranks.includes(known)) return known;
    const rank = this.engineOf(id.slice(0, id.lastIndexOf("#")))?.ranks.find((each) => each.id === id);
    if (rank) this.#ranks.set(id, rank);
    return rank;
  }

  /** Works for an engine that has left, too. */
  monitorOf(engine: Engine): Monitor {
    return this.#membershipOf(engine).monitor;
  }

  standingOf(engine: Engine): { sources: readonly string[]; isLeaving: boolean } {
    const { wanted, isLeaving } = this.#membershipOf(engine);
    return { sources: wanted.sources, isLeaving };
  }

  hasUsable(role: EngineRole): boolean {
    return this.engines.some((engine) => engine.role === role && engine.usable);
  }

  hasInService(role: EngineRole): boolean {
    return this.engines.some((engine) => engine.role === role && engine.isInService);
  }

  /** Whether an engine has become usable at this time or later. */
  hasGainedEngine(since: number): boolean {
    return this.engines.some(({ isInService, health }) => isInService && health.usableAt >= since);
  }

  /** Whether a suitable engine is paused or has served until lately, and nobody has taken it out of service. */
  expectsBack(suits: (engine: Engine) => boolean): boolean {
    const isExpected = (engine: Engine) =>
      (this.#wasLostLately(engine) || (engine.isInService && !engine.usable)) &&
      !this.#membershipOf(engine).wanted.drain &&
      suits(engine);
    return this.engines.some(isExpected) || this.#departed.some(isExpected);
  }

  /** Why no engine of a role can be used, by name and without addresses. */
  explainMissing(role: EngineRole): string {
    const reasons = this.engines
      .filter((engine) => engine.role === role && !engine.usable)
      .slice(0, 8)
      .map((engine) => `${engine.name}: ${whyUnusable(engine)}`);
    return `No ${role} engine is usable (${reasons.join("; ").replace(/\.$/, "") || "none discovered yet"}).`;
  }

  #wasLostLately({ health }: Engine): boolean {
    return health.outage !== undefined && this.#options.clock.now() - health.lostAt < expectedBackMs;
  }

  #membershipOf(engine: Engine): Membership {
    return this.#memberships.get(engine) as Membership;
  }

  #withEqual(spec: EngineSpec): Engine | undefined {
    return this.engines.find(
      (each) => each.name === spec.name && isDeepStrictEqual(this.#membershipOf(each).wanted.spec, spec),
    );
  }

  #add(wanted: Wanted): Engine {
    const { connector, isGuard, clock } = this.#options;
    const place = this.#departed.findIndex((departed) => departed.role === wanted.spec.role);
    const [replaced] = place >= 0 ? this.#departed.splice(place, 1) : [];
    const engine = new Engine(
      wanted.spec,
      { ...this.#options, onChange: () => this.changes++ },
      replaced?.health.lostAt,
    );
    const { name, role, url, ranks } = engine;
    const advertised = ranks[0] && !isGuard ? connector.deployment.advertised(ranks[0], role) : undefined;
    this.#logger.info(
      { engine: name, role, url, advertised, source: wanted.sources[0] },
      "engine configured",
    );
    const monitor = new Monitor(engine, this.#options, this.#lookupDispatcher);
    const firstCheck = atMost(clock, handoverMs, this.#check(engine, monitor));
    this.#memberships.set(engine, { monitor, firstCheck, wanted, isLeaving: false });
    this.#engines.push(engine);
    this.#byId.set(engine.id, engine);
    this.changes++;
    engine.health.setDraining(wanted.drain);
    for (const listener of this.#listeners) listener.joined?.(engine);
    return engine;
  }

  #drop(engine: Engine): void {
    this.#engines.splice(this.#engines.indexOf(engine), 1);
    if (this.engineOf(engine.id) === engine) this.#byId.delete(engine.id);
    this.#ranks.clear();
    this.changes++;
    if (engine.isOut) this.#departed.push(engine);
    this.monitorOf(engine).stop();
    inBackground(engine.connections.dispatcher.close(), this.#options.logger);
    this.#logger.info({ engine: engine.name, url: engine.url }, "engine left");
    for (const listener of this.#listeners) listener.left?.(engine);
  }

  #tick(): void {
    const isCheckDue = ++this.#ticks % ticksPerCheck === 0;
    this.#departed = this.#departed.filter((engine) => this.#wasLostLately(engine));
    for (const engine of [...this.engines]) {
      const { isLeaving, monitor } = this.#membershipOf(engine);
      if (isLeaving && engine.health.isDraining && engine.isIdle) this.#drop(engine);
      else if ((isCheckDue || engine.health.outage?.kind === "gone") && !this.isVouchedFor?.(engine))
        inBackground(this.#check(engine, monitor), this.#options.logger);
    }
    for (const listener of this.#listeners) listener.ticked?.();
  }

  async #check(engine: Engine, monitor: Monitor): Promise<void> {
    const { connector, isGuard, isMirror } = this.#options;
    await monitor.check();
    if (!isGuard && !isMirror && !engine.isOut) warnIfUnreachable(connector, engine, this.engines);
  }
}

export const stallReason =
  "it has work and makes no progress, so it may be paused or frozen. It gets no more while another can serve";

export function whyUnusable({ health: { outage, isDraining, pause } }: Engine): string {
  if (outage) return isDraining ? `it is draining, and ${outage.reason}` : outage.reason;
  if (isDraining) return "it is draining";
  return `it is ${pause}; POST /admin/fleet/resume ends a pause, and /admin/fleet/wake_up a sleep`;
}

// A pool: one connector with its engines, their links and their placer. A guard is a pool of one engine.

import type { Connector, HoldTerms } from "../connectors/connector.ts";
import type { EngineRole } from "../connectors/peer.ts";
import type { Engine } from "../fleet/engine.ts";
import { Fleet, type FleetOptions } from "../fleet/fleet.ts";
import { Links } from "../fleet/links.ts";
import { Constraints } from "../placement/constraints.ts";
import { LocalPlacer, type PlacerOptions } from "../placement/local-placer.ts";
import type { Demand, Placer } from "../placement/placer.ts";
import { SharedPlacer } from "../placement/shared-placer.ts";
import type { Logger } from "../telemetry/log.ts";
import type { Survey } from "../telemetry/metrics.ts";
import { Workload } from "./workload.ts";

export interface PoolOptions
  extends FleetOptions,
    Pick<PlacerOptions, "policy" | "queueTimeoutMs" | "localPrefillTokens" | "maxDetachedLegs"> {
  /** Undefined for the pool that flags and top-level keys describe. */
  readonly label: string | undefined;
  /** Those that it needs a usable engine of. The last one answers. */
  readonly roles: readonly EngineRole[];
  /** Whether sequential legs are sent at once where that is safe. */
  readonly overlapsLegs: boolean;
  /** Whether a decode engine serves a request alone when no pair can. */
  readonly fallsBack: boolean;
  readonly trustsTransfers: boolean;
  readonly checksLinks: boolean;
  /** Whether another process may schedule for it. */
  readonly mayFollow: boolean;
  /** The hold, where the operator gave it. */
  readonly kvHoldMs: number | undefined;
}

export const defaultPoolName = "default";

export class Pool {
  readonly name: string;
  readonly options: PoolOptions;
  readonly connector: Connector;
  readonly logger: Logger;
  readonly fleet: Fleet;
  readonly links: Links;
  readonly placer: Placer;
  /** The same as `placer`, in a pool that may follow a scheduler. */
  readonly sharedPlacer: SharedPlacer | undefined;
  /** When each prefill engine was left with a decode leg that waits for KV which it never made. */
  readonly strandedAt = new WeakMap<Engine, number[]>();
  readonly #view: PlacerOptions;
  readonly #local: LocalPlacer;
  readonly #workloads: ReadonlyMap<EngineRole, Workload>;

  constructor(options: PoolOptions) {
    const { label, connector } = options;
    const logger = label ? options.logger.child({ pool: label }) : options.logger;
    const fleet = new Fleet({ ...options, logger });
    const links = new Links(options.trustsTransfers);
    fleet.listen({ left: (engine) => links.forget(engine) });
    this.name = label ?? defaultPoolName;
    this.options = options;
    this.connector = connector;
    this.logger = logger;
    this.fleet = fleet;
    this.links = links;
    this.#view = {
      ...options,
      engines: fleet.engines,
      fleetChanges: () => fleet.changes,
      links,
      kvHoldMs: this.holdOf().ms,
      transfersOnlyMisses: connector.kv.transfersOnlyMisses === true,
      rankOf: (id) => fleet.rankOf(id),
    };
    const local = new LocalPlacer(this.#view);
    this.sharedPlacer = options.mayFollow ? new SharedPlacer(this.name, local, options.clock) : undefined;
    this.placer = this.sharedPlacer ?? local;
    this.#local = local;
    const roles = options.isGuard || options.isMirror ? [] : options.roles;
    this.#workloads = new Map(roles.map((role) => [role, new Workload()]));
    fleet.listen({ ticked: () => this.#sampleWorkloads() });
  }

  /** The figures that only a scheduler has. They are empty elsewhere, so that replicas' series do not add up. */
  survey(): Survey {
    if (this.isFollowing || this.#workloads.size === 0) return { roles: [], engines: [] };
    const { queuedMs, cachedTokensOf } = this.#local.survey();
    const roles = Array.from(this.#workloads, ([role, workload]) => {
      const heldMs = role === "decode" ? 0 : queuedMs;
      return { role, queuedMs: workload.queuedMs(heldMs), enginesWanted: workload.enginesWanted(heldMs) };
    });
    const engines = this.fleet.engines.map(({ name, role, ranks }) => ({
      name,
      role,
      cachedTokens: Math.round(ranks.reduce((sum, rank) => sum + cachedTokensOf(rank), 0)),
    }));
    return { roles, engines };
  }

  /** Whether another process schedules for it now, and so makes the routine checks of its links. */
  get isFollowing(): boolean {
    return this.sharedPlacer?.line !== undefined;
  }

  /** The role of the engines that answer callers. */
  get answeringRole(): EngineRole {
    return this.options.roles.at(-1) as EngineRole;
  }

  /** A name for the engine that no other pool's has, for the ids of the responses that it stores. */
  addressOf({ name }: Engine): string {
    return this.options.label ? `${this.options.label}.${name}` : name;
  }

  constraintsFor(demand: Demand): Constraints {
    return new Constraints(this.#view, demand);
  }

  /** A guard knows only its own engine, whose release it takes the prefill engine to run. */
  holdOf(holder?: Engine): HoldTerms & { readonly ms: number } {
    const { isGuard, kvHoldMs: given } = this.options;
    const terms = this.connector.kv.hold((isGuard ? this.fleet.engines[0] : holder)?.version);
    const stated = holder?.statedHoldMs;
    return { ...terms, ms: given ? Math.min(given, stated ?? given) : (stated ?? 1000 * terms.seconds) };
  }

  /** A follower samples too, and so has something to go by if it is elected. */
  #sampleWorkloads(): void {
    for (const [role, workload] of this.#workloads)
      workload.sample(this.fleet.engines.filter((engine) => engine.role === role));
  }
}

/** A pool that is draining may have left its name to a newer one. */
export const poolNamed = (pools: readonly Pool[], name: string): Pool | undefined =>
  pools.findLast((pool) => pool.name === name);

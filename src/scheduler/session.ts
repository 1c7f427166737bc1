// A scheduler's side of its connection to one front end. It mirrors that front end's leases, and they end with it.

import type { Clock } from "../clock.ts";
import type { Engine, EngineId } from "../fleet/engine.ts";
import type { Link } from "../fleet/links.ts";
import { tiers } from "../placement/constraints.ts";
import type { KeyLimits } from "../placement/key-limits.ts";
import type { FromScheduler, LeaseId, ToScheduler } from "../placement/messages.ts";
import type { Demand, Lease } from "../placement/placer.ts";
import type { Ticket } from "../placement/ticket.ts";
import { type Pool, poolNamed } from "../pool/pool.ts";
import type { Channel } from "./channel.ts";
import { keepLimitsFor } from "./limits.ts";
import type { PrefixMerger } from "./prefix-merger.ts";
import { VerdictExchange } from "./verdicts.ts";
import type { View, ViewMessage } from "./views.ts";

export interface SessionOptions {
  readonly clock: Clock;
  readonly pools: readonly Pool[];
  readonly prefixes: PrefixMerger;
  readonly keyLimits: KeyLimits;
  /** A replica reports its own load. A worker's is this process's. */
  readonly peer: "replica" | "worker";
}

/** What the front end has said of one pool. */
interface Outlook {
  readonly pool: Pool;
  view: Map<EngineId, number | null>;
  /** Changed in place, so that the demands that wait follow it. */
  readonly standing: { readonly key: string; readonly tiers: Map<EngineId, number> };
  fleetChanges: number;
  stalled: Engine[];
}

interface Mirrored {
  readonly pool: Pool;
  readonly lease: Lease;
  /** Absent for a lease whose age is unknown. */
  readonly grantedAt: number | undefined;
}

let sessions = 0;

export class Session {
  readonly #options: SessionOptions;
  readonly #channel: Channel;
  readonly #key = `session ${++sessions}`;
  readonly #verdicts: VerdictExchange;
  readonly #endUses: () => void;
  /** By pool name, and kept for a pool that this process may yet get. */
  readonly #views = new Map<string, View>();
  readonly #outlooks = new Map<string, Outlook>();
  readonly #tickets = new Map<LeaseId, Ticket<Lease>>();
  readonly #leases = new Map<LeaseId, Mirrored>();

  constructor(options: SessionOptions, channel: Channel) {
    this.#options = options;
    this.#channel = channel;
    this.#verdicts = new VerdictExchange(channel, options.pools, "scheduler");
    this.#endUses = keepLimitsFor(options.keyLimits, channel);
    const leaseOf = (id: LeaseId) => this.#leases.get(id)?.lease;
    channel.on<ToScheduler | ViewMessage>({
      place: ([, id, pool, demand]) => this.#place(id, this.#outlooks.get(pool), demand),
      hold: ([, id, name, decode, prefill, work]) => {
        const pool = this.#outlooks.get(name)?.pool;
        if (pool?.fleet.rankOf(decode) && (!prefill || pool.fleet.rankOf(prefill)))
          this.#mirror(
            id,
            pool,
            pool.placer.claim(decode, prefill ?? undefined, work ?? undefined),
            undefined,
          );
      },
      prefillDone: ([, id, usage]) => leaseOf(id)?.prefillDone(usage ?? undefined),
      moveTo: ([, id, decode]) => leaseOf(id)?.moveTo(decode),
      firstToken: ([, id]) => this.#firstToken(this.#leases.get(id)),
      detach: ([, id, role]) => leaseOf(id)?.detach(role),
      end: ([, id]) => this.#end(id),
      prefixes: ([, name, prefixes]) => {
        const pool = this.#outlooks.get(name)?.pool;
        if (pool) options.prefixes.add(pool, prefixes);
      },
      view: ([, name, view]) => {
        this.#views.set(name, view);
        this.tick(name);
      },
    });
  }

  /** `changed` names a pool of which there is a new view. */
  tick(changed?: string): void {
    const { pools } = this.#options;
    for (const [name, outlook] of this.#outlooks)
      if (poolNamed(pools, name) !== outlook.pool) this.#outlooks.delete(name);
    for (const pool of pools) {
      const view = this.#views.get(pool.name);
      if (!view || poolNamed(pools, pool.name) !== pool) continue;
      const outlook = this.#outlooks.getOrInsertComputed(pool.name, () => this.#newOutlook(pool));
      const isDue = pool.name === changed || outlook.fleetChanges !== pool.fleet.changes;
      if (isDue) this.#review(outlook, view);
      this.#verdicts.send(pool, (id) => outlook.view.has(id), isDue);
    }
  }

  end(): void {
    this.#endUses();
    // Ending a lease would grant a ticket that still waited.
    for (const ticket of this.#tickets.values()) ticket.onSettled = undefined;
    for (const ticket of this.#tickets.values()) ticket.withdraw();
    for (const ticket of this.#tickets.values()) ticket.result?.end();
    for (const { lease } of this.#leases.values()) lease.end();
    for (const outlook of this.#outlooks.values()) this.#review(outlook, []);
  }

  #newOutlook(pool: Pool): Outlook {
    return {
      pool,
      view: new Map(),
      standing: { key: this.#key, tiers: new Map() },
      fleetChanges: -1,
      stalled: [],
    };
  }

  #review(outlook: Outlook, view: View): void {
    const { pool, standing } = outlook;
    outlook.view = new Map(view);
    outlook.fleetChanges = pool.fleet.changes;
    standing.tiers.clear();
    for (const { id } of pool.fleet.engines) {
      const tier = outlook.view.get(id) ?? tiers.excluded;
      if (tier > 0) standing.tiers.set(id, tier);
    }
    // A stall is seen only by those who have legs on the engine, and concerns everyone.
    for (const engine of outlook.stalled) engine.stallWitnesses--;
    outlook.stalled = pool.fleet.engines.filter(({ id }) => (outlook.view.get(id) ?? 0) >= tiers.stalled);
    for (const engine of outlook.stalled) engine.stallWitnesses++;
  }

  #place(id: LeaseId, outlook: Outlook | undefined, demand: Demand): void {
    if (!outlook) {
      this.#answer(["declined", id]);
      return;
    }
    const { pool, standing } = outlook;
    const grant = (lease: Lease | undefined) => {
      this.#tickets.delete(id);
      if (lease) this.#mirror(id, pool, lease, this.#options.clock.now());
      this.#answer(
        lease ? ["granted", id, lease.decode, lease.prefill ?? null, lease.slice ?? null] : ["declined", id],
      );
    };
    const ticket = pool.placer.place(Object.assign(demand, { standing }));
    if (ticket.isSettled) grant(ticket.result);
    else {
      this.#tickets.set(id, ticket);
      ticket.onSettled = grant;
      ticket.whenWaiting(() => this.#answer(["queued", id], false));
    }
  }

  #answer(answer: FromScheduler, isUrgent = true): void {
    this.#channel.send(answer, isUrgent);
  }

  #mirror(id: LeaseId, pool: Pool, lease: Lease, grantedAt: number | undefined): void {
    if (this.#options.peer === "replica") lease.lend();
    this.#leases.set(id, { pool, lease, grantedAt });
  }

  #firstToken(mirrored: Mirrored | undefined): void {
    mirrored?.lease.firstToken();
    const link = mirrored?.grantedAt !== undefined && linkOf(mirrored);
    if (!link) return;
    // Link checks lean on what traffic has shown, and this process may have none of its own.
    link.hasCarried = true;
    link.worked(mirrored.grantedAt as number);
  }

  #end(id: LeaseId): void {
    const ticket = this.#tickets.get(id);
    const mirrored = this.#leases.get(id);
    this.#tickets.delete(id);
    this.#leases.delete(id);
    if (ticket) ticket.onSettled = undefined;
    ticket?.withdraw();
    mirrored?.lease.end();
  }
}

function linkOf({ pool: { fleet, links }, lease }: Mirrored): Link | undefined {
  const [prefill, decode] = [lease.prefill && fleet.rankOf(lease.prefill), fleet.rankOf(lease.decode)];
  return prefill && decode && links.between(prefill.engine, decode.engine);
}

import type { Role } from "../connectors/connector.ts";
import type { Engine, Rank } from "../fleet/engine.ts";
import type { Policy } from "./policies.ts";

export interface Wishes {
  /** Engines that already failed this request. They are chosen only when no other is usable. */
  readonly avoid?: ReadonlySet<Engine>;
  /** The prefill ranks that the caller named. */
  readonly named?: readonly Rank[];
  /** Whether the engine can serve this request at all. */
  accepts(engine: Engine): boolean;
}

export class Scheduler {
  readonly #engines: readonly Engine[];
  readonly #policy: Policy;
  #turn = 0;

  constructor(engines: readonly Engine[], policy: Policy) {
    this.#engines = engines;
    this.#policy = policy;
  }

  /** The best usable rank of a role, without taking its turn. */
  peek(role: Role, wishes: Wishes, now: number): Rank | undefined {
    const { avoid, named } = wishes;
    let best: Rank | undefined;
    let bestTier = Number.POSITIVE_INFINITY;
    for (const engine of this.#engines) {
      if (engine.role !== role || !engine.usable || !wishes.accepts(engine)) continue;
      const tier = (avoid?.has(engine) ? 2 : 0) + (engine.isDoubtful(now) ? 1 : 0);
      if (tier > bestTier) continue;
      for (const rank of engine.ranks) {
        if (named && role === "prefill" && !named.includes(rank)) continue;
        if (best && tier === bestTier && this.#policy(rank, best) >= 0) continue;
        best = rank;
        bestTier = tier;
      }
    }
    return best;
  }

  choose(role: Role, wishes: Wishes, now: number): Rank | undefined {
    const rank = this.peek(role, wishes, now);
    if (!rank) return undefined;
    rank.lastTurn = ++this.#turn;
    rank.engine.legStarted();
    return rank;
  }
}

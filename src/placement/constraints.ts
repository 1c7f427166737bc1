// Which ranks can serve one demand, and which of those are preferred.

import type { Clock } from "../clock.ts";
import type { EngineRole } from "../connectors/peer.ts";
import type { Engine, Rank } from "../fleet/engine.ts";
import type { Links } from "../fleet/links.ts";
import type { Demand } from "./placer.ts";

/** The facts that placement reads. */
export interface FleetView {
  readonly clock: Clock;
  readonly engines: readonly Engine[];
  /** Stands still for as long as the engines, their ranks and their restart epochs do. */
  fleetChanges(): number;
  readonly links: Links;
  readonly maxDetachedLegs: number;
}

/** A policy chooses only among the ranks of the lowest tier. A rank's tier is the sum of those that apply. */
export const tiers = { doubtful: 1, avoided: 2, stalled: 4, excluded: Number.POSITIVE_INFINITY };

export class Constraints {
  readonly demand: Demand;
  readonly #view: FleetView;
  /** The partner found for one prefill engine usually suits the next. */
  #partner: Engine | undefined;

  constructor(view: FleetView, demand: Demand) {
    this.#view = view;
    this.demand = demand;
  }

  sharesModel(prefill: Engine, decode: Engine): boolean {
    const { model } = this.demand;
    if (decode.role !== "decode" || !prefill.models.mayServe(model)) return false;
    return decode.models.mayServe(model) && prefill.models.sharesBase(decode.models, model);
  }

  canPair(prefill: Engine, decode: Engine): boolean {
    return (
      this.sharesModel(prefill, decode) &&
      !this.#view.links.faultFor(prefill, decode, this.demand.isChat === true)
    );
  }

  /** `prefill` is the engine that a decode rank must pair with. */
  tierOf(rank: Rank, now: number, prefill?: Engine): number {
    const { engine } = rank;
    const { model, want, named, avoid } = this.demand;
    const { links, maxDetachedLegs } = this.#view;
    const needsPartner = want === "pair" && engine.role === "prefill";
    // A paused engine's front end still answers. One that is pausing must first come to rest.
    const isOpen =
      engine.usable || (this.demand.isLight && engine.isInService && engine.health.pause === "paused");
    if (!isOpen || !engine.models.mayServe(model)) return tiers.excluded;
    if (prefill && !this.canPair(prefill, engine)) return tiers.excluded;
    if (needsPartner && (named?.includes(rank.id) === false || !this.#hasPartner(engine)))
      return tiers.excluded;
    const isDoubtful =
      engine.health.isUnheard ||
      engine.health.isBreakerOpen(now) ||
      engine.claims.detachedLegs >= maxDetachedLegs ||
      (needsPartner ? this.#hasOnlyDoubtfulLinks(engine) : prefill && links.isInDoubt(prefill, engine));
    return (
      (rank.progress.activity === "working" && engine.stallWitnesses === 0 ? 0 : tiers.stalled) +
      (avoid?.includes(engine.id) ? tiers.avoided : 0) +
      (isDoubtful ? tiers.doubtful : 0) +
      this.#standingOf(engine)
    );
  }

  #standingOf({ id }: Engine): number {
    const tiers = this.demand.standing?.tiers;
    return (tiers?.size && tiers.get(id)) || 0;
  }

  /** The ranks of the lowest tier, in a role or else in the first role that the demand needs. */
  best(role?: EngineRole, prefill?: Engine): { ranks: Rank[]; tier: number } {
    const { want } = this.demand;
    const { engines, clock } = this.#view;
    const now = clock.now();
    let best = { ranks: [] as Rank[], tier: tiers.excluded };
    role ??= want === "any" ? undefined : want === "pair" ? "prefill" : want;
    for (const engine of engines) {
      if (role && engine.role !== role) continue;
      const lastResort = !role && engine.role === "prefill" ? 2 * tiers.stalled : 0;
      for (const rank of engine.ranks) {
        const tier = this.tierOf(rank, now, prefill) + lastResort;
        if (tier < best.tier) best = { ranks: [rank], tier };
        else if (tier === best.tier && tier !== tiers.excluded) best.ranks.push(rank);
      }
    }
    return best;
  }

  /** Whether `best` would give any rank, for a demand that wants a pair or a plain engine. */
  get hasAny(): boolean {
    const { engines, clock } = this.#view;
    const [role, now] = [this.demand.want === "pair" ? "prefill" : "plain", clock.now()];
    return engines.some(
      (engine) =>
        engine.role === role && engine.ranks.some((rank) => this.tierOf(rank, now) !== tiers.excluded),
    );
  }

  #hasPartner(prefill: Engine): boolean {
    const suits = (decode: Engine) =>
      decode.usable && this.canPair(prefill, decode) && this.#standingOf(decode) !== tiers.excluded;
    if (!this.#partner || !suits(this.#partner)) this.#partner = this.#view.engines.findLast(suits);
    return this.#partner !== undefined;
  }

  #hasOnlyDoubtfulLinks(prefill: Engine): boolean {
    const { links, engines } = this.#view;
    if (!links.isInDoubt(prefill)) return false;
    return !engines.some(
      (decode) => decode.usable && this.canPair(prefill, decode) && !links.isInDoubt(prefill, decode),
    );
  }
}

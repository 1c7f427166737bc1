// A view is one front end's engines in a pool, each with how unwilling it is to use that engine.

import type { Engine, EngineId } from "../fleet/engine.ts";
import { tiers } from "../placement/constraints.ts";
import type { Pool } from "../pool/pool.ts";

/** JSON has no infinity, so null stands for an engine that it cannot use. */
export type View = [engine: EngineId, tier: number | null][];
export type ViewMessage = [kind: "view", pool: string, view: View];

/** A pause is left out, since every process hears of one before its next request. */
function tierOf({ isInService, isStalled, health }: Engine, now: number): number | null {
  if (!isInService) return null;
  return (
    (isStalled ? tiers.stalled : 0) + (health.isUnheard || health.isBreakerOpen(now) ? tiers.doubtful : 0)
  );
}

export const viewOf = ({ fleet }: Pool, now: number): View =>
  fleet.engines.map((engine) => [engine.id, tierOf(engine, now)]);

export const isCurrent = (view: View | undefined, { fleet: { engines } }: Pool, now: number): boolean =>
  view?.length === engines.length &&
  engines.every((engine, at) => view[at]?.[0] === engine.id && view[at][1] === tierOf(engine, now));

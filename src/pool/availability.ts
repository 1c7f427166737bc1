// Whether a pool can serve, and the words for why it cannot.

import type { EngineRole } from "../connectors/peer.ts";
import { shorten } from "../faults/problem.ts";
import type { Engine } from "../fleet/engine.ts";
import type { Blockage } from "../fleet/links.ts";
import type { Demand } from "../placement/placer.ts";
import type { Pool } from "./pool.ts";

export function missingRoles({ options, fleet }: Pool): EngineRole[] {
  return options.roles.filter((role) => !fleet.hasInService(role));
}

/** Undefined while it can serve some request. */
export function whyNotReady(pool: Pool): string | undefined {
  const { options, fleet, connector } = pool;
  const missing = missingRoles(pool).filter((role) => role === "decode" || !options.fallsBack);
  if (missing.length > 0) return missing.map((role) => fleet.explainMissing(role)).join(" ");
  const blockage = options.fallsBack ? undefined : blockageFor(pool, { want: "pair" });
  return blockage?.sparesDecode && connector.kv.servesAlone ? undefined : blockage?.message;
}

/** A pool's own words are enough where it is the only one. */
export const aboutPool = ({ options }: Pool, text: string): string =>
  options.label ? `In the pool ${options.label}: ${text}` : text;

/** Whether a prefill would be wasted now, because no decode engine could read its KV, and one will again. */
export function awaitsDecode({ fleet }: Pool, model: string | undefined): boolean {
  const serves = ({ role, usable, models }: Engine) => role === "decode" && usable && models.mayServe(model);
  const reads = (engine: Engine) =>
    serves(engine) && engine.ranks.some(({ progress }) => progress.activity !== "paused");
  return !fleet.engines.some(reads) && fleet.engines.some(serves);
}

/** Why a decode engine should serve alone a demand that no pair can, if it should. */
export function reasonToDecodeAlone(pool: Pool, demand: Demand): string | undefined {
  if (demand.want !== "pair" || demand.named) return undefined;
  const isSpared = pool.connector.kv.servesAlone && blockageFor(pool, demand)?.sparesDecode;
  if (!pool.options.fallsBack && !isSpared) return undefined;
  return hasPrefillFor(pool, demand) ? "link_broken" : "no_prefill_engine";
}

export function whyUnplaced(pool: Pool, demand: Demand): string {
  const { fleet } = pool;
  const lacksPrefill = demand.want === "pair" && !hasPrefillFor(pool, demand);
  const role = lacksPrefill ? "prefill" : pool.answeringRole;
  if (lacksPrefill && demand.named) {
    return `The prefill engine that kv_transfer_params names, ${namedBy(pool, demand)?.name}, is not usable for this request.`;
  }
  if (!fleet.hasUsable(role)) return fleet.explainMissing(role);
  const model =
    demand.model === undefined ? "the prefill engines' model" : `the model ${shorten(demand.model)}`;
  const base = role === "decode" ? " on the same base model" : "";
  return (
    blockageFor(pool, demand)?.message ??
    `No usable ${role} engine serves ${model}${base}. Start one that does.`
  );
}

/** Whether an engine that is out could serve the demand once it is back. */
export function couldServe(pool: Pool, demand: Demand, engine: Engine): boolean {
  const isExcluded = engine.role === "prefill" && demand.named && namedBy(pool, demand) !== engine;
  return !isExcluded && engine.models.mayServe(demand.model);
}

const namedBy = ({ fleet }: Pool, { named }: Demand) => named?.[0] && fleet.rankOf(named[0])?.engine;

function hasPrefillFor({ fleet }: Pool, { model, named }: Demand): boolean {
  return fleet.engines.some(
    ({ role, usable, models, ranks }) =>
      role === "prefill" &&
      usable &&
      models.mayServe(model) &&
      ranks.some(({ id }) => named?.includes(id) ?? true),
  );
}

function blockageFor(pool: Pool, demand: Demand): Blockage | undefined {
  const constraints = pool.constraintsFor(demand);
  const suits = (prefill: Engine, decode: Engine) =>
    couldServe(pool, demand, prefill) && constraints.sharesModel(prefill, decode);
  return pool.links.blockage(pool.fleet.engines, suits, demand.isChat === true);
}

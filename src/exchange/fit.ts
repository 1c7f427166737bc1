// A fragile decode engine can crash when it refuses a leg whose prefill succeeded, so it is sent
// parameters only with a request that it will accept.

import type { Engine } from "../fleet/engine.ts";
import type { Services } from "./services.ts";

export interface Demand {
  readonly model: unknown;
  /** The prompt and the answer together, where the prefill reported the prompt's length. */
  readonly tokens: number | undefined;
}

/** The lists that the health checks have not got, as when only the caller has the engines' key. */
export function modelListsToRead({ fleet, connector }: Services, engines: readonly Engine[]) {
  if (!connector.fragileDecode) return [];
  return engines
    .map((engine) => fleet.monitorOf(engine).models)
    .filter(({ isLocked, isStale }) => isLocked && isStale);
}

/** Why the decode engine would refuse, if it would. */
export function misfit(
  { fleet, connector }: Services,
  prefill: Engine,
  decode: Engine,
  { model, tokens }: Demand,
) {
  if (!connector.fragileDecode) return undefined;
  const { models } = fleet.monitorOf(decode);
  if (models.serves(model) === false && fleet.monitorOf(prefill).models.serves(model))
    return "model_not_served";
  const isTooLong = tokens !== undefined && tokens > (models.contextLength ?? Number.POSITIVE_INFINITY);
  return isTooLong ? "context_exceeded" : undefined;
}

// Asks the engines for the text of some token ids.

import type { TokenIdSupport } from "../../connectors/token-ids.ts";
import type { Engine } from "../../fleet/engine.ts";
import type { Request } from "../../request/request.ts";
import type { Upstream } from "../plan.ts";
import type { Detokenize } from "./seam.ts";

const mostEngines = 4;

/** `shunned` is asked last. An engine that has failed to answer is not asked again. */
export function detokenizer(
  request: Request,
  upstreams: readonly Upstream[],
  { textAt }: TokenIdSupport,
  shunned?: Engine,
): Detokenize {
  const { authorization } = request.legHeaders;
  const engines = upstreams
    .flatMap(({ pool, demand }) => pool.fleet.engines.filter((each) => each.models.mayServe(demand.model)))
    .filter(({ isOut }) => !isOut)
    // Every stream of a dead engine asks at once, so they spread out.
    .map((engine) => ({ engine, turn: engine === shunned ? 1 : Math.random() }))
    .sort((a, b) => a.turn - b.turn)
    .slice(0, mostEngines);
  return async (tokens) => {
    for (let [first] = engines; first && !request.stopped; [first] = engines) {
      const body = JSON.stringify({ model: first.engine.models.baseId, tokens });
      const asked = first.engine.connections.probe("/detokenize", { authorization, body });
      const text = Object((await asked.catch(() => undefined))?.json)[textAt];
      if (typeof text === "string") return text;
      engines.shift();
    }
    return undefined;
  };
}

// Decides which pools can serve a generation, and whether each would split it.

import {
  type GenerationApi,
  type GenerationSpec,
  modelOf,
  type ParsedRequest,
  priorityOf,
  type UnsplittableReason,
  unsplittableProblem,
} from "../api/generation.ts";
import { isGreedy, samplingOf } from "../api/sampling.ts";
import { siblingsOf } from "../api/siblings.ts";
import { refuseNestedParams } from "../api/smuggling.ts";
import { checkStreamOptions, readCallerParams } from "../connectors/check.ts";
import type { Role } from "../connectors/peer.ts";
import { type Does, does } from "../connectors/releases.ts";
import { alone } from "../exchange/orders/plain.ts";
import type { FanOut, Plan, Upstream } from "../exchange/plan.ts";
import { Fault } from "../faults/fault.ts";
import { problem } from "../faults/problem.ts";
import type { RankId } from "../fleet/engine.ts";
import type { Pool } from "../pool/pool.ts";
import type { Request } from "../request/request.ts";
import { listsModel, poolsServing, type ServingPool } from "./models.ts";
import { bodyOf } from "./route.ts";
import { upstreamStoring } from "./stored-responses.ts";

// No closure here may keep the body, which would then live as long as the stream.
export function planGeneration(api: GenerationApi, request: Request): Plan {
  refuseNestedParams(bodyOf(request));
  const model = modelOf(bodyOf(request));
  const takers = (request: Request) => {
    const pools = request.services.pools.filter(({ connector }) => connector.server.apis.includes(api));
    if (!bodyOf(request).has("kv_transfer_params")) return pools;
    // Parameters are judged by the model's own connector, where that is known.
    const listing = pools.filter((pool) => listsModel(pool, model));
    return passing(
      listing.length > 0 ? listing : pools,
      (pool) => [pool, namedRanks(pool, request)] as const,
    ).map(([pool]) => pool);
  };
  // Malformed parameters are what a caller most needs to hear of.
  takers(request);
  const spec: GenerationSpec = { api, model, ...api.read(bodyOf(request)) };
  request.priority = priorityOf(bodyOf(request), request.legHeaders["x-vllm-priority"]);
  return {
    spec,
    answer: (attempt, given) => alone(attempt, given as GenerationSpec),
    fanOut: isSeveral(spec) ? () => fanOut(spec, request, takers(request)) : undefined,
    async upstreams(request) {
      const serving = await poolsServing(request, takers(request), model, "every role");
      const upstreams = passing(serving, (each) =>
        upstreamIn(each.pool, { ...spec, model: each.model }, request),
      );
      const storing = spec.continues && upstreamStoring(request, "previous_response_id", spec.continues);
      request.isStreamed = spec.stream;
      if (!storing) return upstreams;
      return [
        { ...storing, fallback: storing.pool.answeringRole === "plain" ? undefined : "stored_response" },
      ];
    },
  };
}

const isSeveral = ({ unsplittable, batch }: ParsedRequest) =>
  unsplittable?.reason === "several_choices" || (batch?.size ?? 1) > 1;

/** Divides the request if some pool could split its siblings, and cannot split it whole. */
async function fanOut(spec: GenerationSpec, request: Request, pools: Pool[]): Promise<FanOut | undefined> {
  const { api, model } = spec;
  const serving = await poolsServing(request, pools, model, "every role");
  const prompts = siblingsOf(bodyOf(request), spec);
  const sibling = prompts?.[0]?.[0];
  if (!prompts || !sibling || !api.layout) return undefined;
  // vLLM refuses several greedy choices, and a decode engine says so in its own words.
  const isRefused = prompts[0]?.length !== 1 && isGreedy(samplingOf(sibling, api.layout));
  const gains = ({ pool, model }: ServingPool) => {
    const { kv } = pool.connector;
    const enginesDo = doneByAll(pool, model);
    const isLeftToRefuse = isRefused && servesAlone(pool, model);
    return (
      kv.unsplittable(api, spec, enginesDo) &&
      !kv.unsplittable(api, api.read(sibling), enginesDo) &&
      !isLeftToRefuse
    );
  };
  if (!serving.some(gains)) return undefined;
  request.isStreamed = spec.stream;
  return { prompts, plan: (each) => planGeneration(api, each) };
}

/** What `read` gives for the items that it does not refuse. If it refuses all, the first refusal stands. */
function passing<Item, Result>(items: readonly Item[], read: (item: Item) => Result): Result[] {
  let refusal: Fault | undefined;
  const results = items.flatMap((item) => {
    try {
      return [read(item)];
    } catch (error) {
      if (!(error instanceof Fault)) throw error;
      refusal ??= error;
      return [];
    }
  });
  if (results.length === 0) throw refusal ?? new Fault("not_found", "No pool serves this route any more.");
  return results;
}

/** Engines that are out count too, as one may be back by the time that the request is placed. */
function doneByAll({ fleet }: Pool, model: string | undefined, role?: Role): Does {
  return (name) => {
    const engines = fleet.engines.filter(
      (engine) => (role ?? engine.role) === engine.role && engine.models.mayServe(model),
    );
    return engines.length > 0 ? engines.every(({ version }) => does(name, version)) : does(name, undefined);
  };
}

export function servesAlone(pool: Pool, model: string | undefined): boolean {
  const { servesAlone, servesAloneWith } = pool.connector.kv;
  return servesAloneWith ? doneByAll(pool, model, "decode")(servesAloneWith) : servesAlone;
}

function upstreamIn(pool: Pool, spec: GenerationSpec, request: Request): Upstream {
  const { kv, order } = pool.connector;
  const { api, model } = spec;
  checkStreamOptions(pool.connector, api, bodyOf(request));
  const session = request.legHeaders["x-session-id"];
  const unsplittable = kv.unsplittable(api, spec, doneByAll(pool, model)) ?? unpinnedRank(pool, spec);
  if (unsplittable && !servesAlone(pool, model))
    throw Fault.from("cannot_disaggregate", [unsplittableProblem(unsplittable)]);
  const want = order.kind === "plain" ? "plain" : unsplittable ? "decode" : "pair";
  return {
    pool,
    fallback: unsplittable?.reason,
    demand: { want, model, session, isChat: api.isChat, named: namedRanks(pool, request) },
  };
}

function unpinnedRank(
  { connector, fleet }: Pool,
  { api, model }: GenerationSpec,
): UnsplittableReason | undefined {
  if (!api.ignoresHeaders || connector.kv.match.by !== "transfer id") return undefined;
  const ignoresRank = fleet.engines.some(
    ({ role, ranks, models, version }) =>
      role === "prefill" && ranks.length > 1 && models.mayServe(model) && !does("responsesRank", version),
  );
  return ignoresRank ? { reason: "rank_not_pinned", field: "route", got: api.path } : undefined;
}

/** The prefill ranks that the caller's own parameters name, if it sent any. */
function namedRanks({ fleet, connector }: Pool, request: Request): RankId[] | undefined {
  const params = readCallerParams(connector, bodyOf(request));
  if (!params) return undefined;
  const ranks = fleet.engines
    .flatMap(({ role, ranks }) => (role === "prefill" ? ranks : []))
    .filter((rank) => connector.params.isNamedBy?.(params, rank));
  if (ranks.length > 0) return ranks.map(({ id }) => id);
  const fix =
    "Leave kv_transfer_params out, or name a prefill engine by the address that the proxy logs at start.";
  const advice = { is: "which names no prefill engine of this fleet", fix };
  throw Fault.from("unknown_kv_peer", [
    problem("kv_transfer_params", params, "a prefill engine's address", advice),
  ]);
}

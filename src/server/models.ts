// The pools' models, as one caller may see them.

import { atMost } from "../clock.ts";
import type { EngineRole } from "../connectors/peer.ts";
import { Fault } from "../faults/fault.ts";
import { problem } from "../faults/problem.ts";
import type { Engine } from "../fleet/engine.ts";
import type { ModelCard, ModelList } from "../fleet/models.ts";
import type { Pool } from "../pool/pool.ts";
import type { Request } from "../request/request.ts";

// A list this young is not read again, so that requests for unknown models cannot flood the engines.
const freshMs = 250;
const longestWaitMs = 1000;
const mostListed = 50;
// Bounds the work that a name full of colons can cause.
const longestName = 512;

export interface ServingPool {
  readonly pool: Pool;
  /** The name to choose its engines by. Undefined leaves the request to any of them. */
  readonly model: string | undefined;
}

const listsOf = (engines: readonly Engine[]) =>
  engines.filter(({ isOut }) => !isOut).map(({ models }) => models);

/** Reads the lists again, and gives false if the caller's key does not open the locked ones. */
async function refresh(
  { legHeaders, services }: Request,
  lists: readonly ModelList[],
  ageMs?: number,
): Promise<boolean> {
  const read = async (list: ModelList) =>
    (await atMost(services.clock, longestWaitMs, list.read(legHeaders.authorization))) ?? !list.isLocked;
  // One engine judges the key first, so that a wrong one costs the pool one request.
  const judge = lists.find(({ isLocked }) => isLocked);
  if (judge && !(await read(judge))) return false;
  await Promise.all(lists.filter((list) => list !== judge && list.isOlderThan(ageMs)).map(read));
  return true;
}

/** Each pool's models. They are none where the caller's key does not open them, or no engine lists any. */
function cardsOf(request: Request, pools: readonly Pool[]): Promise<ModelCard[][]> {
  const read = async ({ fleet }: Pool) => {
    const lists = listsOf(fleet.engines);
    return (await refresh(request, lists, freshMs))
      ? lists.flatMap(({ cards }) => [...(cards?.values() ?? [])])
      : [];
  };
  return Promise.all(pools.map(read));
}

const distinct = (cards: ModelCard[][]) => [...new Map(cards.flat().map((card) => [card.id, card])).values()];

export async function servedModels(request: Request): Promise<ModelCard[]> {
  return distinct(await cardsOf(request, request.services.pools));
}

const isListed = ({ fleet }: Pool, name: string) =>
  fleet.engines.some(({ models }) => models.cards?.has(name));

/** A name may carry an adapter's, so it is shortened until an engine lists it. */
function nameIn(pool: Pool, asked: string | undefined): string | undefined {
  if (!asked || isListed(pool, asked)) return asked;
  const shorter = pool.connector.server.listedName(asked.slice(0, longestName));
  return shorter === asked ? asked : nameIn(pool, shorter);
}

export function listsModel(pool: Pool, asked: string | undefined): boolean {
  return isListed(pool, nameIn(pool, asked) ?? "");
}

/** An engine that is up and has no list may serve anything. */
function serves({ pool, model }: ServingPool, needs: "every role" | "some role"): boolean {
  const isServedBy = (role: EngineRole) =>
    pool.fleet.engines.some(
      (engine) =>
        engine.role === role && (engine.models.cards || !engine.isOut) && engine.models.mayServe(model),
    );
  return model === undefined || pool.options.roles[needs === "every role" ? "every" : "some"](isServedBy);
}

/** Never empty. A request that names no model is for the first pool's, wherever that is served. */
export async function poolsServing(
  request: Request,
  pools: readonly Pool[],
  asked: string | undefined,
  needs: "every role" | "some role",
): Promise<ServingPool[]> {
  const open: ServingPool[] = [];
  for (const pool of pools) {
    // The health checks cannot read a list that needs the caller's key.
    const due = pool.fleet.engines.filter(
      ({ isOut, models }) => !isOut && models.isLocked && models.isOlderThan(),
    );
    if (due.length === 0 || (await refresh(request, listsOf(due))))
      open.push({ pool, model: nameIn(pool, asked) });
  }
  const served = open.filter((each) => serves(each, needs));
  if (served.length > 0) return narrowed(served, asked);

  // An adapter may have been loaded since the lists were read.
  const cards = await cardsOf(request, pools);
  const partly = open.filter((each) => serves(each, "some role"));
  if (partly.length > 0) return narrowed(partly, asked);
  const mayServe = (pool: Pool) => {
    const suits = ({ models }: Engine) => models.mayServe(nameIn(pool, asked));
    return (
      pools.length === 1 ||
      pool.fleet.engines.some((engine) => suits(engine) || engine.models.isLocked) ||
      pool.fleet.expectsBack(suits)
    );
  };
  // Only an engine can judge a key, and only time can tell what one that is out will serve.
  const unknown = pools.filter((pool, at) => cards[at]?.length === 0 && mayServe(pool));
  if (unknown.length > 0)
    return unknown.map((pool) => ({
      pool,
      model: pools.length > 1 && !isLocked(pool) ? nameIn(pool, asked) : undefined,
    }));
  const names = distinct(cards).map(({ id }) => id);
  const more = names.length > mostListed ? ", or another from GET /v1/models" : "";
  const fix =
    names.length > 0
      ? `Use one of: ${names.slice(0, mostListed).join(", ")}${more}.`
      : "GET /v1/models lists those that are served.";
  throw Fault.from("model_not_found", [
    problem("model", asked, "a served model", {
      is: `which no engine serves${pools.length < request.services.pools.length ? " on this route" : ""}`,
      fix,
    }),
  ]);
}

const isLocked = ({ fleet }: Pool) => fleet.engines.some(({ models }) => models.isLocked);

/** A pool that is known to serve the model goes before those that only may. */
function narrowed(served: ServingPool[], asked: string | undefined): ServingPool[] {
  if (served.length === 1) return served;
  const baseOf = ({ pool }: ServingPool) =>
    pool.fleet.engines.find(({ models }) => models.cards)?.models.baseId;
  const name = asked ?? served.map(baseOf).find(Boolean);
  const listing = served.filter(({ pool }) => listsModel(pool, name));
  return listing.length > 0 ? listing : served;
}

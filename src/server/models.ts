// The fleet's models, as one caller may see them.

import { setTimeout as sleep } from "node:timers/promises";
import type { Role } from "../connectors/connector.ts";
import type { Call } from "../exchange/call.ts";
import { Fault } from "../faults/fault.ts";
import { problem } from "../faults/problem.ts";
import type { Engine } from "../fleet/engine.ts";
import type { ModelCard, ModelList } from "../fleet/models.ts";

// A list this young is not read again, so that requests for unknown models cannot flood the engines.
const freshMs = 250;
const longestWaitMs = 1000;
const mostListed = 50;
const roles = ["prefill", "decode"] as const;

const listsOf = (engines: readonly Engine[]) =>
  engines.filter(({ outage }) => !outage).map(({ models }) => models);

/** Reads the lists again, and gives false if the caller's key does not open the locked ones. */
async function refresh({ legHeaders }: Call, lists: readonly ModelList[], ageMs?: number): Promise<boolean> {
  const read = (list: ModelList) =>
    Promise.race([list.read(legHeaders.authorization), sleep(longestWaitMs, !list.isLocked, { ref: false })]);
  // One engine judges the key first, so that a wrong one costs the fleet one request.
  const judge = lists.find(({ isLocked }) => isLocked);
  if (judge && !(await read(judge))) return false;
  await Promise.all(lists.filter((list) => list !== judge && list.isOlderThan(ageMs)).map(read));
  return true;
}

/** The union of the lists, or undefined where an engine must answer for itself. */
export async function servedModels(call: Call): Promise<ModelCard[] | undefined> {
  const lists = listsOf(call.services.fleet.engines);
  if (!(await refresh(call, lists, freshMs))) return undefined;
  const union = new Map(lists.flatMap(({ cards = [] }) => [...cards]));
  return union.size > 0 ? [...union.values()] : undefined;
}

/** The name to route a request by. Undefined leaves it to an engine. */
export async function resolveModel(
  call: Call,
  asked: string | undefined,
  needsPair: boolean,
): Promise<string | undefined> {
  const { fleet, connector } = call.services;
  const model = asked !== undefined && connector.listedName ? connector.listedName(asked) : asked;
  // The health checks cannot read a list that needs the caller's key.
  const isDue = ({ outage, models }: Engine) => !outage && models.isLocked && models.isOlderThan();
  if (fleet.engines.some(isDue) && !(await refresh(call, listsOf(fleet.engines.filter(isDue))))) {
    return undefined;
  }
  const isServedBy = (role: Role) =>
    fleet.engines.some(
      (engine) =>
        engine.role === role && (engine.models.cards || !engine.outage) && engine.models.mayServe(model),
    );
  if (model === undefined || (needsPair ? roles.every(isServedBy) : roles.some(isServedBy))) return model;

  // An adapter may have been loaded since the lists were read.
  const served = await servedModels(call);
  if (!served) return undefined;
  if (roles.some(isServedBy)) return model;
  const names = served.slice(0, mostListed).map(({ id }) => id);
  const fix = `Use one of: ${names.join(", ")}${served.length > mostListed ? ", or another from GET /v1/models" : ""}.`;
  throw Fault.from("model_not_found", [
    problem("model", asked, "a served model", { is: "which no engine serves", fix }),
  ]);
}

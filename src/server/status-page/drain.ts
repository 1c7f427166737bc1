// Drains an engine, or undoes that, whichever source lists it.

import { isParams } from "../../connectors/params/parse.ts";
import { Fault } from "../../faults/fault.ts";
import { problem, shorten } from "../../faults/problem.ts";
import { describeEngine, type EngineRoutesOptions } from "../admin/engines.ts";

export async function drainEngine({ pools, listsOf }: EngineRoutesOptions, body: unknown) {
  if (!isParams(body)) {
    const example = '{"name": "d0", "drain": true}';
    throw new Fault("invalid_json", `The body is not a JSON object. Send one such as ${example}.`);
  }
  const { name, drain, pool: poolName } = body;
  const invalid = (key: string, expected: string, fix: string) =>
    Fault.from("invalid_engine", [problem(key, body[key], expected, { fix })]);
  if (typeof name !== "string")
    throw invalid("name", "an engine's name", "GET /admin/engines lists the names.");
  if (typeof drain !== "boolean" && drain !== "move")
    throw invalid("drain", "a drain", 'Send true, false or "move".');

  const found = pools
    .filter((pool) => pool.name === (poolName ?? pool.name))
    .flatMap((pool) => {
      const { fleet } = pool;
      const engine = fleet.engines.find((each) => each.name === name && !fleet.standingOf(each).isLeaving);
      const drains = listsOf(pool)?.drains;
      return engine && drains ? { pool, engine, drains } : [];
    });
  const [first] = found;
  if (!first) {
    const message = `No engine named ${JSON.stringify(shorten(name))} is listed there. GET /admin/engines has the names and pools.`;
    throw new Fault("engine_not_found", message);
  }
  if (found.length > 1)
    throw invalid("pool", "a pool's name", `Send one of: ${found.map(({ pool }) => pool.name).join(", ")}.`);
  const { pool, engine, drains } = first;
  drains.set(engine, drain);
  await pool.fleet.settled;
  return describeEngine(pool, engine);
}

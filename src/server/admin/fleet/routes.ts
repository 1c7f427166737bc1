// `POST /admin/fleet/ROUTE`, which sends one request to many engines.

import type { FastifyInstance } from "fastify";
import { BodyIndex } from "../../../api/body-index.ts";
import { mayCarryTransfer, pathPattern } from "../../../api/routes/others.ts";
import { refuseNestedParams } from "../../../api/smuggling.ts";
import { Fault } from "../../../faults/fault.ts";
import { problem } from "../../../faults/problem.ts";
import { meaningOf } from "../../../fleet/commands.ts";
import type { Pool } from "../../../pool/pool.ts";
import type { Logger } from "../../../telemetry/log.ts";
import type { Target } from "./call.ts";
import { Operation, type OperationDeps } from "./operation.ts";

export const fleetPrefix = "/admin/fleet";
// An update of weights lists every tensor.
const bodyLimit = 16 * 1024 * 1024;
const mostListed = 50;

export interface FleetRoutesOptions extends OperationDeps {
  readonly pools: readonly Pool[];
  readonly logger: Logger;
}

const selectors = {
  pool: ({ pool }: Target) => pool.name,
  role: ({ engine }: Target) => engine.role,
  engine: ({ engine }: Target) => engine.name,
};

export function addFleetRoutes(app: FastifyInstance, options: FleetRoutesOptions): void {
  const { pools, logger } = options;
  app.register((scope, _options, done) => {
    // The engines get the caller's own bytes, since parsing would round large integers.
    scope.removeAllContentTypeParsers();
    scope.addContentTypeParser("*", { parseAs: "buffer" }, async (_request: unknown, bytes: Buffer) => bytes);
    scope.post<{ Body: Buffer | undefined }>(`${fleetPrefix}/*`, { bodyLimit }, async (request, reply) => {
      const [, path = "", search] = /^\/[^/]*\/[^/]*([^?]*)(.*)/.exec(request.url) ?? [];
      checkPath(path);
      const query = new URLSearchParams(search);
      const targets = takeTargets(pools, query);
      const body = request.body?.length ? request.body : undefined;
      const index = body ? await BodyIndex.gradually(body) : BodyIndex.empty;
      refuseNestedParams(index);

      const left = new AbortController();
      reply.raw.once("close", () => left.abort());
      const call = { path: query.size > 0 ? `${path}?${query}` : path, body, signal: left.signal };
      const meaning = meaningOf(path, { query, field: (name) => index.value(name) });
      const operation = new Operation(options, targets, call, meaning);
      await operation.run();

      const engines = targets.map(({ pool, engine: { name, role, url } }) => ({
        name,
        pool: pool.name,
        role,
        ...operation.answers.get(url),
      }));
      const failed = engines.filter(({ ok }) => !ok).map(({ name }) => name);
      const ok = failed.length === 0;
      logger[ok ? "info" : "warn"]({ route: path, engines: engines.length, failed }, "fleet request");
      return reply.code(ok ? 200 : 502).send({ route: path, ok, processes: operation.processes, engines });
    });
    done();
  });
}

function checkPath(path: string): void {
  const refuse = (is: string | undefined, fix: string) =>
    Fault.from("invalid_request", [problem("route", path, "an engine's route", { is, fix })]);
  if (!pathPattern.test(path)) throw refuse(undefined, `Post to one such as ${fleetPrefix}/pause.`);
  if (mayCarryTransfer(path)) throw refuse("which generates", "Send generations to the main port.");
}

/** Removes from `query` the keys that choose engines. A key that is repeated chooses each of its values. */
function takeTargets(pools: readonly Pool[], query: URLSearchParams): Target[] {
  let targets = pools.flatMap((pool) => pool.fleet.engines.map((engine) => ({ pool, engine })));
  if (targets.length === 0) throw new Fault("no_engine_available", "The fleet has no engine yet.");
  for (const [key, read] of Object.entries(selectors)) {
    const [wanted, known] = [query.getAll(key), [...new Set(targets.map(read))]];
    const unknown = wanted.find((value) => !known.includes(value));
    if (unknown !== undefined) {
      const fix = `Send one of: ${known.slice(0, mostListed).join(", ")}.`;
      const advice = { is: "which chooses no engine", fix };
      throw Fault.from("engine_not_found", [problem(key, unknown, `a known ${key}`, advice)]);
    }
    if (wanted.length > 0) targets = targets.filter((target) => wanted.includes(read(target)));
    query.delete(key);
  }
  return targets;
}

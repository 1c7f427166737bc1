// The admin routes that show and change the pools' engines and links.

import type { FastifyInstance } from "fastify";
import { isParams } from "../../connectors/params/parse.ts";
import { diagnose } from "../../faults/diagnoses.ts";
import { Fault } from "../../faults/fault.ts";
import { problem, shorten } from "../../faults/problem.ts";
import { sizeAsJson } from "../../fleet/block-size.ts";
import type { Drains } from "../../fleet/discovery/drains.ts";
import { identityOfListing, type ListSource } from "../../fleet/discovery/list.ts";
import { identityOf } from "../../fleet/discovery/merge.ts";
import type { Listing } from "../../fleet/discovery/source.ts";
import type { Engine } from "../../fleet/engine.ts";
import { stallReason, whyUnusable } from "../../fleet/fleet.ts";
import { linkAsJson } from "../../fleet/links.ts";
import { missingRoles, whyNotReady } from "../../pool/availability.ts";
import type { Pool } from "../../pool/pool.ts";

export interface EngineRoutesOptions {
  readonly pools: readonly Pool[];
  /** The lists that the API may edit. It adds only to its own. A pool that is leaving has none. */
  listsOf(
    pool: Pool,
  ): { readonly admin: ListSource; readonly config: ListSource; readonly drains: Drains } | undefined;
}

type ByPool = { Querystring: { pool?: unknown } };

/** The sources that would list a deleted engine again at once. */
const removalFixes: Readonly<Record<string, string>> = {
  kubernetes: "Delete its pod, or annotate it with pd-proxy/drain=true",
  dns: "Remove its address from the name",
  registration: "Stop the engine",
};

export function describePool(pool: Pool) {
  const { name, connector, options, fleet } = pool;
  const reason = whyNotReady(pool) ?? null;
  const models = [...new Set(fleet.engines.flatMap(({ models }) => [...(models.cards?.keys() ?? [])]))];
  return {
    name,
    connector: connector.name,
    roles: options.roles,
    models,
    ready: !reason,
    reason,
    missing: missingRoles(pool),
  };
}

export function describeEngine({ name: pool, fleet, connector }: Pool, engine: Engine) {
  const { name, role, url, ranks, settings } = engine;
  const { sources, isLeaving } = fleet.standingOf(engine);
  return {
    name,
    pool,
    role,
    url,
    source: sources[0],
    sources,
    healthy: !engine.isOut,
    usable: engine.usable,
    stalled: engine.isStalled,
    reason: engine.usable ? (engine.isStalled ? stallReason : null) : whyUnusable(engine),
    findings: engine.findings.map(([code, evidence]) => ({ ...diagnose(code), evidence })),
    draining: engine.health.isDraining,
    pause: engine.health.pause ?? null,
    leaving: isLeaving,
    idle: engine.isIdle,
    load: engine.load,
    settings,
    block_size: sizeAsJson(engine.blockSize),
    advertised: ranks[0] && connector.deployment.advertised(ranks[0], role),
  };
}

const staying = ({ fleet }: Pool) => fleet.engines.filter((engine) => !fleet.standingOf(engine).isLeaving);

export function addEngineRoutes(app: FastifyInstance, { pools, listsOf }: EngineRoutesOptions): void {
  app.get("/admin/pools", () => ({ pools: pools.map(describePool) }));

  app.get<ByPool>("/admin/engines", ({ query }) => ({
    engines: named(pools, query.pool).flatMap((pool) =>
      pool.fleet.engines.map((engine) => describeEngine(pool, engine)),
    ),
  }));

  app.get<ByPool>("/admin/links", ({ query }) => ({
    links: named(pools, query.pool).flatMap(({ name, links }) =>
      links.all().map((link) => ({ pool: name, ...linkAsJson(links, link) })),
    ),
  }));

  app.post<ByPool>("/admin/engines", async ({ body, query }, reply) => {
    const { pool, listing } = listingIn(body, pools.filter(listsOf), query.pool);
    const find = () => staying(pool).find(({ role, address }) => identityOf(role, address) === listing.id);
    const isNew = !find();
    const mistakes = listsOf(pool)?.admin.put(listing) ?? [];
    const engine = find();
    if (mistakes.length > 0 || !engine) throw new Fault("invalid_engine", mistakes.join(" ") || undefined);
    await pool.fleet.settled;
    return reply.code(isNew ? 201 : 200).send(describeEngine(pool, engine));
  });

  app.delete<ByPool & { Params: { name: string } }>(
    "/admin/engines/:name",
    async ({ params: { name }, query }) => {
      const found = named(pools, query.pool).flatMap((pool) => {
        const engine = [...staying(pool), ...pool.fleet.engines].find((each) => each.name === name);
        return engine ? { pool, engine } : [];
      });
      const [{ pool, engine } = {}] = found;
      if (!pool || !engine) {
        const message = `No engine is named ${JSON.stringify(shorten(name))}. GET /admin/engines lists the names.`;
        throw new Fault("engine_not_found", message);
      }
      if (found.length > 1)
        throw needsPool(
          found.map((each) => each.pool),
          undefined,
          "Add ?pool= with",
        );
      const { sources, isLeaving } = pool.fleet.standingOf(engine);
      if (!isLeaving) {
        refuseIfDiscovered(engine, sources);
        // In this order, the engine does not first fall back on the configuration's settings.
        listsOf(pool)?.config.remove(engine);
        listsOf(pool)?.admin.remove(engine);
      }
      await pool.fleet.settled;
      return describeEngine(pool, engine);
    },
  );
}

function needsPool(pools: readonly Pool[], got: unknown, verb = "Send"): Fault {
  const fix = `${verb} one of: ${pools.map(({ name }) => name).join(", ")}.`;
  return Fault.from("invalid_engine", [problem("pool", got, "a pool's name", { fix })]);
}

/** All of them, where no name is given. */
function named(pools: readonly Pool[], name: unknown): readonly Pool[] {
  const found = pools.filter((pool) => name === undefined || pool.name === name);
  if (found.length === 0) throw needsPool(pools, name);
  return found;
}

function listingIn(
  body: unknown,
  pools: readonly Pool[],
  inQuery: unknown,
): { pool: Pool; listing: Listing } {
  if (!isParams(body)) {
    const example = '{"role": "decode", "url": "http://192.0.2.20:8020"}';
    throw new Fault("invalid_json", `The body is not a JSON object. Send one such as ${example}.`);
  }
  const {
    role: given,
    pool: name = inQuery,
    ...entry
  } = Object.fromEntries(Object.entries(body).filter(([, value]) => value !== null));
  const candidates = named(pools, name);
  const roles = [...new Set(candidates.flatMap(({ options }) => options.roles))];
  // A plain engine has no role to choose.
  const role = roles.find((each) => each === (given ?? "plain"));
  if (!role) {
    const fix = `Send ${roles.map((each) => `"${each}"`).join(" or ")}.`;
    throw Fault.from("invalid_engine", [problem("role", given, "a role", { fix })]);
  }
  const able = candidates.filter(({ options }) => options.roles.includes(role));
  // A program that knows nothing of pools means the top-level one.
  const pool = able.length === 1 ? able[0] : able.find(({ options }) => !options.label);
  if (!pool) throw needsPool(able, undefined);
  return { pool, listing: { id: identityOfListing({ role, entry }) ?? "", role, entry, at: (key) => key } };
}

function refuseIfDiscovered({ name }: Engine, sources: readonly string[]): void {
  const source = sources.find((each) => each in removalFixes);
  if (!source) return;
  throw new Fault(
    "engine_discovered",
    `${name} comes from ${source}, which would add it again. ${removalFixes[source]}; ` +
      'or POST its role and url with "drain": true to take it out of service.',
  );
}

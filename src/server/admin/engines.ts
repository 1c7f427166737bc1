import type { FastifyInstance } from "fastify";
import type { Connector } from "../../connectors/connector.ts";
import { isParams } from "../../connectors/params/parse.ts";
import { diagnose } from "../../faults/diagnoses.ts";
import { Fault } from "../../faults/fault.ts";
import { problem, shorten } from "../../faults/problem.ts";
import { sizeAsJson } from "../../fleet/block-size.ts";
import { identityOfListing, type ListSource } from "../../fleet/discovery/list.ts";
import { identityOf } from "../../fleet/discovery/merge.ts";
import type { Listing } from "../../fleet/discovery/source.ts";
import type { Engine } from "../../fleet/engine.ts";
import { type Fleet, stallReason, whyUnusable } from "../../fleet/fleet.ts";
import { type Links, linkAsJson } from "../../fleet/links.ts";

export interface EngineRoutesOptions {
  readonly fleet: Fleet;
  readonly connector: Connector;
  readonly links: Links;
  /** The two lists that the API may edit. It adds only to its own. */
  readonly lists: { readonly admin: ListSource; readonly config: ListSource };
}

/** The sources that would list a deleted engine again at once. */
const removalFixes: Readonly<Record<string, string>> = {
  kubernetes: "Delete its pod, or annotate it with pd-proxy/drain=true",
  dns: "Remove its address from the name",
  registration: "Stop the engine",
};

export function describeEngine({ fleet, connector }: EngineRoutesOptions, engine: Engine) {
  const { name, role, url, ranks, settings } = engine;
  const { sources, isLeaving } = fleet.standingOf(engine);
  return {
    name,
    role,
    url,
    source: sources[0],
    sources,
    healthy: !engine.outage,
    usable: engine.usable,
    stalled: engine.isStalled,
    reason: engine.usable ? (engine.isStalled ? stallReason : null) : whyUnusable(engine),
    findings: Array.from(engine.findings, ([code, evidence]) => ({ ...diagnose(code), evidence })),
    draining: engine.isDraining,
    leaving: isLeaving,
    idle: engine.isIdle,
    load: engine.load,
    settings,
    block_size: sizeAsJson(engine.blockSize),
    advertised: ranks[0] && connector.advertised(ranks[0], role),
  };
}

export function addEngineRoutes(app: FastifyInstance, options: EngineRoutesOptions): void {
  const { fleet, lists } = options;
  const staying = () => fleet.engines.filter((engine) => !fleet.standingOf(engine).isLeaving);

  app.get("/admin/engines", () => ({
    engines: fleet.engines.map((engine) => describeEngine(options, engine)),
  }));

  app.get("/admin/links", () => ({
    links: options.links.all().map((link) => linkAsJson(options.links, link)),
  }));

  app.post("/admin/engines", async ({ body }, reply) => {
    const listing = listingIn(body);
    const find = () => staying().find(({ role, address }) => identityOf(role, address) === listing.id);
    const isNew = !find();
    const mistakes = lists.admin.put(listing);
    const engine = find();
    if (mistakes.length > 0 || !engine) throw new Fault("invalid_engine", mistakes.join(" ") || undefined);
    await fleet.settled;
    return reply.code(isNew ? 201 : 200).send(describeEngine(options, engine));
  });

  app.delete<{ Params: { name: string } }>("/admin/engines/:name", async ({ params: { name } }) => {
    const engine = [...staying(), ...fleet.engines].find((each) => each.name === name);
    if (!engine) {
      const message = `No engine is named ${JSON.stringify(shorten(name))}. GET /admin/engines lists the names.`;
      throw new Fault("engine_not_found", message);
    }
    const { sources, isLeaving } = fleet.standingOf(engine);
    if (!isLeaving) {
      refuseIfDiscovered(engine, sources);
      // In this order, the engine does not first fall back on the configuration's settings.
      lists.config.remove(engine);
      lists.admin.remove(engine);
    }
    await fleet.settled;
    return describeEngine(options, engine);
  });
}

function listingIn(body: unknown): Listing {
  if (!isParams(body)) {
    const example = '{"role": "decode", "url": "http://192.0.2.20:8020"}';
    throw new Fault("invalid_json", `The body is not a JSON object. Send one such as ${example}.`);
  }
  const { role, ...given } = body;
  if (role !== "prefill" && role !== "decode") {
    const fix = 'Send "prefill" or "decode".';
    throw Fault.from("invalid_engine", [problem("role", role, "a role", { fix })]);
  }
  const entry = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== null));
  return { id: identityOfListing({ role, entry }) ?? "", role, entry, at: (key) => key };
}

function refuseIfDiscovered({ name }: Engine, sources: readonly string[]): void {
  const source = sources.find((each) => each in removalFixes);
  if (!source) return;
  throw new Fault(
    "engine_discovered",
    `${name} comes from ${source}, which would add it again. ${removalFixes[source]}; ` +
      'or POST its role and url with "drain": true to take it out of service on this replica.',
  );
}

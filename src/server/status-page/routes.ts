// Serves the status page and its data.

import { readdirSync, readFileSync } from "node:fs";
import { extname } from "node:path";
import type { FastifyInstance } from "fastify";
import type { EngineRole } from "../../connectors/peer.ts";
import type { Engine } from "../../fleet/engine.ts";
import { Link, linkAsJson } from "../../fleet/links.ts";
import type { Pool } from "../../pool/pool.ts";
import type { History } from "../../telemetry/history.ts";
import { describeEngine, describePool, type EngineRoutesOptions } from "../admin/engines.ts";
import type { StatusView } from "./view.ts";

export interface StatusPageOptions extends EngineRoutesOptions {
  readonly admission: { readonly inFlight: number };
  readonly history: History;
}

const folder = new URL("browser/", import.meta.url);

const contentTypes: Readonly<Record<string, string>> = {
  ".html": "text/html; charset=utf-8",
  ".css": "text/css; charset=utf-8",
  ".js": "text/javascript; charset=utf-8",
  ".svg": "image/svg+xml",
};

const headers = {
  // Trusted Types make the browser refuse any string as markup, so engines' and callers' words stay text.
  "content-security-policy":
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
  "x-content-type-options": "nosniff",
  "cache-control": "no-store",
};

export function addStatusPage(app: FastifyInstance, options: StatusPageOptions): void {
  for (const file of readdirSync(folder)) {
    const type = contentTypes[extname(file)];
    if (!type) continue;
    const content = readFileSync(new URL(file, folder));
    const path = file === "index.html" ? "/" : `/page/${file}`;
    app.get(path, (_request, reply) => reply.headers(headers).type(type).send(content));
  }
  app.get("/admin/status", (_request, reply) => reply.headers(headers).send(statusOf(options)));
}

function statusOf({ pools, admission, history }: StatusPageOptions): StatusView {
  const inRole = (role: EngineRole) =>
    pools.flatMap((pool) =>
      pool.fleet.engines
        .filter((engine) => engine.role === role)
        .sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }))
        .map((engine) => ({ pool, engine })),
    );
  const [prefills, decodes] = [inRole("prefill"), inRole("decode")];
  const linkOf = ({ name, links }: Pool, prefill: Engine, decode: Engine) => {
    // A link that was never used may still be taken to be broken.
    const link = links.find(prefill, decode) ?? (links.faultOf(prefill, decode) && new Link(prefill, decode));
    return link ? { pool: name, ...linkAsJson(links, link) } : null;
  };
  const described = pools.map(describePool);
  return {
    now: Date.now(),
    connector: [...new Set(described.map(({ connector }) => connector))].join(", "),
    pools: described,
    in_flight: admission.inFlight,
    queued: history.queued(),
    missing: [...new Set(described.flatMap(({ missing }) => missing))],
    engines: [...prefills, ...decodes, ...inRole("plain")].map(({ pool, engine }) =>
      describeEngine(pool, engine),
    ),
    links: prefills.map(({ pool, engine }) =>
      decodes.map((other) => (other.pool === pool ? linkOf(pool, engine, other.engine) : null)),
    ),
    history: history.periods(),
    faults: history.faults.all(),
  };
}

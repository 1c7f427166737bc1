// Serves the status page, its data and its one control.

import { readdirSync, readFileSync } from "node:fs";
import { extname } from "node:path";
import type { FastifyInstance } from "fastify";
import { drainEngine } from "./drain.ts";
import { type StatusPageOptions, statusOf } from "./status.ts";

export type { StatusPageOptions };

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
  app.post("/admin/drain", ({ body }) => drainEngine(options, body));
}

// The reference tables say what the code does, and the manual's links lead somewhere.

import { existsSync, globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { engineValues } from "../src/config/engines.ts";
import { flagOf, settings } from "../src/config/settings.ts";
import { catalogue } from "../src/faults/catalogue.ts";
import { Metrics } from "../src/telemetry/metrics.ts";
import { root } from "./support/command.ts";

const rowsOf = (page, pattern) =>
  readFileSync(`${root}docs/${page}.md`, "utf8").replaceAll("| |", "|  |").match(pattern);

test("settings", () => {
  const rows = Object.entries(settings).map(
    ([key, { fallback = "", help }]) => `| \`${flagOf(key)}\` | ${fallback} | ${help} |`,
  );
  expect(rowsOf("configuration", /^\| `--.*/gm)).toEqual(rows);
  expect(rowsOf("configuration", /(?<=^\| `)\w+(?=` \| (all|mooncake|nixl|moriio))/gm).sort()).toEqual(
    Object.keys(engineValues).sort(),
  );
});

test("errors", () => {
  const rows = Object.entries(catalogue).map(
    ([code, { status, side, cause, fix }]) => `| ${status} | \`${code}\` | ${side} | ${cause} | ${fix} |`,
  );
  expect(rowsOf("errors", /^\| \d.*/gm)).toEqual(rows);
});

test("metrics", () => {
  const metrics = new Metrics({ budgets: [] });
  metrics.watchReplica({});
  const names = metrics.registry.getMetricsAsArray().map(({ name }) => name);
  expect(rowsOf("telemetry", /(?<=^\| `)pd_proxy_\w+/gm).toSorted()).toEqual(
    names.filter((name) => name.startsWith("pd_proxy_")).toSorted(),
  );
});

const pages = globSync(["*.md", "{docs,bench}/*.md"], { cwd: root });
const proseOf = (page) => readFileSync(root + page, "utf8").replaceAll(/^```.*?^```/gms, "");

/** As GitHub makes them. */
const anchorsOf = (page) =>
  proseOf(page)
    .match(/(?<=^#+ ).*/gm)
    .map((heading) =>
      heading
        .toLowerCase()
        .replaceAll(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );

const linksOf = (page) =>
  [...proseOf(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].map(([, path, anchor]) => ({
    target: path ? join(dirname(page), path) : page,
    anchor,
  }));

test.each(pages)("the links in %s", (page) => {
  const isSound = ({ target, anchor }) =>
    existsSync(root + target) && (!anchor || anchorsOf(target).includes(anchor));
  expect(linksOf(page).filter((link) => !isSound(link))).toEqual([]);
});

test("the README lists every page", () => {
  expect(linksOf("README.md").map(({ target }) => target)).toEqual(
    expect.arrayContaining(pages.filter((page) => page.startsWith("docs/"))),
  );
});

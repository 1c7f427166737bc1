// The reference tables say what the code does.

import { readFileSync } from "node:fs";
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

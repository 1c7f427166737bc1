// The source keeps the shape that docs/architecture.md gives it.

import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { root } from "./support/command.ts";

const [table] = /^\| Under `src\/`.*?\n\n/ms.exec(readFileSync(`${root}docs/architecture.md`, "utf8"));
const rows = table.match(/^\| `[^|]+/gm).map((cell) => cell.match(/[\w.]+/g));
// The package's entry point stands beside the commands.
rows[0].push("index.ts");

const folderOf = (path) => path.split("/")[0];
const rowOf = (path) => rows.findIndex((row) => row.includes(folderOf(path)));

const files = readdirSync(`${root}src`, { recursive: true }).filter((path) => path.endsWith(".ts"));
const sourceOf = (path) => readFileSync(`${root}src/${path}`, "utf8");
const imports = files.flatMap((from) =>
  [...sourceOf(from).matchAll(/\b(?:from|import)[\s(]+"(\.[^"]+)"/g)].map(([, specifier]) => ({
    from,
    to: join(dirname(from), specifier),
  })),
);

/** The simulator may use address.ts, and only a command may use the simulator. */
function isAllowed({ from, to }) {
  if (folderOf(from) === folderOf(to)) return true;
  if (folderOf(from) === "simulator") return to === "address.ts";
  if (folderOf(to) === "simulator") return folderOf(from) === "cli";
  return rowOf(to) >= rowOf(from);
}

test("every folder has a row", () => {
  expect(files.filter((path) => rowOf(path) < 0)).toEqual([]);
});

test("imports point down, and the simulator shares no protocol code", () => {
  expect(imports.length).toBeGreaterThan(files.length);
  expect(imports.filter((each) => !isAllowed(each))).toEqual([]);
});

/** Some cycle of these imports, as the files on it. */
function cycleIn(edges) {
  const targets = Map.groupBy(edges, ({ from }) => from);
  const cleared = new Set();
  function visit(path) {
    const file = path.at(-1);
    if (path.indexOf(file) < path.length - 1) return path.slice(path.indexOf(file));
    if (cleared.has(file)) return undefined;
    for (const { to } of targets.get(file) ?? []) {
      const cycle = visit([...path, to]);
      if (cycle) return cycle;
    }
    cleared.add(file);
    return undefined;
  }
  return [...targets.keys()].map((file) => visit([file])).find(Boolean);
}

test("no import is part of a cycle, even one of types alone", () => {
  expect(cycleIn(imports)).toBeUndefined();
  const backwards = { from: "exchange/transfer.ts", to: "exchange/attempt.ts" };
  expect(cycleIn([...imports, backwards])).toContain(backwards.from);
});

test("the request path and the fleet take their time from a clock", () => {
  const timed = files.filter((path) => /^(exchange|request|pool|placement|fleet)\//.test(path));
  expect(
    timed.filter((path) =>
      /performance\.now|Date\.now|(?<!\.)\bset(Timeout|Interval)\(|as sleep/.test(sourceOf(path)),
    ),
  ).toEqual([]);
});

test("each module opens with its purpose", () => {
  expect(files.filter((path) => !/^(#!.*\n)?\/\/ \S/.test(sourceOf(path)))).toEqual([]);
});

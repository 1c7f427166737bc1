// Imports point down the table of docs/architecture.md.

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
const imports = files.flatMap((from) =>
  [...readFileSync(`${root}src/${from}`, "utf8").matchAll(/\b(?:from|import)[\s(]+"(\.[^"]+)"/g)].map(
    ([, specifier]) => ({ from, to: join(dirname(from), specifier) }),
  ),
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

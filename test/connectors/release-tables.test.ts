// docs/releases.md prints the tables that the proxy uses.

import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { connectorNames, createConnector } from "../../src/connectors/registry.ts";
import { behaviours } from "../../src/connectors/releases.ts";
import { root } from "../support/command.ts";

const page = readFileSync(`${root}docs/releases.md`, "utf8");
const supports = connectorNames.map((name) => ({
  name: `\`${name}\``,
  ...createConnector(name).deployment.releases,
}));

const spanOf = ({ from, before }) =>
  [from && `from ${from.join(".")}`, before && `before ${before.join(".")}`].filter(Boolean).join(", ");
const row = (cells) => `| ${cells.join(" | ")} |\n`;

test.for([
  [
    ["Connector", "Program", "Tested on"],
    supports.map(({ name, program, tested }) => [
      name,
      program,
      tested.map((each) => each.join(".")).join(", ") || "None",
    ]),
  ],
  [
    ["Connector", "Releases", "The engine is", "Because"],
    supports.flatMap(({ name, faults }) =>
      faults.map((fault) => [
        name,
        spanOf(fault),
        fault.isFatal ? "kept out" : "served with a warning",
        fault.cause,
      ]),
    ),
  ],
  [
    ["Releases", "Behaviour", "Assumed of an unknown release"],
    Object.values(behaviours).map((each) => [
      `${each.program} ${spanOf(each)}`,
      each.does,
      each.isAssumed ? "Yes" : "No",
    ]),
  ],
])("the table of %j", ([head, rows]) => {
  expect(page).toContain(`${row(head)}|${"---|".repeat(head.length)}\n${rows.map(row).join("")}\n`);
});

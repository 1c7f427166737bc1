// The engines and the link matrix, for a terminal and for `--json`.

import { advertisedHosts } from "../../fleet/advertised.ts";
import { describeSize, sizeAsJson } from "../../fleet/block-size.ts";
import type { Engine } from "../../fleet/engine.ts";
import { linkAsJson } from "../../fleet/links.ts";
import { printable } from "../finding.ts";
import type { Examination } from "./examine.ts";
import { sourceNames } from "./measure-blocks.ts";

function table(rows: readonly (readonly string[])[]): string {
  const cells = rows.map((row) => row.map((cell) => printable(cell, 80)));
  const widthOf = (column: number) => Math.max(...cells.map((row) => row[column]?.length ?? 0));
  const widths = (cells[0] ?? []).map((_, column) => widthOf(column));
  return cells
    .map(
      (row) =>
        `${row
          .map((cell, column) => cell.padEnd((widths[column] ?? 0) + 2))
          .join("")
          .trimEnd()}\n`,
    )
    .join("");
}

export const describePools = (examinations: readonly Examination[]): string =>
  examinations.map(describePool).join("");

function describePool({ pool, reports }: Examination, _index: number, all: readonly Examination[]): string {
  const { connector, fleet, links, options } = pool;
  const engineRow = (engine: Engine) => {
    const {
      name,
      role,
      url,
      isOut,
      blockSize: { best },
    } = engine;
    const size = best ? `${describeSize(best)}, from ${sourceNames[best.source]}` : "unknown";
    const advertised = advertisedHosts(connector, engine).join(" ") || "unknown";
    return [
      name,
      role,
      url,
      isOut ? "out" : "up",
      reports.get(engine)?.version ?? "unknown",
      advertised,
      size,
    ];
  };
  const [prefills = [], decodes = []] = ["prefill", "decode"].map((role) =>
    fleet.engines.filter((engine) => engine.role === role),
  );
  const stateOf = (prefill: Engine, decode: Engine) => {
    const link = links.find(prefill, decode);
    const state = (link && links.stateOf(link)) ?? "not checked";
    return state === "broken" ? "BROKEN" : state;
  };
  const engines = table([
    ["Engine", "Role", "URL", "Health", "Version", "Advertises", "Block size"],
    ...fleet.engines.map(engineRow),
  ]);
  const matrix = table([
    ["Prefill \\ decode", ...decodes.map(({ name }) => name)],
    ...prefills.map((prefill) => [prefill.name, ...decodes.map((decode) => stateOf(prefill, decode))]),
  ]);
  const heading = options.label || all.length > 1 ? `Pool ${pool.name} (${connector.name})\n` : "";
  return `${heading}${engines}\n${pool.answeringRole === "plain" ? "" : `${matrix}\n`}`;
}

export function poolsAsJson(examinations: readonly Examination[]): object {
  const pools = examinations.map(({ pool }) => pool);
  const engines = examinations.flatMap(({ pool, reports }) =>
    pool.fleet.engines.map((engine) => ({
      name: engine.name,
      pool: pool.name,
      role: engine.role,
      url: engine.url,
      healthy: !engine.isOut,
      version: reports.get(engine)?.version ?? null,
      advertised_hosts: advertisedHosts(pool.connector, engine),
      block_size: sizeAsJson(engine.blockSize),
    })),
  );
  return {
    connector: [...new Set(pools.map(({ connector }) => connector.name))].join(", "),
    pools: pools.map(({ name, connector }) => ({ name, connector: connector.name })),
    engines,
    links: pools.flatMap(({ name, links }) =>
      links.all().map((link) => ({ pool: name, ...linkAsJson(links, link) })),
    ),
  };
}

// The engines and the link matrix, for a terminal and for `--json`.

import type { Services } from "../../exchange/services.ts";
import { advertisedHosts } from "../../fleet/advertised.ts";
import { describeSize, sizeAsJson } from "../../fleet/block-size.ts";
import type { Engine } from "../../fleet/engine.ts";
import { linkAsJson } from "../../fleet/links.ts";
import { printable } from "../finding.ts";
import type { Reports } from "./identity.ts";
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

export function describeFleet({ connector, fleet, links }: Services, reports: Reports): string {
  const engineRow = (engine: Engine) => {
    const {
      name,
      role,
      url,
      outage,
      blockSize: { best },
    } = engine;
    const size = best ? `${describeSize(best)}, from ${sourceNames[best.source]}` : "unknown";
    const advertised = advertisedHosts(connector, engine).join(" ") || "unknown";
    return [
      name,
      role,
      url,
      outage ? "out" : "up",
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
  return `${engines}\n${matrix}\n`;
}

export function fleetAsJson({ connector, fleet, links }: Services, reports: Reports): object {
  const engines = fleet.engines.map((engine) => ({
    name: engine.name,
    role: engine.role,
    url: engine.url,
    healthy: !engine.outage,
    version: reports.get(engine)?.version ?? null,
    advertised_hosts: advertisedHosts(connector, engine),
    block_size: sizeAsJson(engine.blockSize),
  }));
  return { connector: connector.name, engines, links: links.all().map((link) => linkAsJson(links, link)) };
}

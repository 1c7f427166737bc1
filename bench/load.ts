// npm run bench:load -- [--fleets N] [--seed N] [--speed N] [--broken-links N] [--show-log]

import { parseArgs } from "node:util";
import { variants } from "../test/support/variants.ts";
import { timeBrokenLink } from "./load/broken-link.ts";
import { runBurst } from "./load/burst.ts";
import { drawScenario } from "./load/scenario.ts";
import { machine, printTable } from "./support/report.ts";

const { values } = parseArgs({
  options: {
    fleets: { type: "string", default: "220" },
    seed: { type: "string", default: "1" },
    speed: { type: "string", default: "10" },
    "broken-links": { type: "string", default: String(variants.length) },
    "show-log": { type: "boolean", default: false },
  },
});
process.env.CLOCK_SPEED = values.speed;
await import("../test/support/fast-clock.mjs");

const totals = new Map();
for (let seed = Number(values.seed); seed < Number(values.seed) + Number(values.fleets); seed++) {
  const scenario = drawScenario(seed);
  const { counts, troubles, log } = await runBurst(scenario);
  if (values["show-log"]) console.error(log.join("\n"));
  console.error([`Seed ${seed}: ${scenario.summary}`, ...troubles.slice(0, 5)].join("\n  ! "));
  const connector = scenario.variant.label;
  const row = totals.get(connector) ?? { connector };
  for (const [name, count] of Object.entries({ fleets: 1, ...counts })) row[name] = (row[name] ?? 0) + count;
  totals.set(connector, row);
  if (counts.lost + counts.wrong + counts["false verdicts"] + counts.crashes > 0) process.exitCode = 1;
}
printTable(`Bursts from seed ${values.seed} on ${machine()}`, [...totals.values()]);

const limitsSeconds = { idle: 15, loaded: 60 };
const rows = [];
for (const variant of variants.slice(0, Number(values["broken-links"]))) {
  for (const [traffic, limit] of Object.entries(limitsSeconds)) {
    const { avoided, named, failed } = await timeBrokenLink(variant, traffic);
    rows.push({ connector: variant.label, traffic, "avoided, s": avoided, "named, s": named, failed });
    if (!(avoided <= limit) || failed > 0) process.exitCode = 1;
  }
}
if (rows.length > 0) printTable("A link that really breaks", rows);
process.exit();

// npm run bench:ttft -- TRACE [--router ROUTER:POLICY]... [--engines N]... [--load X]... [--scenario NAME]...
//   [--part report|tuning|all] [--requests N] [--replicas N] [--workers N] [--apart] [--terse] [--rate N]
//   [--results FILE] [--chart FILE]

import { appendFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { machine } from "./support/report.ts";
import { chartOf } from "./ttft/chart.ts";
import { replay } from "./ttft/replay.ts";
import { routerNames, startReplicas } from "./ttft/routers.ts";
import { hasLagged, printResults } from "./ttft/tables.ts";
import { readTrace, workloadOf } from "./ttft/workload.ts";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    router: { type: "string", multiple: true, default: routerNames },
    engines: { type: "string", multiple: true, default: ["8"] },
    load: { type: "string", multiple: true, default: ["0.9", "1.1", "1.3"] },
    scenario: { type: "string", multiple: true, default: ["trace"] },
    part: { type: "string", default: "report" },
    requests: { type: "string", default: "Infinity" },
    replicas: { type: "string", default: "1" },
    workers: { type: "string", default: "1" },
    apart: { type: "boolean", default: false },
    terse: { type: "boolean", default: false },
    rate: { type: "string", default: "200" },
    results: { type: "string" },
    chart: { type: "string" },
  },
});
if (positionals.length !== 1) {
  console.error("Give the path of one Mooncake-format trace. docs/scheduling.md describes the flags.");
  process.exit(2);
}

const { part, terse, apart } = values;
const [replicas, workers] = [values.replicas, values.workers].map(Number);
const trace = readTrace(positionals[0], part).slice(0, Number(values.requests));
const setups = values.scenario.flatMap((scenario) =>
  values.engines.flatMap((engines) =>
    values.load.map((load) => ({ scenario, engines: Number(engines), load: Number(load) })),
  ),
);

// Runs already in the results file are kept, so that a long comparison can be made in parts.
const saved = values.results && existsSync(values.results) ? readFileSync(values.results, "utf8") : "";
const results = saved.match(/.+/g)?.map((line) => JSON.parse(line)) ?? [];

for (const setup of setups) {
  for (const router of values.router) {
    const run = { ...setup, part, requests: trace.length, router, replicas, workers, apart, terse };
    if (results.some((result) => JSON.stringify(result.run) === JSON.stringify(run) && !hasLagged(result)))
      continue;
    const options = { ...run, rate: Number(values.rate), startFront: (fleet) => startReplicas(run, fleet) };
    const { served: _served, failed: _failed, ...figures } = await replay(workloadOf(trace, setup), options);
    const line = JSON.stringify({ run, ...figures });
    console.error(line);
    results.push(JSON.parse(line));
    if (values.results) appendFileSync(values.results, `${line}\n`);
  }
}

const latest = [...new Map(results.map((result) => [JSON.stringify(result.run), result])).values()];
console.log(`Times are simulated seconds, on ${machine()}`);
printResults(latest);
if (values.chart) writeFileSync(values.chart, chartOf(latest));
process.exit();

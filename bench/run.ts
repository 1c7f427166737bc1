// npm run bench -- [--proxy NAME]... [--peer 'NAME=COMMAND']... [--peer-connector NAME] [--workload NAME]...
//                  [--rounds N] [--seconds N] [--seed N]

import { execFileSync } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { entrants, peerFrom } from "./cost/contenders.ts";
import { addedLatency, requestCost, tokenCost } from "./cost/measures.ts";
import { workloads } from "./support/bodies.ts";
import { forkEngine } from "./support/engine-process.ts";
import { startContender } from "./support/proxies.ts";
import { machine, percentile, printTable, rounded, withSpread } from "./support/report.ts";

// Enough for a JIT compiler to settle, as it has in any proxy that serves real traffic.
const warmUpRequests = { "1 KB chat": 10_000, "128 KB, 200 messages": 3000 };
const streamCounts = { "token, 200 streams": 200, "token, 5,000 streams": 5000 };
const { values } = parseArgs({
  options: {
    proxy: { type: "string", multiple: true, default: Object.keys(entrants) },
    peer: { type: "string", multiple: true, default: [] },
    "peer-connector": { type: "string", default: "mooncake" },
    workload: {
      type: "string",
      multiple: true,
      default: [...Object.keys(workloads), ...Object.keys(streamCounts)],
    },
    rounds: { type: "string", default: "3" },
    seconds: { type: "string", default: "3" },
    seed: { type: "string", default: String(Date.now() % 100_000) },
  },
});
const [rounds, seconds, seed] = [values.rounds, values.seconds, values.seed].map(Number);
const field = [
  ...values.proxy.map((name) => [name, entrants[name]]),
  ...values.peer.map((text) => peerFrom(text, values["peer-connector"])),
];

const figures = new Map<string, Map<string, Record<string, number[]>>>();
function note(table: string, row: string, name: string, value: number): void {
  const rows = figures.get(table) ?? new Map();
  const cells = rows.get(row) ?? {};
  figures.set(table, rows.set(row, { ...cells, [name]: [...(cells[name] ?? []), value] }));
}

async function measure(name: string, run, workload: string): Promise<void> {
  const streams = streamCounts[workload];
  const { cpu, rate, kilobytes } = await (streams ? tokenCost(run, streams) : requestCost(run, workload));
  note("cpu", workload, name, cpu);
  note("rate", workload, name, 1e6 / cpu);
  if (streams > 1000) note("memory", "each stream, KB", name, kilobytes);
  if (!/^1 KB|prose/.test(workload) || !run.entrant.direct) return;
  for (const [share, ms] of Object.entries(await addedLatency(run, workload, rate))) {
    note("latency", `${workload}, ${share}`, name, ms);
  }
}

async function warmUp(run, workload: string): Promise<void> {
  for (let sent = 0; sent < warmUpRequests[workload];) {
    sent += (await requestCost({ ...run, seconds: 1, seed: seed + 1 }, workload)).rate;
  }
}

async function enter(name: string, entrant): Promise<void> {
  // Two engines of each role, so that each policy has a choice to work out.
  const { connector } = entrant;
  const roles = ["prefill", "prefill", "decode", "decode"];
  const engines = await Promise.all(roles.map((role) => forkEngine({ connector, role, contextLength: 1e8 })));
  const words = engines.map((engine) => engine.words);
  const deployment = { connector, prefill: words.slice(0, 2), decode: words.slice(2) };
  const proxy = await startContender(entrant.command, deployment, { core: 0 });
  const run = { proxy, entrant, deployment, decodes: engines.slice(2), seconds, seed };
  await sleep(1000);
  note("memory", "idle, MiB", name, proxy.residentMiB());
  const measureAll = async (workloads: string[]) => {
    for (const workload of workloads) {
      await measure(name, run, workload).catch(({ message }) => {
        console.error(`${name} failed on ${workload}: ${message}`);
        if (name === "pd-proxy") process.exitCode = 1;
      });
    }
  };
  // Streams come before any large body, so that memory left over from those cannot hide theirs.
  await warmUp(run, "1 KB chat");
  await measureAll(values.workload.filter((workload) => workload in streamCounts));
  await warmUp(run, "128 KB, 200 messages");
  await measureAll(values.workload.filter((workload) => !(workload in streamCounts)));
  note("memory", "peak, MiB", name, proxy.peakMiB());
  await Promise.all([proxy.stop(), ...engines.map((engine) => engine.kill())]);
}

// The proxy has core 0 to itself. The engines inherit core 1 from this process.
execFileSync("taskset", ["-a", "-p", "-c", "1", String(process.pid)]);
for (let round = 1; round <= rounds; round++) {
  for (const [name, entrant] of field) {
    console.error(`round ${round}: ${name}`);
    await enter(name, entrant);
  }
}

function ratios(cells: Record<string, number[]>) {
  const median = (name: string) => (cells[name] ? percentile(cells[name], 0.5) : Number.POSITIVE_INFINITY);
  const against = (...names: string[]) => rounded(median("pd-proxy") / Math.min(...names.map(median))) || "";
  return {
    "to the best router": against("vllm-router", "sglang-router", "smg"),
    "to nginx": against("nginx"),
  };
}

const titles = {
  cpu: "CPU, in µs per request or token",
  rate: "Requests or tokens per second of one core",
  latency: "Added latency at half load, in ms",
  memory: "Resident memory",
};
console.log(`Median (lowest–highest) of ${rounds} rounds with seed ${seed} on ${machine()}`);
for (const [table, title] of Object.entries(titles)) {
  const rows = [...(figures.get(table) ?? [])].map(([row, cells]) => ({
    "": row,
    ...Object.fromEntries(field.map(([name]) => [name, cells[name] ? withSpread(cells[name]) : "failed"])),
    ...(table === "cpu" && cells["pd-proxy"] && ratios(cells)),
  }));
  printTable(title, rows);
}
process.exit();

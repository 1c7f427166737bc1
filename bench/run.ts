// npm run bench -- [--proxy NAME]... [--workload NAME]... [--rounds N] [--seconds N] [--seed N]

import { execFileSync } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { ask } from "../test/support/client.ts";
import { type Sample, samplesOf, workloads } from "./support/bodies.ts";
import { forkEngine } from "./support/engine-process.ts";
import { askChecked, drive } from "./support/load.ts";
import { contenders, startContender } from "./support/proxies.ts";
import { machine, percentile, printTable, rounded, withSpread } from "./support/report.ts";

const tokenWorkload = "token, 200 streams";
const { values } = parseArgs({
  options: {
    proxy: { type: "string", multiple: true, default: Object.keys(contenders) },
    workload: { type: "string", multiple: true, default: [...Object.keys(workloads), tokenWorkload] },
    rounds: { type: "string", default: "3" },
    seconds: { type: "string", default: "4" },
    seed: { type: "string", default: String(Date.now() % 100_000) },
  },
});
const [rounds, seconds, seed] = [values.rounds, values.seconds, values.seed].map(Number);

// The proxy has core 0 to itself. The engines inherit core 1 from this process.
execFileSync("taskset", ["-a", "-p", "-c", "1", String(process.pid)]);
const [prefill, decode] = await Promise.all(
  ["prefill", "decode"].map((role) => forkEngine({ connector: "nixl", role, contextLength: 1e8 })),
);
const deployment = { connector: "nixl", prefill: [prefill.words], decode: [decode.words] };

const figures = new Map<string, number[]>();
const note = (key: string[], value: number) =>
  figures.set(key.join("\n"), [...(figures.get(key.join("\n")) ?? []), value]);

/** Both legs with no proxy, which is what a proxy's latency is measured against. */
async function askEngines(sample: Sample): Promise<void> {
  const withMembers = (members: object) =>
    Buffer.concat([sample.body.subarray(0, -1), Buffer.from(`,${JSON.stringify(members).slice(1)}`)]);
  const first = withMembers({ stream: false, max_tokens: 1, kv_transfer_params: { do_remote_decode: true } });
  const { kv_transfer_params } = (await ask(prefill.words[0], first, { path: sample.path })).json;
  await askChecked(decode.words[0], { ...sample, body: withMembers({ kv_transfer_params }) });
}

async function measureRequests(name: string, proxy, workload: string): Promise<void> {
  const samples = samplesOf(workload, seed);
  const send = (turn: number) => askChecked(proxy.url, samples[turn % samples.length]);
  const callers = samples[0].body.length > 2 ** 22 ? 2 : 16;
  await drive(send, { callers, seconds: seconds / 2 });
  const cpuBefore = proxy.cpuMs();
  const { length } = await drive(send, { callers, seconds });
  note(["cpu", workload, name], (1000 * (proxy.cpuMs() - cpuBefore)) / length);
  if (!/^1 KB|prose/.test(workload)) return;

  // Turn about, so that drift in the engines touches both sides alike.
  const times = { proxied: [], direct: [] };
  await drive(
    async (turn) => {
      const startedAt = performance.now();
      await (turn % 2 ? send(turn >> 1) : askEngines(samples[(turn >> 1) % samples.length]));
      times[turn % 2 ? "proxied" : "direct"].push(performance.now() - startedAt);
    },
    { callers: 1, seconds },
  );
  // The tails are the load generator's own pauses, so only the medians can be compared.
  note(["latency", workload, name], percentile(times.proxied, 0.5) - percentile(times.direct, 0.5));
}

async function measureTokens(name: string, proxy): Promise<void> {
  const [streams, tokenMs] = [200, 25];
  const tokens = (1000 * seconds) / tokenMs;
  const [sample] = samplesOf("1 KB chat", seed, tokens);
  await decode.setPace({ tokenMs });
  const cpuBefore = proxy.cpuMs();
  await drive(() => askChecked(proxy.url, sample), { callers: streams, seconds: 0 });
  note(["cpu", tokenWorkload, name], (1000 * (proxy.cpuMs() - cpuBefore)) / (streams * tokens));
  await decode.setPace({ tokenMs: 0 });
}

for (let round = 1; round <= rounds; round++) {
  for (const name of values.proxy) {
    console.error(`round ${round}: ${name}`);
    const proxy = await startContender(contenders[name], deployment, { core: 0 });
    await sleep(1000);
    note(["memory", "idle", name], proxy.residentMiB());
    // Long enough for a JIT compiler to settle, as it has in any proxy that serves real traffic.
    const [warmUp] = samplesOf("1 KB chat", seed + 1);
    await drive(() => askChecked(proxy.url, warmUp), { callers: 16, seconds: 3 * seconds });
    for (const workload of values.workload) {
      await (workload === tokenWorkload
        ? measureTokens(name, proxy)
        : measureRequests(name, proxy, workload));
    }
    note(["memory", "peak", name], proxy.peakMiB());
    await proxy.stop();
  }
}

function rowsOf(table: string) {
  const keys = [...figures.keys()].map((key) => key.split("\n")).filter(([first]) => first === table);
  return [...new Set(keys.map(([, row]) => row))].map((row) => {
    const of = (name: string) => figures.get([table, row, name].join("\n"));
    const cells = Object.fromEntries(values.proxy.map((name) => [name, withSpread(of(name))]));
    const [ours, peer] = values.proxy.map((name) => percentile(of(name), 0.5));
    return { "": row, ...cells, ...(peer && table === "cpu" ? { ratio: rounded(ours / peer) } : {}) };
  });
}

console.log(`Median (lowest–highest) of ${rounds} rounds with seed ${seed} on ${machine()}`);
printTable("CPU, in µs per request or token", rowsOf("cpu"));
printTable("Median added latency, in ms", rowsOf("latency"));
printTable("Resident memory, in MiB", rowsOf("memory"));
process.exit();

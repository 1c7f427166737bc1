// npm run bench:paths -- [--rounds N] [--seconds N] [--seed N] [--kb N]... [--only LABEL]...
// The CPU of each connector on chat, and of each API on NIXL, against NIXL's chat.

import { execFileSync } from "node:child_process";
import { parseArgs } from "node:util";
import { answerTo } from "../src/simulator/model.ts";
import { chatPath, requestTo } from "../test/support/client.ts";
import { pathsOf, variants } from "../test/support/variants.ts";
import { prose } from "./support/bodies.ts";
import { forkEngine } from "./support/engine-process.ts";
import { askChecked, drive } from "./support/load.ts";
import { contenders, startContender } from "./support/proxies.ts";
import { seededRandom } from "./support/random.ts";
import { machine, percentile, printTable, rounded } from "./support/report.ts";

const { values } = parseArgs({
  options: {
    rounds: { type: "string", default: "5" },
    seconds: { type: "string", default: "0.6" },
    seed: { type: "string", default: String(Date.now() % 100_000) },
    kb: { type: "string", multiple: true, default: ["1", "128"] },
    only: { type: "string", multiple: true },
  },
});
const [rounds, seconds, seed] = [values.rounds, values.seconds, values.seed].map(Number);
const tokens = 4;
/** The heap takes some thousands of large bodies to reach its working size. */
const warmUpRequests = 4000;

function sampleFor(path: string, kb: string) {
  // A token id takes about four bytes of JSON.
  const bytes = (1024 * Number(kb)) / (path.startsWith("/inference") ? 4 : 1);
  const request = requestTo[path](prose(seededRandom(seed), bytes), { stream: true, limit: tokens });
  return { path, body: Buffer.from(JSON.stringify(request)), expected: answerTo(request, tokens) };
}

async function start({ connector, mode, dispatch = "sequential" }) {
  const fork = (role) => forkEngine({ connector, mode, role, contextLength: 1e8 });
  const engines = await Promise.all(["prefill", "decode"].map(fork));
  const deployment = { connector, mode, prefill: [engines[0].words], decode: [engines[1].words] };
  const proxy = await startContender(contenders["pd-proxy"], deployment, {
    core: 0,
    flags: ["--dispatch", dispatch],
  });
  return { proxy, stop: () => Promise.all([proxy.stop(), ...engines.map((engine) => engine.kill())]) };
}

async function cpuPerRequest({ proxy }, sample): Promise<[microseconds: number, requests: number]> {
  const before = proxy.cpuMs();
  const { length } = await drive(() => askChecked(proxy.url, sample), { callers: 16, seconds });
  return [(1000 * (proxy.cpuMs() - before)) / length, length];
}

async function warmUp(stack, path: string): Promise<void> {
  for (const kb of values.kb) {
    const sample = sampleFor(path, kb);
    for (let sent = 0; sent < warmUpRequests;) sent += (await cpuPerRequest(stack, sample))[1];
  }
}

/** Takes turns with the baseline, so that drift in the machine touches both alike. */
async function measure(label: string, stack, path: string) {
  await warmUp(stack, path);
  const row = { "": label };
  for (const kb of values.kb) {
    const pairs = [];
    for (let round = 0; round <= rounds; round++) {
      const [own] = await cpuPerRequest(stack, sampleFor(path, kb));
      const [base] = await cpuPerRequest(baseline, sampleFor(chatPath, kb));
      if (round > 0) pairs.push({ own, ratio: own / base });
    }
    const median = (key) =>
      rounded(
        percentile(
          pairs.map((pair) => pair[key]),
          0.5,
        ),
      );
    Object.assign(row, { [`${kb} KB, µs`]: median("own"), [`${kb} KB, ratio`]: median("ratio") });
  }
  console.error(JSON.stringify(row));
  return row;
}

execFileSync("taskset", ["-a", "-p", "-c", "1", String(process.pid)]);
const baseline = await start({ connector: "nixl" });
await warmUp(baseline, chatPath);
const rows = [];
for (const variant of variants.filter(({ label }) => values.only?.includes(label) ?? true)) {
  const stack = await start(variant);
  const paths = ["nixl", "sglang"].includes(variant.label) ? pathsOf(variant.connector) : [chatPath];
  for (const path of paths) rows.push(await measure(`${variant.label}, ${path}`, stack, path));
  await stack.stop();
}
await baseline.stop();
printTable(
  `CPU per request against NIXL chat, median of ${rounds} rounds with seed ${seed} on ${machine()}`,
  rows,
);
process.exit();

// npm run bench:limits -- [CHECK]...
// How pd-proxy behaves at its limits, with default settings and killed if it ever holds over 512 MiB.

import { setTimeout as sleep } from "node:timers/promises";
import { pino } from "pino";
import { OpenFiles } from "../src/server/open-files.ts";
import { answerTo } from "../src/simulator/model.ts";
import { ask, chat, open, read } from "../test/support/client.ts";
import { until } from "../test/support/command.ts";
import { variants } from "../test/support/variants.ts";
import { samplesOf } from "./support/bodies.ts";
import { forkEngine } from "./support/engine-process.ts";
import { askChecked, drive } from "./support/load.ts";
import { contenders, startContender } from "./support/proxies.ts";
import { machine, percentile, printTable, rounded } from "./support/report.ts";

const MiB = 2 ** 20;

async function withStack(measure, { perRole = 1, connector = "nixl", mode = undefined, pace = {} } = {}) {
  const fork = (role) => forkEngine({ connector, mode, role, pace, host: "127.0.0.4", contextLength: 1e9 });
  const [prefill, decode] = await Promise.all(
    ["prefill", "decode"].map((role) => Promise.all(Array.from({ length: perRole }, () => fork(role)))),
  );
  const words = (engines) => engines.map((engine) => engine.words);
  const deployment = { connector, mode, prefill: words(prefill), decode: words(decode) };
  const proxy = await startContender(contenders["pd-proxy"], deployment, { capMiB: 512 });
  try {
    return await measure({ proxy, prefill, decode });
  } finally {
    await Promise.all([proxy.stop(), ...[...prefill, ...decode].map((engine) => engine.kill())]);
  }
}

async function killOne(variant, role) {
  const measure = async ({ proxy, ...engines }) => {
    const counts = { right: 0, "failed after a token": 0, "failed before one": 0 };
    const load = drive(
      async (turn) => {
        const request = chat(`Request ${turn}`, { stream: turn % 3 > 0 });
        const { isComplete, text, status } = await ask(proxy.url, request);
        if (isComplete && text === answerTo(request)) counts.right++;
        else counts[status === 200 && !isComplete ? "failed after a token" : "failed before one"]++;
      },
      { callers: 32, seconds: 6 },
    );
    await sleep(2000);
    await engines[role][0].kill();
    const slowest = Math.max(...(await load));
    const { ports } = engines[role][0];
    const restarted = await forkEngine({ ...variant, role, ports, host: "127.0.0.4" });
    const restartedAt = performance.now();
    await until(
      async () => !/^pd_proxy_engine_up.* 0$/m.test(await (await fetch(`${proxy.url}/metrics`)).text()),
    );
    const backMs = Math.round(performance.now() - restartedAt);
    await restarted.kill();
    return {
      connector: variant.label,
      killed: role,
      ...counts,
      "slowest ms": Math.round(slowest),
      "back after ms": backMs,
    };
  };
  return withStack(measure, { ...variant, perRole: 2, pace: { queueMs: 10, prefillMs: 30, tokenMs: 5 } });
}

const hostileShapes = {
  "nothing but escapes": (bytes) => `"${"\\n\\u00e9".repeat(bytes / 8)}"`,
  "nested to the limit": (bytes) => `[${`${"[".repeat(250)}${"]".repeat(250)},`.repeat(bytes / 501)}0]`,
  "nested past the limit": (bytes) => "[".repeat(bytes),
  "millions of inner members": (bytes) => `{${'"a":0,'.repeat(bytes / 6)}"a":0}`,
  "millions of top-level members": (bytes) => `0${',"a":0'.repeat(bytes / 6)}`,
  "repeated vllm_xargs": (bytes) => `0${`,"vllm_xargs":{${'"a":0,'.repeat(999)}"a":0}`.repeat(bytes / 6015)}`,
};

const checks = {
  async kill() {
    const rows = [];
    for (const variant of variants.filter(({ dispatch }) => !dispatch))
      for (const role of ["prefill", "decode"]) rows.push(await killOne(variant, role));
    return rows;
  },

  streams: () =>
    withStack(async ({ proxy, decode }) => {
      // The proxy would queue any more than its open-file limit allows.
      const streams = new OpenFiles(pino({ level: "silent" })).allowInFlight(5000, 1);
      const [sample] = samplesOf("128 KB prose", 1, 120);
      // Slow enough that the first is still open when the last has been opened.
      await decode[0].setPace({ tokenMs: 5000 });
      const idle = proxy.residentMiB();
      const replies = [];
      let ended = 0;
      async function opener() {
        while (replies.length < streams) {
          const opening = open(proxy.url, sample.body);
          replies.push(opening.then(read).finally(() => ended++));
          await opening;
        }
      }
      await Promise.all(Array.from({ length: 16 }, opener));
      const atOnce = streams - ended;
      await sleep(10_000);
      const perStream = rounded(((proxy.residentMiB() - idle) * 1024) / streams);
      await decode[0].setPace({ tokenMs: 100 });
      const right = (await Promise.all(replies)).filter(({ text }) => text === sample.expected).length;
      return [
        { "open at once": atOnce, right, "KiB per stream": perStream, "peak MiB": rounded(proxy.peakMiB()) },
      ];
    }),

  flood: () =>
    withStack(async ({ proxy }) => {
      const largest = Buffer.from(JSON.stringify(chat()).padEnd(64 * MiB));
      const counts = {};
      const sending = (name, body) => async () => {
        const key = `${name} ${(await ask(proxy.url, body).catch(({ code }) => ({ status: code }))).status}`;
        counts[key] = (counts[key] ?? 0) + 1;
      };
      const seconds = 30;
      const [healthTimes] = await Promise.all([
        drive(() => ask(proxy.url, undefined, { path: "/health" }), { callers: 1, seconds, periodMs: 50 }),
        drive(sending("64 MiB:", largest), { callers: 32, seconds }),
        drive(sending("small:", chat()), { callers: 1, seconds, periodMs: 50 }),
      ]);
      const health = { "/health p50 ms": rounded(percentile(healthTimes, 0.5)) };
      return [{ ...counts, ...health, survived: proxy.isRunning(), "peak MiB": rounded(proxy.peakMiB()) }];
    }),

  // An hour at 100 requests a second. One in ten is refused, and one in ten is abandoned.
  hour: () =>
    withStack(async ({ proxy }) => {
      const [sample] = samplesOf("1 KB chat", 1);
      const row = {};
      let sent = 0;
      async function caller(limit) {
        while (sent < limit) {
          const turn = sent++ % 10;
          if (turn === 0)
            await ask(proxy.url, chat("Hi", { kv_transfer_params: { remote_host: `${sent}:1` } }));
          else if (turn === 1) (await open(proxy.url, sample.body)).body.on("error", () => {}).destroy();
          else await askChecked(proxy.url, sample);
        }
      }
      for (let limit = 60_000; limit <= 360_000; limit += 60_000) {
        await Promise.all(Array.from({ length: 16 }, () => caller(limit)));
        row[`MiB after ${limit}`] = rounded(proxy.residentMiB());
      }
      return [row];
    }),

  shapes: () =>
    withStack(async ({ proxy }) => {
      const rows = [];
      for (const [shape, make] of Object.entries(hostileShapes)) {
        const row = { "CPU ms per MiB": shape };
        for (const size of [1, 2, 4, 8, 16, 32, 63]) {
          // The last member gets it refused after the whole scan, which spares the simulator from parsing it.
          const body = Buffer.from(`{"prompt":"a","x":${make(size * MiB)},"n":0}`);
          await ask(proxy.url, body);
          const cpuBefore = proxy.cpuMs();
          const { length } = await drive(() => ask(proxy.url, body), { callers: 1, seconds: 2 });
          row[`${size} MiB`] = rounded((proxy.cpuMs() - cpuBefore) / length / size);
        }
        rows.push(row);
      }
      return rows;
    }),
};

console.log(machine());
const named = process.argv.slice(2);
for (const name of named.length > 0 ? named : Object.keys(checks)) printTable(name, await checks[name]());
process.exit();

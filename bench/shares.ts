// npm run bench:shares -- [--replicas N]... [--long TOKENS]... [--engines N] [--workers N] [--speed N] [--one-key]
// One key sends 2,000 long prompts at once. Another's short requests are timed alone, and then beside them.

import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { Agent } from "undici";
import { ask } from "../test/support/client.ts";
import { freePort, startProxy, until } from "../test/support/command.ts";
import { configFile } from "../test/support/pools.ts";
import { engineFlags } from "./support/proxies.ts";
import { seededRandom } from "./support/random.ts";
import { machine, percentile, printTable, rounded } from "./support/report.ts";
import { Engines } from "./ttft/engines.ts";
import { standardEngine } from "./ttft/prefill-model.ts";
import { asText } from "./ttft/prompts.ts";
import { ScaledClock } from "./ttft/scaled-clock.ts";

const { values } = parseArgs({
  options: {
    replicas: { type: "string", multiple: true, default: ["1", "3"] },
    long: { type: "string", multiple: true, default: ["16384"] },
    engines: { type: "string", default: "8" },
    workers: { type: "string", default: "1" },
    speed: { type: "string", default: "8" },
    "one-key": { type: "boolean", default: false },
  },
});
const [engineCount, speed] = [values.engines, values.speed].map(Number);
const longPrompts = 2000;
const shortTokens = { least: 64, most: 512 };
const meanGapMs = 500;
const aloneMs = 60_000;
// The rest of a run that takes this long is cut off.
const mostRealMs = 200_000;

async function startReplicas(count: number, deployment) {
  const file = configFile({ keys: ["batch", "chat"].map((name) => ({ name, key: `key-of-${name}` })) });
  const port = String(await freePort());
  const proxies = [];
  while (proxies.length < count) {
    const sharing = proxies.length === 0 ? ["--admin-port", port] : ["--scheduler", `127.0.0.1:${port}`];
    const flags = ["--config", file.path, "--connector", "nixl", "--workers", values.workers, ...sharing];
    proxies.push(await startProxy([...flags, ...engineFlags(deployment)]));
    await proxies.at(-1).ready();
  }
  const follows = (proxy) => proxy.log().some(({ msg }) => msg === "following the scheduler");
  await until(() => proxies.slice(1).every(follows));
  file.remove();
  return proxies;
}

async function run(replicas: number, meanLong: number) {
  const clock = new ScaledClock(speed);
  const engines = new Engines();
  const proxies = await startReplicas(
    replicas,
    await engines.start(Array(engineCount).fill(standardEngine), clock, false),
  );
  const dispatcher = new Agent({ headersTimeout: mostRealMs });
  const random = seededRandom(1);
  let [lastBlock, failed] = [0, 0];

  /** Gives its time to first token in simulated seconds, from when it was due. */
  async function send(name: string, tokens: number, dueAt: number) {
    const blocks = Array.from({ length: Math.ceil(tokens / 512) }, () => ++lastBlock);
    const body = { model: "demo", prompt: asText({ tokens, blocks }), max_tokens: 1, stream: true };
    const options = { path: "/v1/completions", headers: { "x-api-key": `key-of-${name}` }, dispatcher };
    const reply = await ask(random.pick(proxies).url, body, options).catch(() => undefined);
    if (!reply?.isComplete) failed++;
    return reply?.isComplete ? (clock.now() - dueAt) / 1000 : Number.POSITIVE_INFINITY;
  }

  async function chatWhile(goesOn: () => boolean) {
    const sent = [];
    for (let dueAt = clock.now(); goesOn(); dueAt += random.below(2 * meanGapMs)) {
      await new Promise((due) => clock.at(dueAt, due));
      const tokens = shortTokens.least + random.below(shortTokens.most - shortTokens.least);
      sent.push(send(values["one-key"] ? "batch" : "chat", tokens, dueAt));
    }
    return Promise.all(sent);
  }

  const aloneUntil = clock.now() + aloneMs;
  const alone = await chatWhile(() => clock.now() < aloneUntil);
  const sizes = Array.from({ length: longPrompts }, () => meanLong / 2 + random.below(meanLong));
  const startedAt = clock.now();
  let endedAt: number | undefined;
  const [beside] = await Promise.all([
    chatWhile(() => endedAt === undefined),
    (async () => {
      const sent = [];
      // In bursts, so that making them does not hold up the engines, which share this process.
      for (const [index, tokens] of sizes.entries()) {
        sent.push(send("batch", tokens, startedAt));
        if (index % 10 === 9) await sleep(1);
      }
      await Promise.all(sent);
      endedAt = clock.now();
    })(),
  ]);
  await dispatcher.destroy();
  await Promise.all(proxies.map((proxy) => proxy.kill()));
  engines.stop();
  const capacity = (engineCount * standardEngine.tokensPerSecond * (endedAt - startedAt)) / 1000;
  return {
    Replicas: replicas,
    "Long prompts, tokens": `${meanLong / 2} to ${1.5 * meanLong}`,
    "p90 alone": rounded(percentile(alone, 0.9)),
    "p50 beside": rounded(percentile(beside, 0.5)),
    "p90 beside": rounded(percentile(beside, 0.9)),
    "p99 beside": rounded(percentile(beside, 0.99)),
    "Short requests": beside.length,
    "Long prompts' share of capacity": rounded(sizes.reduce((sum, size) => sum + size) / capacity),
    Failed: failed,
    "Timers' mean lag": rounded(clock.lag.mean),
  };
}

const rows = [];
for (const long of values.long)
  for (const replicas of values.replicas) rows.push(await run(Number(replicas), Number(long)));
console.log(`Times are simulated seconds, on ${machine()}`);
printTable(`Time to first token with ${engineCount} prefill engines`, rows);
process.exit();

// npm run bench:scheduler -- TRACE [--engines N] [--front-ends N] [--speed X]...
// The CPU of a real scheduler process for each request that it places for others, messages included. The front ends
// are modelled: they say what real ones say, and send no leg.

import { execFileSync } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { every, systemClock } from "../src/clock.ts";
import { tickMs } from "../src/scheduler/channel.ts";
import { dial } from "../src/scheduler/sockets.ts";
import { SimulatedEngine } from "../src/simulator/engine.ts";
import { engineOf, promptIn } from "../test/placement/rig.ts";
import { freePort } from "../test/support/command.ts";
import { contenders, startContender } from "./support/proxies.ts";
import { machine, printTable, rounded } from "./support/report.ts";
import { PrefillModel } from "./ttft/prefill-model.ts";
import { asText } from "./ttft/prompts.ts";
import { ScaledClock } from "./ttft/scaled-clock.ts";
import { readTrace, workloadOf } from "./ttft/workload.ts";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    engines: { type: "string", default: "256" },
    "front-ends": { type: "string", default: "16" },
    speed: { type: "string", multiple: true, default: ["3", "10", "25", "40"] },
  },
});
const perRole = Number(values.engines) / 2;
const [bytesPerToken, answerMs, mostSeconds] = [4, 5000, 10];
const trace = readTrace(positionals[0], "all");
const { requests, shapes } = workloadOf(trace, { scenario: "trace", engines: perRole, load: 1.1 });
const demands = requests.map((request) => {
  const blocks = request.blocks.flatMap((block) => Array(bytesPerToken).fill(block));
  const { size, blocks: hashes } = promptIn({
    prompt: asText({ tokens: bytesPerToken * request.tokens, blocks }),
  });
  const work = { prompt: { size, blocks: hashes }, priority: 0, answerTokens: 1, isStreamed: true };
  return { want: "pair", model: "demo", isChat: true, avoid: [], work };
});

// The scheduler has core 0 to itself.
execFileSync("taskset", ["-a", "-p", "-c", "1", String(process.pid)]);
const start = (role) =>
  Promise.all(shapes.map(() => new SimulatedEngine({ connector: "nixl", role }).start()));
const engines = { prefill: await start("prefill"), decode: await start("decode") };
const words = (role) => engines[role].map(({ url }, at) => [url, `name=${role}-${at}`]);
const view = Object.entries(engines).flatMap(([role, all]) =>
  all.map(({ url }, at) => [engineOf(role, at, { url }).id, 0]),
);
const adminPort = await freePort();
const scheduler = await startContender(
  contenders["pd-proxy"],
  { connector: "nixl", prefill: words("prefill"), decode: words("decode") },
  { core: 0, flags: ["--admin-port", String(adminPort), "--skip-link-checks"] },
);

function fail(message: string): never {
  console.error(message);
  process.exit(1);
}

const waiting = new Map();
const channels = [];
while (channels.length < Number(values["front-ends"])) {
  const credentials = { id: `front end ${channels.length}`, token: undefined, certificate: undefined };
  const connection = await new Promise((done) =>
    dial(`http://127.0.0.1:${adminPort}`, credentials, systemClock, done),
  );
  const { channel } = connection;
  connection.onEnd = (reason) => fail(`The scheduler was lost: ${reason}`);
  channel.on({
    granted: ([, id, , prefill]) => waiting.get(id)(prefill),
    declined: () => fail("The scheduler declined a request."),
  });
  channel.send(["view", "default", view]);
  every(systemClock, tickMs, () => channel.tick());
  channels.push(channel);
}

let lastId = 0;
/** Replays the trace, from its start again if need be. */
async function replayAt(speed: number) {
  const clock = new ScaledClock(speed);
  const models = new Map();
  const spanMs = requests.at(-1).at;
  const [startAt, endings] = [clock.now(), []];
  for (let turn = 0; clock.now() - startAt < speed * mostSeconds * 1000; turn++) {
    const request = requests[turn % requests.length];
    const dueAt = startAt + request.at + spanMs * Math.floor(turn / requests.length);
    if (clock.now() < dueAt) await new Promise((due) => clock.at(dueAt, due));
    const [id, channel, { promise, resolve }] = [
      ++lastId,
      channels[turn % channels.length],
      Promise.withResolvers(),
    ];
    waiting.set(id, (rank) => {
      waiting.delete(id);
      const model = models.getOrInsertComputed(rank, () => new PrefillModel(shapes[0], clock));
      model.submit(request, (cachedTokens) => {
        channel.send(["prefillDone", id, { promptTokens: request.tokens, cachedTokens }]);
        clock.at(clock.now() + 50, () => channel.send(["firstToken", id], false));
        clock.at(clock.now() + answerMs, () => resolve(channel.send(["end", id], false)));
      });
    });
    channel.send(["place", id, "default", demands[turn % requests.length]]);
    endings.push(promise);
  }
  return (await Promise.all(endings)).length;
}

async function coresDuring(work: Promise<unknown>) {
  const [cpuBefore, startedAt] = [scheduler.cpuMs(), performance.now()];
  const result = await work;
  return { result, ms: performance.now() - startedAt, cpuMs: scheduler.cpuMs() - cpuBefore };
}

await replayAt(10);
const rows = [];
for (const speed of values.speed.map(Number)) {
  const idle = await coresDuring(sleep(1000 * mostSeconds));
  const busy = await coresDuring(replayAt(speed));
  const idleShare = idle.cpuMs / idle.ms;
  rows.push({
    "Requests/s": rounded(busy.result / mostSeconds),
    "Core used, %": rounded((100 * busy.cpuMs) / busy.ms),
    "When idle, %": rounded(100 * idleShare),
    "µs a request, beyond that": rounded((1000 * (busy.cpuMs - idleShare * busy.ms)) / busy.result),
  });
}
printTable(
  `A scheduler of ${values.engines} engines and ${channels.length} front ends on ${machine()}`,
  rows,
);
process.exit();

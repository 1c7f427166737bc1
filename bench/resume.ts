// npm run bench:resume -- [--streams N] [--prompt-kb N]
// How long streams pause when their decode engine is killed, and how soon a drain that moves them is over.

import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { SimulatedEngine } from "../src/simulator/engine.ts";
import { answerTo } from "../src/simulator/model.ts";
import { ask, chat, interpret, open } from "../test/support/client.ts";
import { startProxy, until } from "../test/support/command.ts";
import { machine, percentile, printTable, rounded } from "./support/report.ts";

const { values } = parseArgs({
  options: {
    streams: { type: "string", multiple: true, default: ["1", "200"] },
    "prompt-kb": { type: "string", multiple: true, default: ["1", "128"] },
  },
});
const pace = { prefillMs: 20, tokenMs: 50 };
const tokens = 240;

async function follow({ statusCode, headers, body }, expected: string) {
  const chunks = [];
  let [lastAt, pauseMs] = [performance.now(), 0];
  for await (const chunk of body) {
    chunks.push(chunk);
    pauseMs = Math.max(pauseMs, performance.now() - lastAt);
    lastAt = performance.now();
  }
  const { text, isComplete } = interpret(statusCode, headers, Buffer.concat(chunks).toString());
  return { pauseMs, isRight: isComplete && text === expected };
}

async function run(event: "kill" | "move", streams: number, kilobytes: number) {
  const roles = ["prefill", "prefill", "decode", "decode"] as const;
  const engines = await Promise.all(
    roles.map((role) => new SimulatedEngine({ connector: "nixl", role, pace, contextLength: 1e6 }).start()),
  );
  const flags = engines.flatMap(({ options, words }) => [`--${options.role}`, ...words]);
  const proxy = await startProxy(["--connector", "nixl", "--admin-port", "0", ...flags]);
  await proxy.ready();
  const admin = proxy.log().find(({ msg }) => msg === "admin listening").url;
  const setDrain = ({ url }, drain) => ask(admin, { role: "decode", url, drain }, { path: "/admin/engines" });
  const [, , first, second] = engines;
  await setDrain(second, true);
  const following = [];
  await Promise.all(
    Array.from({ length: streams }, async (_, turn) => {
      const body = chat(`${turn}`.padEnd(kilobytes * 1024, ` word ${turn}`), {
        stream: true,
        max_tokens: tokens,
        ignore_eos: true,
      });
      const expected = answerTo(body, tokens);
      following.push(follow(await open(proxy.url, body), expected));
    }),
  );
  await setDrain(second, false);
  await sleep(1000);
  const startedAt = performance.now();
  if (event === "kill") first.kill();
  else await setDrain(first, "move");
  await until(() => first.running === 0, "an idle engine", 60_000);
  const idleMs = performance.now() - startedAt;
  const results = await Promise.all(following);
  const pauses = results.map(({ pauseMs }) => pauseMs);
  await proxy.kill();
  for (const engine of engines) engine.kill();
  return {
    event,
    streams,
    "prompt, KB": kilobytes,
    right: results.filter(({ isRight }) => isRight).length,
    "median pause, ms": rounded(percentile(pauses, 0.5)),
    "longest, ms": rounded(Math.max(...pauses)),
    "idle after, ms": event === "move" ? rounded(idleMs) : "",
  };
}

const rows = [];
for (const event of ["kill", "move"] as const)
  for (const streams of values.streams)
    for (const kilobytes of values["prompt-kb"])
      rows.push(await run(event, Number(streams), Number(kilobytes)));
printTable(`Resuming on ${machine()}`, rows);
process.exit();

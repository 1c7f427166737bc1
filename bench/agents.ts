// npm run bench:agents -- CONVERSATIONS [--router ROUTER:POLICY]... [--fleet AGENTS:PREFILLS+DECODES]...
//   [--api chat|messages] [--part report|tuning] [--runs N] [--seconds N] [--speed X] [--chunk TOKENS]
// Replays coding agents' conversations through each router, over the whole path from tokenising to decoding.

import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { Agent, request } from "undici";
import { Engines } from "./agents/engines.ts";
import { agentEngine } from "./agents/models.ts";
import { routerNames, routers } from "./agents/routers.ts";
import { wires } from "./agents/wires.ts";
import { readConversations, runAgents, type Turn } from "./agents/workload.ts";
import { startContender } from "./support/proxies.ts";
import { machine, printTable, rounded } from "./support/report.ts";
import { ScaledClock } from "./ttft/scaled-clock.ts";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    router: { type: "string", multiple: true, default: routerNames },
    fleet: { type: "string", multiple: true, default: ["30:4+4", "60:4+4", "80:4+4", "40:2+6"] },
    api: { type: "string", default: "chat" },
    part: { type: "string", default: "report" },
    runs: { type: "string", default: "3" },
    seconds: { type: "string", default: "480" },
    speed: { type: "string", default: "12" },
    chunk: { type: "string", default: "Infinity" },
  },
});
const conversations = readConversations(positionals[0], values.part);
const path = values.api === "chat" ? "/v1/chat/completions" : "/v1/messages";
const wire = wires[path];
const longestRequestMs = 1_200_000;

async function replay(name: string, fleet: string, seed: number) {
  const [[router, policy], [agents, prefills, decodes]] = [name.split(":"), fleet.split(/\D/).map(Number)];
  const { contender, flags, sessionHeader } = routers[router];
  const speed = Number(values.speed);
  const timeline = new ScaledClock(speed);
  const engines = new Engines(timeline);
  const deployment = await engines.start(prefills, decodes, {
    ...agentEngine,
    chunkTokens: Number(values.chunk),
  });
  const hello = { tokens: 8, blocks: [0], answerTokens: 1 };
  const proxy = await startContender(contender, deployment, {
    flags: ["--policy", policy, ...flags],
    capMiB: 4096,
    firstRequest: { path, body: wire.request(hello) },
  });
  // A peer serves as soon as it has found one engine of each role.
  await sleep(1500);
  const dispatcher = new Agent();

  async function timed(turn: Turn) {
    const reply = await request(proxy.url + path, {
      method: "POST",
      headers: { "content-type": "application/json", [sessionHeader]: turn.session },
      body: JSON.stringify(wire.request(turn)),
      signal: AbortSignal.timeout(longestRequestMs / speed),
      dispatcher,
    });
    let [text, firstTokenAt] = ["", undefined];
    for await (const chunk of reply.body) {
      text += chunk;
      if (text.includes('"token"')) firstTokenAt ??= timeline.now();
    }
    return firstTokenAt && /\[DONE\]|message_stop/.test(text)
      ? { firstTokenAt, endAt: timeline.now() }
      : undefined;
  }
  const send = (turn: Turn, onEnd) => void timed(turn).then(onEnd, () => onEnd(undefined));
  const options = { agents, seed, spanMs: 1000 * Number(values.seconds), timeline, send };
  const { sent, ...summary } = await new Promise((done) => runAgents(conversations, options, done));
  await Promise.all([dispatcher.destroy(), proxy.stop()]);
  engines.stop();
  const moved = engines.decodes.reduce((sum, { movedTokens }) => sum + movedTokens, 0) / sent;
  const computed = engines.prefills.reduce((sum, each) => sum + each.tokens - each.cachedTokens, 0) / sent;
  return { ...summary, moved, computed, lag: timeline.lag.mean };
}

const rows = [];
for (const fleet of values.fleet) {
  const runs = new Map(values.router.map((name) => [name, []]));
  for (let seed = 1; seed <= Number(values.runs); seed++) {
    for (const [name, results] of runs) {
      results.push(await replay(name, fleet, seed));
      console.error(
        fleet,
        name,
        JSON.stringify(results.at(-1), (_, value) => (value?.toFixed ? rounded(value) : value)),
      );
    }
  }
  for (const [router, results] of runs) {
    const meanOf = (key) => rounded(results.reduce((sum, result) => sum + result[key], 0) / results.length);
    rows.push({
      fleet,
      router,
      ...Object.fromEntries(Object.keys(results[0]).map((key) => [key, meanOf(key)])),
    });
  }
}
printTable(`Means of ${values.runs} runs through ${path} at ${values.speed}× on ${machine()}`, rows);
process.exit();

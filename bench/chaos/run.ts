import { setTimeout as sleep } from "node:timers/promises";
import { SimulatedEngine } from "../../src/simulator/engine.ts";
import { answerTo, readPrompt } from "../../src/simulator/model.ts";
import { ask, chatPath, requestTo } from "../../test/support/client.ts";
import { metricIn, until, workCounted } from "../../test/support/command.ts";
import { configFile, startPools } from "../../test/support/pools.ts";
import { mixedPools, pathsOf } from "../../test/support/variants.ts";
import { contenders, startContender } from "../support/proxies.ts";
import { seededRandom } from "../support/random.ts";
import { Faults, otherTemplate } from "./faults.ts";

const callers = 32;
const shareThatLeave = 0.1;
const holdMs = 1500;
const hangMs = 14_000;

// Short deadlines, which a pause past the hold stays within, and the nearest that each proxy has to the other's.
const flags = {
  "pd-proxy": `--first-token-timeout 3 --idle-timeout 3 --request-timeout 6 --kv-hold-timeout ${holdMs / 1000}`,
  "vllm-router": "--request-timeout-secs 6 --health-check-interval-secs 1",
};

export interface ChaosOptions {
  readonly proxy: keyof typeof flags;
  readonly variant: { connector?: string; dispatch?: string; mode?: "write" | "read" };
  readonly requests: number;
  readonly seed: number;
  readonly maxSeconds: number;
  /** The mean time between one engine's outage and the next. */
  readonly gapMs: number;
}

// A large body's memory is freed by hand, so some must meet each fault.
const promptFor = (turn: number) => `Request ${turn}`.padEnd(turn % 20 === 0 ? 80_000 : 0, ` ${turn}`);

async function outcomeOf(url: string, path: string, request: object, leaveAfterMs: number | undefined) {
  const signal = AbortSignal.timeout(leaveAfterMs ?? hangMs);
  try {
    const { status, error, isComplete, text, headers } = await ask(url, request, { path, signal });
    if (status !== 200 || error) {
      const why = /not resumed, because (.*)/.exec(error?.message)?.[1];
      if (!why || why.includes("no token ids")) return "error";
      console.error("Not resumed:", why);
      return "unresumed";
    }
    // An engine that serves a request alone rightly uses its own template.
    const isRight = text === answerTo(request) || text === answerTo(request, undefined, otherTemplate);
    // Clients take a stream that merely ends for a whole answer.
    if (isRight && isComplete) return "right";
    console.error(
      "A wrong answer:",
      JSON.stringify({
        path,
        isComplete,
        text,
        id: headers["x-request-id"],
        timing: headers["server-timing"],
      }),
    );
    return "wrong";
  } catch {
    if (!signal.aborted) return "error";
    return leaveAfterMs === undefined ? "hung" : "left";
  }
}

export async function runChaos({
  proxy: name,
  variant: { connector, mode, dispatch },
  requests,
  seed,
  maxSeconds,
  gapMs,
}: ChaosOptions) {
  // Their own loopback address keeps other sockets from taking their ports while they are down.
  const options = {
    holdMs,
    slots: 12,
    host: "127.0.0.3",
    pace: { queueMs: 2, prefillMs: 3, tokenMs: 1 },
  };
  const start = (engine) => new SimulatedEngine({ ...options, ...engine }).start();
  const roles = ["prefill", "prefill", "decode", "decode"] as const;
  const pools = connector ? undefined : await startPools(mixedPools.pools, start);
  const file = pools && configFile({ pools: pools.map(({ entry }) => entry) });
  const engines =
    pools?.flatMap(({ engines }) => engines) ??
    (await Promise.all(roles.map((role) => start({ connector, mode, role }))));
  const words = engines.map((engine) => engine.words);
  const deployment = {
    connector,
    mode,
    prefill: words.slice(0, 2),
    decode: words.slice(2),
    config: file?.path,
  };
  const proxy = await startContender(contenders[name], deployment, {
    flags: `${flags[name]}${dispatch ? ` --dispatch ${dispatch}` : ""}`.split(" "),
  });
  const faults = new Faults(engines, seededRandom(seed));
  const inflicting = faults.inflict(seededRandom(seed + 1), gapMs);

  const counts = { right: 0, error: 0, unresumed: 0, left: 0, wrong: 0, hung: 0 };
  const lives = new Map<string, { from: number; to: number }>();
  const random = seededRandom(seed + 2);
  const endAt = performance.now() + 1000 * maxSeconds;
  const paths = name === "pd-proxy" ? pathsOf(connector, mode) : [chatPath];
  let sent = 0;
  async function caller() {
    while (sent < requests && performance.now() < endAt) {
      const path = random.pick(paths);
      const request = requestTo[path](promptFor(sent++), { stream: random.fraction() < 0.7 });
      const leaveAfterMs = random.fraction() < shareThatLeave ? random.below(50) : undefined;
      const from = performance.now();
      const outcome = await outcomeOf(proxy.url, path, request, leaveAfterMs);
      counts[outcome]++;
      lives.set(readPrompt(request).kv, { from, to: performance.now() });
      // Without a pause, quick refusals would use up the run during one outage.
      if (outcome === "error" || outcome === "unresumed") await sleep(50);
    }
  }
  await Promise.all(Array.from({ length: callers }, caller));
  faults.stop();
  await inflicting;

  const isAtRest = async () =>
    engines.every(({ pinned }) => pinned.size === 0) && (await workCounted(proxy.url)) === 0;
  // A link check may begin at any moment, so the gauges are read again only if they never came to rest.
  const hasRested = await until(isAtRest, "rest", 15_000).catch(() => false);
  const counted = name === "pd-proxy" ? (hasRested ? 0 : await workCounted(proxy.url)) : undefined;
  const metrics = name === "pd-proxy" ? await (await fetch(`${proxy.url}/metrics`)).text() : "";
  const resumed = metricIn(metrics, "pd_proxy_resumes_total", 'result="resumed"');
  const crashes = engines.flatMap((engine) => engine.crashes);
  for (const reason of new Set(crashes)) console.error(`An engine crashed under ${name}: ${reason}`);
  await proxy.stop();
  file?.remove();
  for (const engine of engines) engine.kill();

  // KV is out of a proxy's reach when a fault was injected into a leg, or may have been sent to an engine that then failed.
  const wasReleasable = (kv: string) => {
    // Other KV is that of link checks.
    if (!lives.has(kv)) return false;
    const { from, to } = lives.get(kv);
    return (
      !faults.faultInjected.has(kv) &&
      !faults.outages.some((outage) => outage.from < to + 300 && outage.to > from)
    );
  };
  const expired = engines.flatMap(({ pinned }) => pinned.expired);
  const kv = { expired: expired.length, leaked: expired.filter(wasReleasable).length };
  return {
    requests: sent,
    outages: faults.outages.length,
    ...counts,
    resumed,
    crashes: crashes.length,
    ...kv,
    counted,
  };
}

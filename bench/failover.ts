// npm run bench:failover -- TRACE [--rate N]
// Replays a trace twice through three replicas that elect their scheduler with a real API server: undisturbed, and
// with the scheduler killed, frozen, cut off and rolled. Times here are real, but for those to the first token.

import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { fates, grantLease, Replicas, startElectingCluster } from "../test/kubernetes/replicas.ts";
import { engineFlags } from "./support/proxies.ts";
import { machine, printTable, rounded } from "./support/report.ts";
import { replay } from "./ttft/replay.ts";
import { readTrace, workloadOf } from "./ttft/workload.ts";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { rate: { type: "string", default: "45" } },
});
const workload = workloadOf(readTrace(positionals[0], "report"), {
  scenario: "trace",
  engines: 8,
  load: 1.1,
});
const [warmUpMs, recoveryMs, spanMs] = [15_000, 20_000, 40_000];
const startOf = (turn: number) => warmUpMs + turn * spanMs;
const cluster = await startElectingCluster();
await grantLease(cluster);

async function run(isDisturbed: boolean) {
  const events = [];
  async function startFront(deployment) {
    const replicas = new Replicas(cluster, ["--connector", "nixl", ...engineFlags(deployment)]);
    await Promise.all([1, 2, 3].map(() => replicas.add()));
    await replicas.elected();
    async function disturb() {
      const startedAt = performance.now();
      const until = (ms: number) => sleep(startedAt + ms - performance.now());
      for (const [turn, fate] of fates.entries()) {
        await until(startOf(turn));
        const scheduler = await replicas.elected();
        const mend = replicas.befall(scheduler, fate);
        while ((await replicas.elected()) === scheduler) await sleep(100);
        events.push({ url: scheduler.url, electedMs: performance.now() - startedAt - startOf(turn) });
        await until(startOf(turn) + recoveryMs / 2);
        await mend();
      }
    }
    return { serving: () => replicas.serving, onStart: isDisturbed && disturb, stop: () => replicas.stop() };
  }
  const options = { router: "pd-proxy:lowest_ttft", terse: false, rate: Number(values.rate), startFront };
  return { ...(await replay(workload, options)), events };
}

const [calm, disturbed] = [await run(false), await run(true)];
await cluster.stop();

function meanIn({ served, speed }, fromMs: number, toMs: number): number {
  const waits = served
    .filter(({ request: { at } }) => at >= fromMs * speed && at < toMs * speed)
    .map(({ request, firstTokenAt }) => firstTokenAt - request.at);
  return waits.reduce((sum, wait) => sum + wait, 0) / waits.length / 1000;
}

const rows = fates.map((fate, turn) => {
  const [from, { url, electedMs }] = [startOf(turn), disturbed.events[turn]];
  const compared = (start: number, end: number) => {
    const [ours, usual] = [disturbed, calm].map((each) => meanIn(each, start, end));
    return `${rounded(ours)} / ${rounded(usual)} = ${rounded(ours / usual)}`;
  };
  const failed = disturbed.failed.filter(
    ({ at }) => at >= from * disturbed.speed && at < startOf(turn + 1) * disturbed.speed,
  );
  return {
    "The scheduler is": fate,
    "Replaced after, s": rounded(electedMs / 1000),
    "Failed on other replicas": failed.filter((each) => each.url !== url).length,
    "Mean in the first 20 s": compared(from, from + recoveryMs),
    "In the next 20 s": compared(from + recoveryMs, from + spanMs),
  };
});
printTable(`Disturbed over undisturbed, at ${rounded(calm.speed)}× on ${machine()}`, rows);
process.exit();

// The gauges that an autoscaler reads.

import { describe, expect } from "vitest";
import { systemClock } from "../../src/clock.ts";
import { Workload } from "../../src/pool/workload.ts";
import { engineOf, gone, placerOf } from "../placement/rig.ts";
import { askThenLeave, chat } from "../support/client.ts";
import { until } from "../support/command.ts";
import { test } from "../support/stack.ts";

function rig(role, count) {
  const engines = Array.from({ length: count }, (_, at) => engineOf(role, at));
  const [workload, placer] = [new Workload(), placerOf(systemClock, engines)];
  return {
    engines,
    workload,
    claim: (at) => placer.claim(engines[at].ranks[0].id),
    report(gauges) {
      for (const { ranks } of engines) ranks[0].gauges = { running: 0, queued: 0, ...gauges };
    },
    run(seconds, step = () => {}) {
      for (let tick = 0; tick < 4 * seconds; tick++) {
        step();
        workload.sample(engines);
      }
    },
  };
}

describe("the engines wanted", () => {
  test("keep prefill engines 70% busy, and work off a queue in 30 s", () => {
    const { workload, claim, run } = rig("prefill", 10);
    const leases = Array.from({ length: 7 }, (_, at) => claim(at));
    run(60);
    expect([workload.enginesWanted(0), workload.enginesWanted(90_000)]).toEqual([10, 13]);
    for (const lease of leases) lease.end();
    run(1);
    expect(workload.enginesWanted(0)).toBe(10);
    run(120);
    expect(workload.enginesWanted(0)).toBe(1);
  });

  test("follow decode engines' KV, or their slots once a queue has shown how many there are", () => {
    const { workload, report, run } = rig("decode", 4);
    run(1);
    expect(workload.enginesWanted(0)).toBe(4);
    report({ kvUsage: 0.3, running: 32 });
    run(300);
    expect(workload.enginesWanted(0)).toBe(2);
    report({ kvUsage: 0.3, running: 64, queued: 1 });
    run(300);
    expect(workload.enginesWanted(0)).toBe(6);
    report({ kvUsage: 0.1, running: 32 });
    run(300);
    expect(workload.enginesWanted(0)).toBe(3);
  });

  test.for([(health) => health.setPause("paused"), (health) => health.checkEnded(gone)])(
    "stand still through a pause or an outage",
    (stop) => {
      const { workload, engines, report, run } = rig("decode", 4);
      report({ kvUsage: 0.7 });
      run(60);
      for (const { health } of engines) stop(health);
      report({ kvUsage: 0 });
      run(300);
      expect(workload.enginesWanted(0)).toBe(4);
    },
  );
});

test("an engine's own queue counts at the pace at which it ends legs", () => {
  const { workload, claim, report, run } = rig("decode", 1);
  claim(0);
  report({ queued: 40 });
  run(120, () => claim(0).end());
  expect(workload.queuedMs(0) / 1000).toBeCloseTo(10, 1);
});

test.for(["lowest_ttft", "round_robin"])(
  "under %s, a backlog of prefills asks for prefill engines, and for no decode engine",
  async (policy, { start }) => {
    const prefill = { slots: 1, prefillTokensPerSecond: 2000 };
    const { proxy } = await start({ prefill, flags: ["--policy", policy] });
    const gauges = async (role) => [
      await proxy.metric("queued_work_seconds", `role="${role}"`),
      await proxy.metric("engines_wanted", `role="${role}"`),
    ];
    expect(await gauges("prefill")).toEqual([0, 1]);
    const leaves = Array.from({ length: 300 }, (_, at) =>
      askThenLeave(proxy.url, chat(`${at} `.repeat(1000))),
    );
    await until(async () => (await gauges("prefill"))[0] > 60);
    expect((await gauges("prefill"))[1]).toBeGreaterThanOrEqual(3);
    expect(await gauges("decode")).toEqual([0, 1]);
    for (const leave of leaves) leave();
    await until(async () => (await gauges("prefill"))[0] === 0);
  },
);

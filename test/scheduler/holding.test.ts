import { describe, expect, test } from "vitest";
import { seededRandom } from "../../bench/support/random.ts";
import { standardEngine } from "../../bench/ttft/prefill-model.ts";
import { batching, rigOf } from "./rig.ts";

const oneAtATime = batching({ batchRequests: 1, batchTokens: Number.POSITIVE_INFINITY });
const unlimited = (latencyOf) => (clock) => ({
  submit: ({ tokens }, onDone) => clock.after(latencyOf(tokens), () => onDone(undefined)),
});

function busyRig(options) {
  const rig = rigOf([batching()], options);
  rig.warmUp();
  rig.send(rig.prompt(20_000));
  return rig;
}

const orderOf = (named) =>
  Object.keys(named).sort((a, b) => named[a].at + named[a].heldMs - named[b].at - named[b].heldMs);

test("nothing is held on a cold start, nor while an engine is idle", () => {
  const rig = rigOf([batching(), batching()]);
  expect(rig.burst(20, 8192).map(({ heldMs }) => heldMs)).toEqual(Array(20).fill(0));
  rig.clock.run();
  rig.warmUp();
  expect(rig.burst(3, 50_000).map(({ heldMs }) => heldMs)).toEqual([0, 0, undefined]);
});

test("an engine that has been overloaded from the start is still sent little at a time", () => {
  const { burst, clock } = rigOf([batching()]);
  burst(10, 10_000);
  clock.run(9000);
  expect(burst(5, 10_000).filter(({ heldMs }) => heldMs === 0).length).toBeLessThan(2);
});

test("the cheapest goes first, counting what is cached", () => {
  const rig = rigOf([batching(), batching()]);
  rig.warmUp();
  const earlier = rig.send(rig.prompt(40_000));
  rig.clock.run();
  const wishes = { accepts: (engine) => engine !== rig.prefills[1 - earlier.engine] };
  const send = (prompt) => rig.send(prompt, { wishes });
  send(rig.prompt(20_000));
  const sent = {
    long: send(rig.prompt(8000)),
    short: send(rig.prompt(3000)),
    cached: send(rig.prompt(41_000, earlier)),
  };
  rig.clock.run();
  expect(orderOf(sent)).toEqual(["cached", "short", "long"]);
});

test("a lower priority number goes first, whatever it costs", () => {
  const { send, prompt, clock } = busyRig();
  const sent = {
    last: send(prompt(2000), { priority: 5 }),
    second: send(prompt(4000)),
    first: send(prompt(30_000), { priority: -1 }),
  };
  clock.run();
  expect(orderOf(sent)).toEqual(["first", "second", "last"]);
});

test.for([
  ["cheaper", { priority: 0 }],
  ["more urgent", { priority: -1 }],
])("an endless flow of %s requests does not make one time out", ([, fields]) => {
  const { send, prompt, clock, burst } = busyRig({ queueTimeoutMs: 20_000 });
  const long = send(prompt(100_000));
  for (let turn = 0; turn < 100; turn++) {
    burst(1, 3000, fields);
    clock.run(280);
  }
  expect(long.heldMs).toBeLessThan(20_000);
});

describe.each([
  ["batches", batching()],
  ["batches, with costly steps", batching({ stepMs: 100 })],
  ["runs one prompt at a time", oneAtATime],
])("an engine that %s", (_, model) => {
  test.for([100, 2000, 20_000])("loses no throughput on prompts of %i tokens", (tokens) => {
    const [held, unheld] = ["lowest_ttft", "least_load"].map((policy) => {
      const rig = rigOf([model], { policy });
      rig.warmUp();
      const sent = rig.burst(Math.min(1000, (50 * standardEngine.batchTokens) / tokens), tokens);
      rig.clock.run();
      return Math.max(...sent.map(({ ttftMs }) => ttftMs));
    });
    expect(held / unheld).toBeLessThan(1.03);
  });
});

test.for([
  ["constant", () => 200],
  ["in proportion to the prompt", (tokens) => 20 + tokens / 10],
])("engines with no limit and a latency that is %s share the load and have none held", ([, latencyOf]) => {
  const { burst, clock } = rigOf([unlimited(latencyOf), unlimited(latencyOf)]);
  const { below } = seededRandom(1);
  const sent = [];
  for (let round = 0; round < 200; round++) {
    sent.push(...burst(round % 50 === 49 ? 200 : 1 + below(3), 100 + below(5000)));
    clock.run(below(100));
  }
  expect(sent.filter(({ heldMs }) => heldMs !== 0)).toEqual([]);
  expect(sent.filter(({ engine }) => engine === 0).length / sent.length).toBeCloseTo(0.5, 0.5);
});

test("one model's backlog does not hold up another's requests", () => {
  const rig = rigOf([batching(), batching()]);
  rig.warmUp();
  const only = (index) => ({
    model: index,
    wishes: { accepts: (engine) => engine !== rig.prefills[1 - index] },
  });
  rig.burst(50, 4000, only(0));
  expect(rig.burst(1, 30_000, only(1))).toMatchObject([{ engine: 1, heldMs: 0 }]);
});

test("a withdrawn request is never sent, and the rest leave when no engine is left", () => {
  const { burst, clock, scheduler, prefills } = busyRig();
  const [withdrawn, ...others] = burst(20, 4000);
  withdrawn.booking.end();
  expect(scheduler.held).toBe(19);
  prefills[0].markOut("gone", "it refuses connections");
  clock.run(200);
  expect(withdrawn.engine).toBeUndefined();
  expect(others.map(({ engine }) => engine)).toEqual(Array(19).fill(-1));
});

test("no prefill starts while its KV would expire in every decode engine's queue", () => {
  const { burst, clock, decodes } = rigOf([batching()], { decodes: 2 });
  const report = (engine, gauges) => Object.assign(engine.ranks[0], { gauges });
  report(decodes[0], { kvUsage: 1, waiting: 40 });
  expect(burst(1, 1000)[0].heldMs).toBe(0);
  report(decodes[1], { kvUsage: 1, waiting: 40 });
  const [sent] = burst(1, 1000);
  clock.run(5000);
  expect(sent.heldMs).toBeUndefined();
  report(decodes[1], { kvUsage: 0.8, waiting: 0 });
  clock.run(200);
  expect(sent.engine).toBe(0);
});

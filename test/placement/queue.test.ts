import { describe, expect, test } from "vitest";
import { seededRandom } from "../../bench/support/random.ts";
import { standardEngine } from "../../bench/ttft/prefill-model.ts";
import { batching, gone, only, rigOf } from "./rig.ts";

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
  Object.keys(named).sort((a, b) => named[a].at + named[a].queuedMs - named[b].at - named[b].queuedMs);

test("nothing is queued on a cold start, nor while an engine is idle", () => {
  const rig = rigOf([batching(), batching()]);
  expect(rig.burst(20, 8192).map(({ queuedMs }) => queuedMs)).toEqual(Array(20).fill(0));
  rig.clock.run();
  rig.warmUp();
  expect(rig.burst(3, 50_000).map(({ queuedMs }) => queuedMs)).toEqual([0, 0, undefined]);
});

test("an engine that has been overloaded from the start is still sent little at a time", () => {
  const { burst, clock } = rigOf([batching()]);
  burst(10, 10_000);
  clock.run(9000);
  expect(burst(5, 10_000).filter(({ queuedMs }) => queuedMs === 0).length).toBeLessThan(2);
});

test("the cheapest goes first, counting what is cached", () => {
  const rig = rigOf([batching(), batching()]);
  rig.warmUp();
  const earlier = rig.send(rig.prompt(40_000));
  rig.clock.run();
  const send = (prompt) => rig.send(prompt, { demand: only(rig.prefills[earlier.engine]) });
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
  expect(long.queuedMs).toBeLessThan(20_000);
});

describe.each([
  ["batches", batching()],
  ["batches, with costly steps", batching({ stepMs: 100 })],
  ["runs one prompt at a time", oneAtATime],
])("an engine that %s", (_, model) => {
  test.for([100, 2000, 20_000])("loses no throughput on prompts of %i tokens", (tokens) => {
    const [queued, unqueued] = ["lowest_ttft", "least_load"].map((policy) => {
      const rig = rigOf([model], { policy });
      rig.warmUp();
      const sent = rig.burst(Math.min(1000, (50 * standardEngine.batchTokens) / tokens), tokens);
      rig.clock.run();
      return Math.max(...sent.map(({ ttftMs }) => ttftMs));
    });
    expect(queued / unqueued).toBeLessThan(1.03);
  });
});

test.for([
  ["constant", () => 200],
  ["in proportion to the prompt", (tokens) => 20 + tokens / 10],
])("engines with no limit and a latency that is %s share the load and have none queued", ([, latencyOf]) => {
  const { burst, clock } = rigOf([unlimited(latencyOf), unlimited(latencyOf)]);
  const { below } = seededRandom(1);
  const sent = [];
  for (let round = 0; round < 200; round++) {
    sent.push(...burst(round % 50 === 49 ? 200 : 1 + below(3), 100 + below(5000)));
    clock.run(below(100));
  }
  expect(sent.filter(({ queuedMs }) => queuedMs !== 0)).toEqual([]);
  expect(sent.filter(({ engine }) => engine === 0).length / sent.length).toBeCloseTo(0.5, 0.5);
});

test("one model's backlog does not hold up another's requests", () => {
  const rig = rigOf([batching(), batching()]);
  rig.warmUp();
  for (const [index, { models }] of rig.prefills.entries()) models.cards = new Map([[`model-${index}`, {}]]);
  rig.burst(50, 4000, { demand: { model: "model-0" } });
  expect(rig.burst(1, 30_000, { demand: { model: "model-1" } })).toMatchObject([{ engine: 1, queuedMs: 0 }]);
});

test("a withdrawn request is never sent, and the rest leave when no engine is left", () => {
  const { burst, clock, prefills } = busyRig();
  const [withdrawn, ...others] = burst(20, 4000);
  withdrawn.ticket.withdraw();
  expect(others.filter(({ ticket }) => ticket.isSettled)).toEqual([]);
  prefills[0].health.checkEnded(gone);
  clock.run(200);
  expect(withdrawn.ticket.result).toBeUndefined();
  expect(others.map(({ engine }) => engine)).toEqual(Array(19).fill(-1));
});

test("no prefill starts while its KV would expire in every decode engine's queue", () => {
  const { burst, clock, decodes } = rigOf([batching()], { decodes: 2 });
  const report = (engine, gauges) => Object.assign(engine.ranks[0], { gauges });
  report(decodes[0], { kvUsage: 1, waiting: 40 });
  expect(burst(1, 1000)[0].queuedMs).toBe(0);
  clock.run(2000);
  report(decodes[1], { kvUsage: 1, waiting: 40 });
  const [sent] = burst(1, 1000);
  clock.run(5000);
  expect(sent.queuedMs).toBeUndefined();
  report(decodes[1], { kvUsage: 0.8, waiting: 0 });
  clock.run(200);
  expect(sent.engine).toBe(0);
});

test("on a plain engine too, a short prefill passes a long one", () => {
  const { send, prompt, clock } = busyRig({ decodes: 0 });
  const sent = { long: send(prompt(30_000)), short: send(prompt(2000)) };
  clock.run();
  expect(orderOf(sent)).toEqual(["short", "long"]);
});

test("long answers that are not streamed keep no prefill from a plain engine", () => {
  const { burst, clock } = busyRig({ decodes: 0 });
  const sent = burst(20, 4000, { isStreamed: false, answerMs: 600_000 });
  clock.run(15_000);
  expect(sent.filter(({ ttftMs }) => ttftMs === undefined)).toEqual([]);
});

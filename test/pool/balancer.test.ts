// The choice between pools, with real placers over modelled engines on a virtual clock.

import { expect, test } from "vitest";
import { seededRandom } from "../../bench/support/random.ts";
import { Balancer } from "../../src/pool/balancer.ts";
import { batching, gone, replicaOf, whenSettled, workOf } from "../placement/rig.ts";
import { VirtualClock } from "../support/virtual-clock.ts";

/** `lagMs` is the time from a prefill's end to its first token. */
function poolsOf(shapes) {
  const clock = new VirtualClock();
  const balancer = new Balancer(clock);
  const pools = shapes.map(({ engines = 1, isPlain, lagMs = 10, ...shape }) => {
    const pool = replicaOf(clock, { prefills: engines, decodes: isPlain ? 0 : 1 });
    const models = new Map(pool.prefills.map(({ ranks }) => [ranks[0].id, batching(shape)(clock)]));
    return { ...pool, models, lagMs, want: isPlain ? "plain" : "pair" };
  });
  let nextBlock = 1;
  const prompt = (tokens, prefix = []) => ({
    tokens,
    blocks: Array.from({ length: Math.ceil(tokens / 512) }, (_, at) => prefix[at] ?? nextBlock++),
  });

  function send(request) {
    const work = workOf(request);
    const { choice, endTiming } = balancer.choose(
      pools.map((pool) => ({ pool, demand: { want: pool.want, work } })),
    );
    const { pool, demand } = choice;
    const sent = { ...request, at: clock.now(), pool: pools.indexOf(pool) };
    whenSettled(pool.placer.place(demand), (lease) => {
      const answer = () => {
        sent.ttftMs = clock.now() - sent.at;
        endTiming(true);
        lease.firstToken();
        clock.after(500, () => lease.end());
      };
      const prefilled = (cachedTokens) => {
        if (lease.prefill) lease.prefillDone({ promptTokens: request.tokens, cachedTokens });
        clock.after(pool.lagMs, answer);
      };
      clock.after(2, () => pool.models.get(lease.prefill ?? lease.decode).submit(request, prefilled));
    });
    return sent;
  }

  const { below } = seededRandom(1);
  const traffic = (count, gapMs) =>
    Array.from({ length: count }, () => {
      clock.run(below(2 * gapMs));
      return send(prompt(1000 + below(4000)));
    });
  return { clock, pools, prompt, send, traffic };
}

const shareOf = (sent, pool) => sent.filter((each) => each.pool === pool).length / sent.length;

test.for([
  ["equal pools", [{}, {}], 2000, [0.4, 0.6]],
  ["equal pools under load", [{}, {}], 200, [0.4, 0.6]],
  ["a plain and a split pool", [{ isPlain: true }, {}], 200, [0.35, 0.65]],
  ["one engine and three under load", [{}, { engines: 3 }], 90, [0.18, 0.32]],
  ["a pool at half speed, under load", [{ tokensPerSecond: 5000 }, {}], 230, [0.25, 0.4]],
  ["a pool with slow transfers", [{ lagMs: 1000 }, {}], 2000, [0.01, 0.08]],
])("of the traffic to %s, the first gets its share", ([, shapes, gapMs, [least, most]]) => {
  const { traffic, clock } = poolsOf(shapes);
  const sent = traffic(600, gapMs);
  clock.run();
  expect(shareOf(sent, 0)).toBeGreaterThan(least);
  expect(shareOf(sent, 0)).toBeLessThan(most);
  expect(Math.max(...sent.map(({ ttftMs }) => ttftMs))).toBeLessThan(15_000);
});

test("a conversation stays in the pool that has it cached", () => {
  const { send, prompt, clock, traffic } = poolsOf([{}, { isPlain: true }]);
  traffic(20, 1000);
  const turns = [send(prompt(20_000))];
  for (let turn = 1; turn < 100; turn++) {
    clock.run();
    turns.push(send(prompt(20_000 + 600 * turn, turns.at(-1).blocks)));
  }
  expect(shareOf(turns, turns[0].pool)).toBe(1);
});

test("a pool that hangs loses its traffic before any request ends, and wins it back once it has recovered", () => {
  const { pools, traffic, clock } = poolsOf([{}, {}]);
  traffic(50, 1000);
  pools[0].lagMs = 60_000;
  expect(shareOf(traffic(40, 1000), 0)).toBeLessThan(0.1);
  pools[0].lagMs = 10;
  clock.run();
  expect(shareOf(traffic(300, 1000).slice(200), 0)).toBeGreaterThan(0.3);
});

test("a pool that lacks a role gets nothing", () => {
  const { pools, traffic } = poolsOf([{}, { tokensPerSecond: 2000 }]);
  pools[0].decodes[0].health.checkEnded(gone);
  expect(shareOf(traffic(50, 1000), 0)).toBe(0);
});

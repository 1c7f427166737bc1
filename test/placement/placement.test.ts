import { expect, test } from "vitest";
import { seededRandom } from "../../bench/support/random.ts";
import { sizeOfBlocks } from "../../src/api/prompt-blocks.ts";
import { IndexTables, PrefixIndex } from "../../src/placement/prefix-index.ts";
import { batching, engineOf, gone, only, promptIn, rigOf, workOf } from "./rig.ts";

const four = Array(4).fill(batching());
const sum = (items, read) => items.reduce((total, item) => total + read(item), 0);

/** Turns of many conversations behind one system prompt, each through any replica. Gives the hit rate. */
function converse(rig, fields) {
  const { below } = seededRandom(1);
  const system = rig.prompt(1024);
  const latest = Array(40).fill(system);
  const sent = [];
  for (let turn = 0; turn < 600; turn++) {
    const at = below(latest.length);
    const last = latest[at].tokens > 12_000 ? system : latest[at];
    latest[at] = rig.send(rig.prompt(last.tokens + 3072, last), {
      replica: below(rig.views.length),
      ...fields,
    });
    sent.push(latest[at]);
    rig.clock.run(below(300));
  }
  rig.clock.run();
  return sum(sent, ({ cachedTokens }) => cachedTokens) / sum(sent, ({ tokens }) => tokens);
}

test("conversations stay on their engines, and four replicas agree on which", () => {
  const alone = converse(rigOf(four));
  expect(alone).toBeGreaterThan(1.5 * converse(rigOf(four, { policy: "least_load" })));
  expect(converse(rigOf(four, { replicas: 4 }))).toBeGreaterThan(0.9 * alone);
});

test("a hot prefix spreads to every engine", () => {
  const { prompt, send, clock } = rigOf(four);
  const hot = prompt(16_384);
  const sent = Array.from({ length: 200 }, () => {
    clock.run(80);
    return send(prompt(18_432, hot));
  });
  clock.run();
  expect(new Set(sent.slice(100).map(({ engine }) => engine)).size).toBe(4);
});

test("popular prefixes that do not all fit in one cache are kept apart", () => {
  const { prompt, send, clock, prefills } = rigOf(Array(4).fill(batching({ cacheTokens: 40_000 })));
  for (const { ranks } of prefills) ranks[0].gauges = { cacheTokens: 40_000 };
  const { pick } = seededRandom(1);
  const prefixes = Array.from({ length: 6 }, () => prompt(10_240));
  const sent = Array.from({ length: 300 }, () => {
    clock.run(80);
    return send(prompt(11_264, pick(prefixes)));
  });
  clock.run();
  expect(sent.slice(100).filter(({ cachedTokens }) => cachedTokens === 0).length).toBeLessThan(10);
});

test("an engine at half speed gets about half as much", () => {
  const { burst, clock } = rigOf([batching({ tokensPerSecond: 5000 }), batching()]);
  const sent = Array.from({ length: 300 }, () => {
    clock.run(290);
    return burst(1, 4000)[0];
  });
  clock.run();
  expect(sent.filter(({ engine }) => engine === 0).length / sent.length).toBeCloseTo(1 / 3, 1);
});

test("work that an engine reports for others turns requests away from it", () => {
  const { burst, prefills } = rigOf([batching(), batching()]);
  const [first] = burst(1, 1000);
  prefills[1 - first.engine].ranks[0].gauges = { unclaimedLegs: 50_000 };
  expect(burst(5, 1000).map(({ engine }) => engine)).toEqual(Array(5).fill(first.engine));
});

test("a restart empties an engine's index, and a new engine is used at once", () => {
  const { send, prompt, clock, prefills, engines } = rigOf([batching(), batching()]);
  const first = send(prompt(20_000));
  clock.run();
  const warm = { demand: only(prefills[first.engine]) };
  send(prompt(1000), warm);
  expect(send(prompt(21_000, first)).engine).toBe(first.engine);
  clock.run();
  prefills[first.engine].health.restartSeen();
  send(prompt(8000), warm);
  expect(send(prompt(22_000, first)).engine).toBe(1 - first.engine);

  prefills.push(engineOf("prefill", 2));
  engines.push(prefills[2]);
  expect(send(prompt(1000)).engine).toBe(2);
});

test("an engine that failed a request is its last resort, however warm", () => {
  const { send, prompt, clock, prefills } = rigOf([batching(), batching()]);
  const first = send(prompt(20_000));
  clock.run();
  const demand = { avoid: [prefills[first.engine].id] };
  expect(send(first, { demand }).engine).toBe(1 - first.engine);
  prefills[1 - first.engine].health.checkEnded(gone);
  expect(send(first, { demand }).engine).toBe(first.engine);
});

test("the index forgets as the engine's cache does, and corrects its size from replies", () => {
  const index = new PrefixIndex(new IndexTables());
  const prompts = Array.from({ length: 10 }, (_, at) =>
    promptIn({ prompt: String(at).repeat(sizeOfBlocks(32)) }),
  );
  const cached = () => prompts.filter(({ blocks }) => index.match(blocks) === 32).length;
  index.setCapacity(5.5 * prompts[0].size, 1);
  for (const { blocks, size } of prompts) index.add(blocks, size, 0);
  expect(cached()).toBe(6);
  const ageOf = (at) => index.recall(prompts[at].blocks, 0).age;
  for (let miss = 0; miss < 20; miss++) index.correct(ageOf(7), false);
  expect(cached()).toBe(2);
  index.correct(ageOf(0), true);
  expect(cached()).toBe(6);
});

test("decode engines are chosen by tokens, by their gauges, and again after the prefill", () => {
  const { placer, prompt, decodes } = rigOf([batching()], { decodes: 2 });
  const place = (tokens) => placer.place({ want: "pair", work: workOf(prompt(tokens)) }).result;
  const long = place(100_000);
  const short = Array.from({ length: 10 }, () => place(1000));
  expect(short.filter(({ decode }) => decode === long.decode)).toEqual([]);
  const reconsidered = () => short[0].reconsider([]) && short[0].decode;
  expect(reconsidered()).toBe(short[1].decode);
  decodes.find(({ ranks }) => ranks[0].id !== long.decode).ranks[0].gauges = { kvUsage: 0.9, waiting: 0 };
  expect(reconsidered()).toBe(long.decode);
});

test("sticky keeps a session on one engine in every replica, until that is overloaded", () => {
  const { views } = rigOf(four, { policy: "sticky", replicas: 2 });
  const place = (session, replica = 0) => views[replica].placer.place({ want: "pair", session }).result;
  const idsIn = (replica) =>
    Array.from({ length: 40 }, (_, at) => {
      const lease = place(`session ${at}`, replica);
      lease.end();
      return lease.prefill;
    });
  expect(idsIn(1)).toEqual(idsIn(0));
  expect(new Set(idsIn(0)).size).toBe(4);
  for (let leg = 0; leg < 40; leg++) place("busy");
  expect(Math.max(...views[0].prefills.map(({ claims }) => claims.legs))).toBe(13);
});

test.for([true, false])("plain engines keep their conversations, with streaming %s", (isStreamed) => {
  const hitRate = (policy) => converse(rigOf(four, { decodes: 0, policy }), { isStreamed, answerMs: 2000 });
  expect(hitRate("lowest_ttft")).toBeGreaterThan(1.5 * hitRate("least_load"));
});

test.for([true, false])(
  "plain engines share out long answers to one prompt, with streaming %s",
  (isStreamed) => {
    const { prompt, send, clock, prefills } = rigOf(four, { decodes: 0 });
    const system = prompt(2048);
    for (let turn = 0; turn < 200; turn++) {
      send(prompt(2200, system), { isStreamed, answerMs: 100_000 });
      clock.run(100);
    }
    expect(Math.max(...prefills.map(({ claims }) => claims.legs))).toBeLessThan(65);
  },
);

test.for([
  ["stays on the decode rank that has its KV", {}, undefined, true],
  ["leaves one that is nearly full", {}, 0.9, false],
  ["goes to the emptier where all KV is sent anyway", { transfersOnlyMisses: false }, undefined, false],
])("a conversation %s", ([, options, kvUsage, stays]) => {
  const { placer, prompt, decodes } = rigOf([batching()], { decodes: 2, ...options });
  const place = (request) => placer.place({ want: "pair", work: workOf(request) }).result;
  const turn = prompt(100_000);
  const first = place(turn);
  first.prefillDone({ promptTokens: turn.tokens });
  first.firstToken();
  decodes.find(({ ranks }) => ranks[0].id === first.decode).ranks[0].gauges = { kvUsage, waiting: 0 };
  const second = place(prompt(101_000, turn));
  second.reconsider([]);
  expect(second.decode === first.decode).toBe(stays);
});

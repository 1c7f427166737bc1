import { expect, test } from "vitest";
import { seededRandom } from "../../bench/support/random.ts";
import { sizeOfBlocks } from "../../src/api/prompt-blocks.ts";
import { PrefixIndex } from "../../src/scheduler/prefix-index.ts";
import { anyEngine, batching, engineOf, jobOf, promptIn, rigOf } from "./rig.ts";

const four = Array(4).fill(batching());
const sum = (items, read) => items.reduce((total, item) => total + read(item), 0);

/** Turns of many conversations behind one system prompt, each through any replica. Gives the hit rate. */
function converse(rig) {
  const { below } = seededRandom(1);
  const system = rig.prompt(1024);
  const latest = Array(40).fill(system);
  const sent = [];
  for (let turn = 0; turn < 600; turn++) {
    const at = below(latest.length);
    const last = latest[at].tokens > 12_000 ? system : latest[at];
    latest[at] = rig.send(rig.prompt(last.tokens + 3072, last), { replica: below(rig.views.length) });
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
  prefills[1 - first.engine].ranks[0].gauges = { foreignLegs: 50_000 };
  expect(burst(5, 1000).map(({ engine }) => engine)).toEqual(Array(5).fill(first.engine));
});

test("a restart empties an engine's index, and a new engine is used at once", () => {
  const { send, prompt, clock, prefills, engines } = rigOf([batching(), batching()]);
  const first = send(prompt(20_000));
  clock.run();
  const warm = { wishes: { accepts: (engine) => engine === prefills[first.engine] } };
  send(prompt(1000), warm);
  expect(send(prompt(21_000, first)).engine).toBe(first.engine);
  clock.run();
  prefills[first.engine].deaths++;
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
  const wishes = { ...anyEngine, avoid: new Set([prefills[first.engine]]) };
  expect(send(first, { wishes }).engine).toBe(1 - first.engine);
  prefills[1 - first.engine].markOut("gone", "it refuses connections");
  expect(send(first, { wishes }).engine).toBe(first.engine);
});

test("the index forgets as the engine's cache does, and corrects its size from replies", () => {
  const index = new PrefixIndex();
  const prompts = Array.from({ length: 10 }, (_, at) =>
    promptIn({ prompt: String(at).repeat(sizeOfBlocks(32)) }),
  );
  const cached = () => prompts.filter(({ blocks }) => index.match(blocks) === 32).length;
  index.fitTo(5.5 * prompts[0].size, 1);
  for (const { blocks, size } of prompts) index.add(blocks, size, 0);
  expect(cached()).toBe(6);
  const ageOf = (at) => index.recall(prompts[at].blocks, 0).age;
  for (let miss = 0; miss < 20; miss++) index.correct(ageOf(7), false);
  expect(cached()).toBe(2);
  index.correct(ageOf(0), true);
  expect(cached()).toBe(6);
});

test("decode engines are chosen by tokens, by their gauges, and again after the prefill", () => {
  const { scheduler, prompt, decodes } = rigOf([batching()], { decodes: 2 });
  const place = (tokens) => scheduler.occupy(scheduler.choose("decode", anyEngine), jobOf(prompt(tokens)));
  const long = place(100_000);
  const short = Array.from({ length: 10 }, () => place(1000));
  expect(short.filter(({ rank }) => rank === long.rank)).toEqual([]);
  expect(scheduler.reconsider(short[0], anyEngine)).toBe(short[0].rank);
  decodes.find((engine) => engine !== long.rank.engine).ranks[0].gauges = { kvUsage: 0.9, waiting: 0 };
  expect(scheduler.reconsider(short[0], anyEngine)).toBe(long.rank);
});

test("sticky keeps a session on one engine in every replica, until that is overloaded", () => {
  const { views } = rigOf(four, { policy: "sticky", replicas: 2 });
  const choose = (session, replica = 0) =>
    views[replica].scheduler.choose("prefill", { ...anyEngine, session });
  const sessions = Array.from({ length: 40 }, (_, at) => `session ${at}`);
  const namesIn = (replica) => sessions.map((session) => choose(session, replica).engine.name);
  expect(namesIn(1)).toEqual(namesIn(0));
  expect(new Set(namesIn(0)).size).toBe(4);
  for (let leg = 0; leg < 40; leg++) choose("busy").addLoad(1);
  expect(Math.max(...views[0].prefills.map(({ load }) => load))).toBe(13);
});

import { describe, expect, test } from "vitest";
import { seededRandom } from "../../bench/support/random.ts";
import { percentile } from "../../bench/support/report.ts";
import { Admission, waitingOf } from "../../src/placement/admission.ts";
import { KeyLimits } from "../../src/placement/key-limits.ts";
import { WaitingList } from "../../src/placement/waiting-list.ts";
import { Channel } from "../../src/scheduler/channel.ts";
import { handLimitsOver, keepLimitsFor } from "../../src/scheduler/limits.ts";
import { VirtualClock } from "../support/virtual-clock.ts";
import { batching, rigOf } from "./rig.ts";

const of = (name, weight = 1) => ({ tenant: { name, weight } });
const computedBy = (sent) =>
  sent.reduce(
    (sum, { tokens, cachedTokens }) => sum + (cachedTokens === undefined ? 0 : tokens - cachedTokens),
    0,
  );

describe("the prefill queue", () => {
  test("shares uncached tokens by weight, whatever the prompts' sizes and hits", () => {
    const { send, prompt, burst, clock, warmUp } = rigOf([batching(), batching()]);
    warmUp();
    const common = prompt(30_720);
    const long = burst(200, 20_000, of("long"));
    const short = burst(2000, 2000, of("short", 3));
    const cached = Array.from({ length: 600 }, () => send(prompt(34_000, common), of("cached", 2)));
    clock.run(120_000);
    expect(computedBy(short) / computedBy(long)).toBeCloseTo(3, 0.1);
    expect(computedBy(cached) / computedBy(long)).toBeCloseTo(2, 0.2);
  });

  test("gives nothing for having been idle, and takes nothing for having been alone", () => {
    const { burst, clock, warmUp } = rigOf([batching()]);
    warmUp();
    burst(1, 4000, of("late"));
    const early = burst(600, 4000, of("early"));
    clock.run(100_000);
    const before = computedBy(early);
    const late = burst(300, 4000, of("late"));
    clock.run(60_000);
    expect(computedBy(late) / (computedBy(early) - before)).toBeCloseTo(1, 0.7);
  });

  test("keeps one key's burst from another's short requests, even on a cold start", () => {
    const { send, prompt, clock } = rigOf(Array.from({ length: 4 }, () => batching()));
    const { below } = seededRandom(1);
    for (let sent = 0; sent < 400; sent++) send(prompt(4000 + below(8000)), of("batch"));
    const short = Array.from({ length: 120 }, () => {
      clock.run(below(1000));
      return send(prompt(200), of("chat"));
    });
    clock.run();
    const waits = short.map(({ ttftMs }) => ttftMs);
    // The burst is 80 s of work, of which some is sent before the engines are seen to queue.
    expect(Math.max(...waits)).toBeLessThan(8000);
    expect(percentile(waits.slice(20), 0.9)).toBeLessThan(1000);
  });

  test("soon holds nothing for engines that run prefills side by side", () => {
    const unlimited = (clock) => ({ submit: (_, onDone) => clock.after(200, () => onDone(undefined)) });
    const { burst, clock } = rigOf([unlimited]);
    const first = burst(200, 2000, of("batch"));
    clock.run();
    expect(Math.max(...first.map(({ ttftMs }) => ttftMs))).toBeLessThan(2000);
    expect(burst(50, 2000, of("batch")).filter(({ queuedMs }) => queuedMs !== 0)).toEqual([]);
  });

  test.for([100, 2000, 20_000])("loses no throughput to a lone key's prompts of %i tokens", (tokens) => {
    const [named, unnamed] = [of("batch"), {}].map((fields) => {
      const { burst, clock } = rigOf([batching()]);
      const sent = burst(Math.min(2000, 400_000 / tokens), tokens, fields);
      clock.run();
      return Math.max(...sent.map(({ ttftMs }) => ttftMs));
    });
    expect(named / unnamed).toBeLessThan(1.03);
  });
});

const applicant = (fields) => ({ priority: 0, arrivedAt: 0, tokens: 1, tenant: undefined, ...fields });

test.for([1, 2, 3, 4, 5])(
  "a waiting list walks in the order that it serves, and fairly (seed %i)",
  (seed) => {
    const { below, pick } = seededRandom(seed);
    const tenants = [1, 2, 4, 8].map((weight) => ({ name: `weight ${weight}`, weight }));
    const list = new WaitingList();
    for (let arrivedAt = 0; arrivedAt < 2000; arrivedAt++)
      list.add(waitingOf(applicant({ tenant: pick(tenants), tokens: 1 + below(1000), arrivedAt })));
    const walked = [];
    list.walk((waiter) => walked.push(waiter) > 0);
    expect(Array.from({ length: 2000 }, () => list.takeFirst())).toEqual(walked);
    const levels = tenants.map((each) =>
      walked
        .slice(0, 600)
        .reduce((sum, { tenant, tokens }) => sum + (tenant === each ? tokens / each.weight : 0), 0),
    );
    expect(Math.max(...levels) - Math.min(...levels)).toBeLessThanOrEqual(1000);
  },
);

describe("admission", () => {
  test("gives a freed place to the key that has had least", () => {
    const admission = new Admission(1, 100);
    const admitted = [];
    for (const [arrivedAt, name] of [..."aaaaab"].entries())
      admission.enter(applicant({ ...of(name), arrivedAt })).onSettled = () => admitted.push(name);
    for (let turn = 0; turn < 5; turn++) admission.leave();
    expect(admitted.join("")).toBe("abaaa");
  });

  test("refuses the key that fills the queue, and not the newcomer", () => {
    const admission = new Admission(1, 4);
    const refused = [];
    for (const [arrivedAt, name] of [..."aaaabb"].entries())
      admission.enqueue({
        ...waitingOf(applicant({ ...of(name), arrivedAt })),
        refuse: () => refused.push(name + arrivedAt),
      });
    expect(refused).toEqual(["a3", "a2"]);
  });
});

describe("a key's limits", () => {
  function enter(limits, fields) {
    const use = { verdict: "unanswered" };
    const id = limits.enter({ name: "a", tokens: 0, ...fields }, (refusal) => {
      use.verdict = refusal ?? "allowed";
    });
    return Object.assign(use, { leave: (tokens = 0) => limits.leave(id, tokens) });
  }

  /** `deliver` carries messages both ways until there are none. */
  function connect(clock, frontEnd, scheduler) {
    const [up, down] = [0, 1].map(
      (end) => new Channel(clock, (batch) => [down, up][end].receive(JSON.parse(JSON.stringify(batch)))),
    );
    const ends = [scheduler && keepLimitsFor(scheduler, down), handLimitsOver(frontEnd, up)];
    const deliver = () => {
      for (const channel of [up, down, up]) channel.flush();
    };
    deliver();
    return { deliver, cut: () => ends.map((end) => end?.()) };
  }

  test("charge an estimate, correct it, and say when a retry will pass", () => {
    const clock = new VirtualClock();
    const limits = new KeyLimits(clock);
    const use = (tokens) => enter(limits, { tokensPerMinute: 600, tokens });
    const large = use(700);
    expect([large.verdict, use(1).verdict]).toEqual([
      "allowed",
      { limit: "tokensPerMinute", retryAfterSeconds: 11 },
    ]);
    large.leave(900);
    clock.run(29_500);
    expect(use(1).verdict.retryAfterSeconds).toBe(1);
    clock.run(1000);
    expect(use(1).verdict).toBe("allowed");
  });

  test("outlast the scheduler, and are handed to the next", () => {
    const clock = new VirtualClock();
    const [frontEnd, first, next] = [0, 1, 2].map(() => new KeyLimits(clock));
    const terms = { maxInFlight: 2, tokensPerMinute: 600 };
    const line = connect(clock, frontEnd, first);
    enter(first, terms).leave(500);
    const open = enter(frontEnd, terms);
    line.deliver();
    const asking = [enter(frontEnd, terms), enter(frontEnd, terms)];
    line.cut();
    expect([open, ...asking].map(({ verdict }) => verdict.limit ?? verdict)).toEqual([
      "allowed",
      "allowed",
      "maxInFlight",
    ]);
    expect(enter(first, { maxInFlight: 1 }).verdict).toBe("allowed");
    const { deliver } = connect(clock, frontEnd, next);
    expect(enter(next, terms).verdict.limit).toBe("maxInFlight");
    open.leave(200);
    deliver();
    expect(enter(next, terms).verdict.limit).toBe("tokensPerMinute");
  });

  test("are kept by a front end whose scheduler is too old to", () => {
    const clock = new VirtualClock();
    const frontEnd = new KeyLimits(clock);
    connect(clock, frontEnd, undefined);
    const verdicts = [0, 1].map(() => enter(frontEnd, { maxInFlight: 1 }).verdict);
    expect(verdicts).toMatchObject(["allowed", { limit: "maxInFlight" }]);
  });
});

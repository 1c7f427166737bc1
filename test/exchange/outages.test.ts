// Requests outwait an engine that stalls or restarts, and a busy one's default deadlines.

import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { askThenLeave, chat } from "../support/client.ts";
import { fastClock, until } from "../support/command.ts";
import { expectAnswers, questions, test } from "../support/stack.ts";

const lasting = (name, tokens, fields = {}) =>
  chat(name, { ignore_eos: true, max_tokens: tokens, ...fields });

describe.concurrent.each(["prefill", "decode"])("the only %s engine", (role) => {
  test("is waited for while it restarts, by more requests than the retry budget has room for", async ({
    start,
  }) => {
    const stack = await start({ flags: ["--policy", "round_robin"] });
    const engine = stack[role];
    engine.core.pause();
    const early = expectAnswers(stack, questions(60));
    await until(() => engine.running >= 60);
    engine.kill();
    const late = expectAnswers(stack, questions(4));
    await until(async () => (await stack.proxy.metric("requests_queued")) === 64);
    await engine.start();
    await Promise.all([early, late]);
  });

  test("is waited for while it stalls", async ({ start }) => {
    const stack = await start({ connector: "mooncake" });
    const stalling = stack[role].stall(7000);
    const early = expectAnswers(stack, questions(4));
    await until(async () => (await stack.proxy.metric("engine_up", `${role}-0`)) === 0);
    await Promise.all([early, expectAnswers(stack, questions(4)), stalling]);
  });

  test("is waited for a minute once it has ended, and then the caller is told when to retry", async ({
    start,
  }) => {
    const stack = await start({ env: fastClock(20) });
    stack[role].kill();
    await until(async () => (await stack.proxy.metric("engine_up", `${role}-0`)) === 0);
    const reply = await stack.ask(chat());
    expect(reply).toMatchObject({ status: 503, headers: { "retry-after": "1" } });
    expect((await stack.proxy.logOf(reply)).total_ms).toBeGreaterThanOrEqual(60_000);
  });
});

describe.concurrent("whole answers that have their KV", () => {
  test.for([
    ["fails its checks", (engine) => (engine.healthStatus = 503)],
    ["stalls", (engine) => engine.stall(6500)],
    ["ends", (engine) => engine.kill()],
  ])("are left alone when their prefill engine %s", async ([, upset], { start }) => {
    const stack = await start({ connector: "mooncake", prefills: 2, decode: { pace: { tokenMs: 100 } } });
    const bodies = [0, 1, 2, 3].map((turn) => lasting(`Question ${turn}`, 100));
    const answering = expectAnswers(stack, bodies);
    await until(() => stack.decode.core.tokens > 30 * bodies.length);
    await Promise.all([upset(stack.prefill), answering]);
    expect(stack.decode.legs).toHaveLength(bodies.length);
  });
});

describe.concurrent("the default first-token deadline", () => {
  const env = fastClock(30);

  test("leaves out the time behind other requests", async ({ start }) => {
    const stack = await start({ connector: "mooncake", env, decode: { slots: 1, pace: { tokenMs: 10 } } });
    const ahead = stack.ask(lasting("Ahead", 500, { stream: true }));
    await until(() => stack.decode.core.tokens > 0);
    const reply = await stack.ask(chat("Behind", { stream: true }));
    expect(reply.text).toBe(answerTo(chat("Behind")));
    expect((await stack.proxy.logOf(reply)).attempts[0].decode_ms).toBeGreaterThan(120_000);
    await ahead;
  });

  test("ends a leg that hangs on an idle engine", async ({ start }) => {
    const stack = await start({ connector: "mooncake", env });
    stack.decode.misbehave = () => ({ kvLoad: "hang" });
    const { error } = await stack.ask(chat("Hi", { stream: true }));
    expect(error.message).toContain("no first token within 120 s");
  });
});

describe.concurrent("Mooncake answers whose caller has left", () => {
  async function abandon(stack, count) {
    const leaves = Array.from({ length: count }, (_, turn) =>
      askThenLeave(stack.proxy.url, lasting(`Batch ${turn}`, 10_000)),
    );
    await until(() => stack.decode.core.gauges().running === count);
    for (const leave of leaves) leave();
  }
  const options = (version) => ({
    connector: "mooncake",
    flags: ["--max-detached-legs", "8"],
    engine: { version },
    decode: { pace: { tokenMs: 50 } },
  });

  test("keep nobody out while they must run on", async ({ start }) => {
    const stack = await start(options("0.30.0"));
    await abandon(stack, 30);
    await until(async () => (await stack.proxy.metric("engine_detached_legs")) === 30);
    await expectAnswers(stack, questions(4));
    expect(stack.decode.crashes).toEqual([]);
  });

  test("are stopped where the engine survives that, and use up none of the prefill's handlers", async ({
    start,
  }) => {
    const stack = await start(options("0.32.0"));
    await abandon(stack, 30);
    await stack.expectAtRest();
    await expectAnswers(stack, questions(4));
  });
});

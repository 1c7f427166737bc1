// Past its memory or its sockets, the proxy makes requests wait before it refuses any.

import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { ask, askThenLeave, chat, open, read } from "../support/client.ts";
import { main, startProxy, until } from "../support/command.ts";
import { silence } from "../support/injected-faults.ts";
import { expectAnswers, questions, test } from "../support/stack.ts";

const MiB = 2 ** 20;
const small = ["--max-body-size", "2MiB", "--max-reply-size", "16MiB", "--max-held-bytes", "4MiB"];
const large = (count, bytes, fields = {}) =>
  Array.from({ length: count }, (_, turn) => chat(`Question ${turn}`.padEnd(bytes, "."), fields));

describe.concurrent("bodies past the budget", () => {
  test.for([500_000, 1.5 * MiB])(
    "of %i bytes wait unread, past --upload-timeout too",
    async (bytes, { start }) => {
      const stack = await start({ flags: [...small, "--upload-timeout", "2"] });
      stack.prefill.core.pause();
      const answering = expectAnswers(stack, large(24, bytes));
      await until(() => stack.proxy.metric("engine_stalled"));
      expect(stack.prefill.legs.length * bytes).toBeLessThanOrEqual(4 * MiB);
      expect(await stack.proxy.metric("held_bytes")).toBeLessThan(12 * MiB);
      expect((await stack.ask(chat(), { path: "/tokenize" })).status).toBe(200);
      stack.prefill.core.resume();
      await answering;
      await stack.expectAtRest();
    },
  );

  test.for(["nixl", "sglang", "ascend-layerwise"])(
    "take the room of copies that are kept only for a retry, under %s",
    async (connector, { start }) => {
      const stack = await start({ connector, flags: small, decode: { pace: { tokenMs: 100 } } });
      const bodies = large(16, 900_000, { ignore_eos: true, max_tokens: 60 });
      const answering = expectAnswers(stack, bodies);
      await until(() => stack.decode.core.gauges().running === bodies.length, "all to run at once");
      await answering;
      await stack.expectAtRest();
    },
  );

  test("leave a request that has lost its copy with its engine's error", async ({ start }) => {
    const stack = await start({ flags: small, decodes: 2, decode: { pace: { tokenMs: 300 } } });
    const bodies = large(12, 900_000);
    const replies = Promise.all(bodies.map((body) => stack.ask(body)));
    await until(() => stack.decodes[0].running + stack.decodes[1].running === bodies.length);
    stack.decode.kill();
    const outcomes = (await replies).map(({ text, status }, at) => text === answerTo(bodies[at]) || status);
    expect(new Set(outcomes)).toEqual(new Set([true, 502]));
  });

  test("are refused only at four times the budget, where small ones still pass", async ({ start }) => {
    const stack = await start({ flags: small });
    stack.prefill.core.pause();
    const replies = [];
    await until(async () => {
      replies.push(...large(4, MiB).map((body) => stack.ask(body)));
      return stack.proxy.metric("requests_total", "overloaded");
    });
    expect(await stack.proxy.metric("held_bytes")).toBeGreaterThan(15 * MiB);
    expect((await stack.ask(chat(), { path: "/tokenize" })).status).toBe(200);
    stack.prefill.core.resume();
    expect(new Set((await Promise.all(replies)).map(({ status }) => status))).toEqual(new Set([200, 429]));
  });
});

test.concurrent("replies that are read late wait in their engine, and others pass them", async ({
  start,
}) => {
  const stack = await start({ flags: small });
  const padding = "x".repeat(12 * MiB);
  stack.decode.misbehave = ({ body }) => body.user && { editReply: (reply) => ({ ...reply, padding }) };
  const first = await open(stack.proxy.url, chat("Hi", { user: "trainer" }));
  const rest = Array.from({ length: 6 }, () => stack.ask(chat("Hi", { user: "trainer" })));
  await until(
    async () => (await stack.proxy.metric("engine_load", "decode")) === 6 && stack.decode.legs.length === 7,
  );
  await expectAnswers(stack, questions(4));
  expect(await stack.proxy.metric("held_bytes")).toBeLessThan(40 * MiB);
  for (const { json } of await Promise.all([read(first), ...rest]))
    expect(json.padding).toHaveLength(12 * MiB);
  await stack.expectAtRest();
});

test.concurrent("an urgent request goes first, and takes the place of the last in a full queue", async ({
  start,
}) => {
  const stack = await start({ flags: ["--max-in-flight", "1", "--max-queued", "2"] });
  stack.prefill.misbehave = ({ body }) => (body.user ? silence : undefined);
  const leave = askThenLeave(stack.proxy.url, chat("Stuck", { user: "stuck" }));
  await until(() => stack.prefill.legs.length === 1);
  const waiting = [];
  for (const content of ["First", "Last"]) {
    waiting.push(stack.ask(chat(content)));
    await until(async () => (await stack.proxy.metric("requests_queued")) === waiting.length);
  }
  const urgent = stack.ask(chat("Urgent", { priority: -1 }));
  expect((await waiting[1]).status).toBe(429);
  leave();
  await Promise.all([urgent, waiting[0]]);
  expect(stack.decode.legs.map(({ body }) => body.messages[0].content)).toEqual(["Urgent", "First"]);
});

test.concurrent("at the open-file limit callers are refused cleanly, and no engine is blamed", async ({
  start,
  own,
}) => {
  const { prefill, decode } = await start({ decode: { pace: { tokenMs: 100 } } });
  const command = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", process.execPath, main];
  const proxy = await own(
    startProxy(["--connector", "nixl", "--prefill", prefill.url, "--decode", decode.url], { command }),
  );
  await proxy.ready();
  const replies = await Promise.all(questions(160).map((body) => ask(proxy.url, body)));
  expect(new Set(replies.map(({ status }) => status))).toEqual(new Set([200, 429]));
  expect(replies.find(({ error }) => error).error.message).toContain("open-file limit of 256");
  await until(() => proxy.log().find(({ msg }) => /as many connections.*256.*ulimit -n/.test(msg)));
  expect(await proxy.metric("leg_failures_total")).toBe(0);
  expect((await ask(proxy.url, chat())).status).toBe(200);
});

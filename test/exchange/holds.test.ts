// A prefill engine gives expired KV's blocks to other prompts, and some connectors then read them all the same.

import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { ask, askThenLeave, chat, requestTo } from "../support/client.ts";
import { startProxy, until } from "../support/command.ts";
import { test } from "../support/stack.ts";
import { pathsOf } from "../support/variants.ts";

const holdMs = 3000;

const withShortHold = (options) => ({
  ...options,
  flags: ["--kv-hold-timeout", `${holdMs}ms`],
  engine: { holdMs, ...options.engine },
});

/** Waits until the KV that is pinned has expired, and another prompt has its blocks. */
async function reuseBlocks({ prefill }, count = 1) {
  await until(() => prefill.pinned.expired.length >= count, "the end of the hold");
  prefill.pinned.reused = "f".repeat(40);
}

describe.concurrent("a decode engine that is paused past the hold", () => {
  test.for([
    { connector: "nixl" },
    { connector: "nixl", engine: { hidesMetrics: true } },
    { connector: "nixl", engine: { version: "0.21.0" } },
    { connector: "nixl-push", lateReadHangs: true },
    { connector: "mooncake", lateReadHangs: true },
    { connector: "ascend" },
    { connector: "ascend", engine: { hidesMetrics: true } },
    { connector: "moriio", mode: "read", engine: { devMode: true } },
  ])("answers each API from its own prompt under %j", async (options, { start }) => {
    const stack = await start(withShortHold(options));
    const cases = pathsOf(options.connector, options.mode).flatMap((path) =>
      [false, true].map((stream) => ({ path, body: requestTo[path](`Alice at ${path}`, { stream }) })),
    );
    stack.decode.core.pause();
    const replies = Promise.all(cases.map(({ path, body }) => stack.ask(body, { path })));
    await reuseBlocks(stack, cases.length);
    // Their real holds are far longer than it takes to notice a stall.
    if (options.lateReadHangs) await until(() => stack.proxy.metric("engine_stalled"));
    stack.decode.core.resume();
    expect((await replies).map(({ text }) => text)).toEqual(cases.map(({ body }) => answerTo(body)));
    expect(stack.decode.crashes).toEqual([]);
  });

  test("keeps no other prompt's KV in its prefix cache", async ({ start }) => {
    const stack = await start(withShortHold({ engine: { cachesPrefixes: true } }));
    const [path, body] = ["/v1/completions", { model: "demo", prompt: "Alice" }];
    stack.decode.core.pause();
    const reply = stack.ask(body, { path });
    await reuseBlocks(stack);
    stack.decode.core.resume();
    await reply;
    expect((await ask(stack.decode.url, body, { path })).text).toBe(answerTo(body));
  });

  test.for([false, true])(
    "gives an error through a guard, with stream %s",
    async (stream, { start, own }) => {
      const stack = await start(withShortHold({}));
      const words = `guard --connector nixl --leg decode --kv-hold-timeout ${holdMs}ms --engine ${stack.decode.url}`;
      const guard = await own(startProxy(words.split(" ")));
      await guard.ready();
      const prefillLeg = chat("Alice", { max_tokens: 1, kv_transfer_params: { do_remote_decode: true } });
      const { kv_transfer_params } = (await ask(stack.prefill.url, prefillLeg)).json;
      stack.decode.core.pause();
      const reply = ask(guard.url, chat("Alice", { stream, kv_transfer_params }));
      await reuseBlocks(stack);
      stack.decode.core.resume();
      expect(await reply).toMatchObject({
        status: 504,
        error: { message: expect.stringContaining("hold of 3 s") },
      });
    },
  );
});

describe.concurrent("a decode engine that is only busy", () => {
  const slow = { pace: { tokenMs: 20 } };
  const lasting = (ms, fields = {}) =>
    chat("Long", { ignore_eos: true, max_tokens: ms / slow.pace.tokenMs, ...fields });

  test.for([
    { hidesMetrics: false, stream: false },
    { hidesMetrics: true, stream: true },
  ])("keeps its queue under NIXL, behind an answer with %j", async ({ hidesMetrics, stream }, { start }) => {
    const stack = await start(withShortHold({ decode: { ...slow, slots: 1, hidesMetrics } }));
    const ahead = stack.ask(lasting(2 * holdMs, { stream }));
    await until(() => stack.decode.core.tokens > 0);
    const queued = [false, true].map((stream) => chat(`Queued ${stream}`, { stream }));
    const replies = await Promise.all(queued.map((body) => stack.ask(body)));
    expect(replies.map(({ text }) => text)).toEqual(queued.map((body) => answerTo(body)));
    expect((await ahead).isComplete).toBe(true);
    expect(stack.prefill.legs).toHaveLength(3);
  });

  test.for([
    { connector: "nixl", decode: slow },
    { connector: "nixl", decode: { ...slow, hidesMetrics: true } },
    { connector: "ascend", decode: slow },
    { connector: "ascend", decode: { ...slow, hidesMetrics: true } },
    { connector: "mooncake", decode: { ...slow, hidesMetrics: true } },
    { connector: "moriio", mode: "read", decode: slow },
  ])("finishes a whole answer that outlasts the hold under %j", async (options, { start }) => {
    const stack = await start(withShortHold(options));
    const body = lasting(2 * holdMs);
    expect((await stack.ask(body)).text).toBe(answerTo(body, body.max_tokens));
    expect(stack.prefill.legs).toHaveLength(1);
  });

  test("serves alone a request whose KV keeps expiring where no hold is renewed", async ({ start }) => {
    const stack = await start(withShortHold({ connector: "ascend", decode: { ...slow, slots: 1 } }));
    const leave = askThenLeave(stack.proxy.url, lasting(20 * holdMs, { stream: true }));
    await until(() => stack.decode.core.tokens > 0);
    const reply = stack.ask(chat("Queued", { stream: true }));
    await until(() => stack.decode.legs.some(({ params }) => !params), "a plain leg");
    leave();
    expect(await reply).toMatchObject({
      text: answerTo(chat("Queued")),
      headers: { "x-pd-fallback": "kv_expired" },
    });
  });
});

test("the hold that an engine states counts, with no flag", async ({ start }) => {
  const stack = await start({ checksLinks: true, engine: { holdMs, devMode: true } });
  await until(() => stack.proxy.metric("link_state", 'state="proven"'));
  stack.decode.core.pause();
  const reply = stack.ask(chat("Alice"));
  await reuseBlocks(stack);
  stack.decode.core.resume();
  expect((await reply).text).toBe(answerTo(chat("Alice")));
});

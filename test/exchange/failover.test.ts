// Numbers are those of the requirements on vLLM's HTTP surface.

import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { chat } from "../support/client.ts";
import { until } from "../support/command.ts";
import { once, replyWith, reset, silence, streamOf } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";
import { sequentialVariants } from "../support/variants.ts";

const streamed = chat("Hi", { stream: true });
const error = (code) => ({ error: { message: "At 192.0.2.7:5600, trouble", type: "T", code } });
const errorEvent = (code) => streamOf(`data: ${JSON.stringify(error(code))}\n\ndata: [DONE]\n\n`);

describe.concurrent.each(sequentialVariants)("$label", (variant) => {
  test("each failure before the first token is retried on another engine", async ({ start }) => {
    const stack = await start({ ...variant, prefills: 2, decodes: 2, flags: ["--first-token-timeout", "2"] });
    const failures = [
      ...[reset, replyWith(500, error(500)), replyWith(200, "<html>"), replyWith(429, {}), silence].map(
        (injected) => ["prefills", injected],
      ),
      ...[
        reset,
        replyWith(502, ""),
        replyWith(503, {}),
        errorEvent(500),
        streamOf(": hello\n\n"),
        streamOf("data: [DONE]\n\n"),
        silence,
      ].map((injected) => ["decodes", injected]),
    ];
    for (const [role, injected] of failures) {
      stack.forget();
      const first = once(injected);
      for (const engine of stack[role]) engine.misbehave = first;
      expect(await stack.ask(streamed)).toMatchObject({ isComplete: true, text: answerTo(streamed) });
      expect(stack[role].map(({ legs }) => legs.length)).toEqual([1, 1]);
    }
  });

  test.for(["prefills", "decodes"])(
    "killing one of two %s fails no request that had no token yet",
    async (role, { start }) => {
      const stack = await start({
        ...variant,
        prefills: 2,
        decodes: 2,
        prefill: { pace: { prefillMs: 30 } },
        decode: { pace: { queueMs: 30 } },
      });
      let answered = 0;
      const callers = Array.from({ length: 12 }, async (_, caller) => {
        await sleep(5 * caller);
        for (let turn = 0; turn < 8; turn++) {
          const request = chat(`${caller} ${turn}`, { stream: caller % 2 === 0 });
          const reply = await stack.ask(request);
          if (reply.text === "" || !reply.error)
            expect(reply).toMatchObject({ isComplete: true, text: answerTo(request) });
          if (++answered === 30) stack[role][0].kill();
        }
      });
      await Promise.all(callers);
      expect(stack.engines.flatMap(({ crashes }) => crashes)).toEqual([]);
    },
  );
});

describe.concurrent("failover", () => {
  test("a 4xx, as a status or a first event, is relayed and not retried", async ({ start }) => {
    const stack = await start({ prefills: 2, decodes: 2 });
    const cases = [
      ["prefills", replyWith(401, '{"error": "Unauthorized"}'), 401, '{"error": "Unauthorized"}'],
      ["decodes", replyWith(422, error(422)), 422, JSON.stringify(error(422))],
      ["decodes", errorEvent(400), 400, JSON.stringify(error(400))],
    ];
    for (const [role, injected, status, raw] of cases) {
      stack.forget();
      for (const engine of stack[role]) engine.misbehave = () => injected;
      expect(await stack.ask(streamed)).toMatchObject({
        status,
        raw,
        headers: { "content-type": "application/json" },
      });
      expect(stack[role].flatMap(({ legs }) => legs)).toHaveLength(1);
    }
  });

  test("backpressure from the only engine is relayed with its Retry-After", async ({ start }) => {
    const { prefill, proxy, ask } = await start();
    prefill.misbehave = () => replyWith(429, error(429), { "retry-after": "7" });
    expect(await ask(chat())).toMatchObject({ status: 429, headers: { "retry-after": "7" } });
    expect([prefill.legs.length, await proxy.metric("engine_up")]).toEqual([1, 2]);
  });

  test("a request that fails everywhere ejects nothing, shows no address, and is not multiplied", async ({
    start,
  }) => {
    const stack = await start({ prefills: 2 });
    for (const engine of stack.prefills)
      engine.misbehave = ({ body }) => (body.user ? replyWith(500, error(500)) : undefined);
    const startedAt = Date.now();
    const send = () => stack.ask(chat("Hi", { user: "poison" }));
    const failures = [];
    for (let turn = 0; turn < 20; turn++) failures.push(await send());
    // Past the budget each waits for a health check, so the rest go together.
    failures.push(...(await Promise.all(Array.from({ length: 180 }, send))));
    for (const { status, error } of failures) {
      expect([status, error.code]).toEqual([502, "engine_failed"]);
      expect(error.message).toContain("It said: At <address>, trouble");
    }
    const budget = 21 + 0.2 * 200 + (5 * (Date.now() - startedAt)) / 1000;
    expect(stack.legs().length - 200).toBeLessThanOrEqual(budget);
    const replies = [await stack.ask(chat()), await stack.ask(chat())];
    expect(replies.map(({ headers }) => headers["x-pd-prefill"]).sort()).toEqual(["prefill-0", "prefill-1"]);
  });

  test("an engine that fails what another serves is passed over, and returns by itself", async ({
    start,
  }) => {
    const stack = await start({ prefills: 2 });
    stack.prefill.misbehave = () => replyWith(500, error(500));
    const startedAt = Date.now();
    for (let turn = 0; turn < 60; turn++) expect((await stack.ask(chat())).status).toBe(200);
    expect(stack.prefill.legs.length).toBeLessThanOrEqual(2 + (Date.now() - startedAt) / 1000);
    stack.forget();
    await until(async () => (await stack.ask(chat())).headers["x-pd-prefill"] === "prefill-0");
  });

  test("the proxy closes idle connections itself, whatever the engine offers", async ({ start }) => {
    const { decode, ask } = await start();
    let closedByProxy = 0;
    decode.misbehave = () => ({
      respond(response) {
        response.socket.once("end", () => closedByProxy++);
        response.setHeader("connection", "keep-alive").setHeader("keep-alive", "timeout=60");
        setTimeout(() => response.end("{}"), 500);
      },
    });
    await Promise.all([1, 2, 3, 4].map(() => ask(chat())));
    await until(() => closedByProxy >= 2);
  });

  test("a pool full of stale connections costs one retry", async ({ start }) => {
    const { prefill, ask } = await start();
    const stale = new Set();
    const answer = (response) => response.end('{"choices":[{"finish_reason":"stop"}]}');
    prefill.misbehave = () => ({
      respond(response) {
        stale.add(response.socket);
        setTimeout(answer, 500, response);
      },
    });
    await Promise.all(Array.from({ length: 8 }, () => ask(chat())));
    prefill.misbehave = () => ({
      respond: (response) => (stale.has(response.socket) ? response.destroy() : answer(response)),
    });
    expect((await ask(chat())).text).toBe(answerTo(chat()));
    expect(prefill.legs.length).toBeLessThanOrEqual(10);
  });

  test("a decode engine that refuses the connection costs no second prefill", async ({ start }) => {
    const stack = await start({ decodes: 2, prefill: { pace: { prefillMs: 100 } } });
    stack.prefill.misbehave = () => stack.decode.kill();
    expect(await stack.ask(chat())).toMatchObject({
      text: answerTo(chat()),
      headers: { "x-pd-decode": "decode-1" },
    });
    expect(stack.prefill.legs).toHaveLength(1);
    await stack.expectAtRest();
  });

  test("KV that no decode engine could take is released when one returns", async ({ start }) => {
    const stack = await start({ flags: ["--queue-timeout", "0.2"], prefill: { pace: { prefillMs: 100 } } });
    stack.prefill.misbehave = () => stack.decode.kill();
    expect([502, 503]).toContain((await stack.ask(chat())).status);
    expect(stack.prefill.pinned.size).toBe(1);
    await stack.decode.start();
    await stack.expectAtRest();
  });
});

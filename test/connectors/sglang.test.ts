// Numbers are those of the requirements on SGLang.

import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { chat } from "../support/client.ts";
import { until } from "../support/command.ts";
import { once, replyWith, streamOf } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";

const connector = "sglang";
const path = "/generate";

describe.concurrent("SGLang", () => {
  test("both engines get the same body, with a fresh room and none of the caller's", async ({ start }) => {
    const { prefill, decode, ask } = await start({ connector, engine: { host: "::1" } });
    const mine = { bootstrap_host: "2.2.2.2", bootstrap_room: 0, rid: "r", routed_dp_rank: 3 };
    for (let turn = 0; turn < 8; turn++)
      expect((await ask(chat("Hi", mine))).text).toBe(answerTo(chat("Hi")));
    expect(prefill.legs.map(({ raw }) => raw)).toEqual(decode.legs.map(({ raw }) => raw));
    const rooms = prefill.legs.map(({ body }) => body.bootstrap_room);
    const bootstrap = {
      bootstrap_host: "[::1]",
      bootstrap_port: prefill.ports.bootstrap,
      bootstrap_room: rooms[0],
    };
    expect(prefill.legs[0].body).toEqual(chat("Hi", bootstrap));
    expect(new Set(rooms.filter((room) => Number.isSafeInteger(room) && room > 2 ** 32)).size).toBe(8);
  });

  test("a room's remainder is the rank that was chosen", async ({ start }) => {
    const { prefill, ask } = await start({ connector, prefill: { ranks: 3 } });
    for (let turn = 0; turn < 6; turn++) expect((await ask(chat(`Question ${turn}`))).status).toBe(200);
    for (const { body, headers } of prefill.legs)
      expect(String(body.bootstrap_room % 3)).toBe(headers["x-data-parallel-rank"]);
  });

  test("a batch gets a room for each prompt, and several choices are refused", async ({ start }) => {
    const stack = await start({ connector });
    for (const [request, size, to = path] of [
      [{ text: ["a", "b", "c"] }, 3],
      [{ text: ["a"] }, 1],
      [{ input_ids: [[1], [2]] }, 2],
      [{ input_ids: [1, 2] }, undefined],
      [{ prompt: ["a", "b"] }, 2, "/v1/completions"],
    ]) {
      expect((await stack.ask(request, { path: to })).status).toBe(200);
      const { bootstrap_room: rooms, bootstrap_port: ports } = stack.decode.legs.at(-1).body;
      expect([Array.isArray(rooms) ? new Set(rooms).size : undefined, ports.length]).toEqual([size, size]);
    }
    for (const sampling_params of [{ n: 2 }, [{}, { n: 2 }]]) {
      expect((await stack.ask({ text: ["a", "b"], sampling_params }, { path })).error.code).toBe(
        "cannot_disaggregate",
      );
    }
    expect((await stack.ask({ text: Array(10_001).fill("a") }, { path })).status).toBe(413);
    expect(stack.decode.legs).toHaveLength(5);
  });

  test("the prefill's reply is read to its end after the answer", async ({ start }) => {
    const stack = await start({ connector });
    const held = [];
    stack.prefill.misbehave = () => ({ respond: (response) => held.push(response) });
    stack.decode.misbehave = () => replyWith(200, { text: "done" });
    expect((await stack.ask({ text: "a" }, { path })).json).toEqual({ text: "done" });
    await new Promise((resolve) => setTimeout(resolve, 500));
    expect(held[0].destroyed).toBe(false);
    held[0].end("{}");
    await stack.expectAtRest();
  });

  test("the first failure closes the other leg and is reported, and a retry sends both", async ({
    start,
  }) => {
    const stack = await start({ connector });
    const abort = {
      meta_info: { finish_reason: { type: "abort", status_code: 500, message: "Prefill transfer failed" } },
    };
    stack.prefill.misbehave = () => streamOf(`data: ${JSON.stringify(abort)}\n\ndata: [DONE]\n\n`);
    expect((await stack.ask({ text: "a", stream: true }, { path })).error.message).toContain(
      "Prefill transfer failed",
    );
    await until(() => stack.decode.running === 0);
    stack.forget();
    stack.decode.misbehave = once(replyWith(400, { error: { message: "No." } }));
    expect(await stack.ask(chat())).toMatchObject({ status: 400, error: { message: "No." } });
    await stack.expectAtRest();
  });

  test("the prompt's logprobs come from the prefill engine, streamed or not, alone or in a batch", async ({
    start,
  }) => {
    const { ask } = await start({ connector });
    const logprobs = ({ meta_info }) => [meta_info.input_token_logprobs, meta_info.output_token_logprobs];
    const expected = (index = 0) => [[[-1 - index, 1, null]], [[-0.5, 2, null]]];
    for (const text of ["a", ["a", "b"]]) {
      const whole = [JSON.parse((await ask({ text, return_logprob: true }, { path })).raw)].flat();
      expect(whole.map(logprobs)).toEqual([text].flat().map((_, index) => expected(index)));
      const { events } = await ask({ text, return_logprob: true, stream: true }, { path });
      expect(events.length).toBeGreaterThan(10);
      for (const event of events) expect(logprobs(event)).toEqual(expected(event.index));
    }
  });

  test("a slow health check is waited for, one at a time, and /server_info stays closed", async ({
    start,
  }) => {
    const stack = await start({ connector });
    for (const engine of stack.engines) engine.healthMs = 6000;
    await new Promise((resolve) => setTimeout(resolve, 6500));
    expect(stack.proxy.log().filter(({ msg }) => msg.includes("is out"))).toEqual([]);
    expect((await stack.ask(chat("Hi", { model: "default" }))).status).toBe(200);
    expect((await stack.ask(undefined, { path: "/server_info" })).status).toBe(404);
  });
});

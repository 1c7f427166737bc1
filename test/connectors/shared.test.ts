// The suite that every connector passes. Numbers are those of the requirements on vLLM's HTTP surface.

import { setTimeout as sleep } from "node:timers/promises";
import OpenAI from "openai";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { validateKvTransferParams } from "../../src/index.ts";
import { answerTo } from "../../src/simulator/model.ts";
import { askThenLeave, chat, chatPath } from "../support/client.ts";
import { until } from "../support/command.ts";
import { once } from "../support/injected-faults.ts";
import { startStack } from "../support/stack.ts";
import { testedVariants } from "../support/variants.ts";
import { apiSuite } from "./api-suite.ts";

describe.each(testedVariants)("$label", ({ connector, mode, dispatch, refuses }) => {
  let stack: Awaited<ReturnType<typeof startStack>>;
  let client: OpenAI;
  // Their decode engines must not be the first to refuse one.
  const showsStopIds = connector === "mooncake" || connector === "nixl-push";
  beforeAll(async () => {
    stack = await startStack({
      connector,
      mode,
      dispatch,
      engine: { contextLength: 100_000, version: showsStopIds ? "0.32.0" : undefined },
      prefill: { pace: { cachedTokens: 2 } },
    });
    client = new OpenAI({ baseURL: `${stack.proxy.url}/v1`, apiKey: "unused", maxRetries: 0 });
  });
  beforeEach(() => stack.forget());
  afterAll(() => stack.stop());

  const isSglang = connector === "sglang";
  const expectTransfers = (count) =>
    expect(stack.engines.map(({ legs }) => legs.length)).toEqual([count, count]);
  const tools = [{ type: "function", function: { name: "note", parameters: { type: "object" } } }];

  test("the openai client gets chat and completions, streamed and not", async () => {
    const request = chat("東京 🙂");
    const expected = answerTo(request);
    expect((await client.chat.completions.create(request)).choices[0].message.content).toBe(expected);
    expect(await client.chat.completions.stream(request).finalContent()).toBe(expected);
    const completion = { model: "demo", prompt: [1, 2, 3] };
    expect((await client.completions.create(completion)).choices[0].text).toBe(answerTo(completion));
    let text = "";
    for await (const { choices } of await client.completions.create({ ...completion, stream: true }))
      text += choices[0].text;
    expect(text).toBe(answerTo(completion));
    expectTransfers(4);
    await stack.expectAtRest();
  });

  test("the openai client gets tool calls, whose prefill reports tool_calls in place of length", async () => {
    const request = chat("Take a note", { tools });
    const replies = [
      await client.chat.completions.create(request),
      await client.chat.completions.stream(request).finalChatCompletion(),
    ];
    for (const { choices } of replies) {
      expect(JSON.parse(choices[0].message.tool_calls[0].function.arguments)).toEqual({
        text: answerTo(request),
      });
    }
    expectTransfers(2);
  });

  test("the openai client throws on the engine's errors, on ours, and on a cut stream", async () => {
    const create = (fields) => client.chat.completions.create(chat("Hi", fields));
    await expect(create({ model: "other" })).rejects.toBeInstanceOf(OpenAI.NotFoundError);
    await expect(create({ kv_transfer_params: { remote_host: "" } })).rejects.toMatchObject({
      status: 400,
      code: "invalid_kv_transfer_params",
    });
    stack.decode.misbehave = once({ breakAt: { token: 3, how: "end" } });
    await expect(
      client.chat.completions.stream(chat("Hi", { seed: 1 })).finalContent(),
    ).rejects.toMatchObject({
      code: "engine_failed",
    });
    await stack.expectAtRest();
  });

  test.each([0, 30, 60, 90])("a caller that leaves after %s ms leaves nothing behind", async (ms) => {
    for (const engine of stack.engines)
      Object.assign(engine.pace, { queueMs: 20, prefillMs: 20, tokenMs: 5 });
    const leaves = [true, false].map((stream) => askThenLeave(stack.proxy.url, chat("Hi", { stream })));
    await until(() => stack.legs().length >= 2);
    await sleep(ms);
    for (const leave of leaves) leave();
    await stack.expectAtRest();
    for (const engine of stack.engines) Object.assign(engine.pace, { queueMs: 0, prefillMs: 0, tokenMs: 0 });
  });

  test("both legs pass the checks that a guard applies", async () => {
    await stack.ask(chat());
    for (const [leg, [{ params, headers, body }]] of [
      ["prefill", stack.prefill.legs],
      ["decode", stack.decode.legs],
    ]) {
      const options = { connector, transferMode: mode, requestId: headers["x-request-id"] };
      const { model: _model, messages: _messages, ...members } = body;
      expect(validateKvTransferParams(isSglang ? members : params, { ...options, leg })).toEqual({
        valid: true,
        leg,
        warnings: [],
        problems: [],
      });
    }
  });

  test("members that the proxy does not own arrive byte for byte", async () => {
    const kept = [
      '"seed" : 18446744073709551615',
      '"top_p":1.0',
      '"z":{"2":1e2,"1":"\\u00e9"}',
      '"prompt":"Hello"',
      `"user":"${"long ".repeat(30_000)}"`,
    ];
    await stack.ask(`{ ${kept.join(',\n"stream":false,')} }`, { path: "/v1/completions" });
    expect(stack.legs()).toHaveLength(2);
    for (const { raw } of stack.legs()) for (const member of kept) expect(raw.includes(member)).toBe(true);
  });

  test.skipIf(isSglang)(
    "the prefill leg is one whole token that ends by length, and the decode leg is the caller's",
    async () => {
      const shaping = {
        tools,
        response_format: { type: "json_object" },
        cache_salt: "s",
        logprobs: true,
        top_logprobs: 2,
      };
      const limits = {
        max_tokens: 9,
        max_completion_tokens: 8,
        min_tokens: 3,
        stop: ["x"],
        stop_token_ids: [7],
      };
      const request = chat("Hi", {
        ...shaping,
        ...limits,
        stream: true,
        stream_options: { include_usage: true },
      });
      await stack.ask(request);
      const kv_transfer_params = connector === "p2p-nccl" ? undefined : expect.any(Object);
      const one = { max_tokens: 1, max_completion_tokens: 1, min_tokens: 1, ignore_eos: true, stream: false };
      const stops = showsStopIds ? { stop_token_ids: [7] } : {};
      expect(stack.prefill.legs[0].body).toEqual(
        chat("Hi", { ...shaping, ...one, ...stops, kv_transfer_params }),
      );
      expect(stack.decode.legs[0].body).toEqual({ ...request, kv_transfer_params });
    },
  );

  test.each([1, 5, null])("a token limit of %s reaches the decode engine unchanged", async (max_tokens) => {
    expect((await stack.ask(chat("Hi", { max_tokens }))).text).toBe(
      answerTo(chat("Hi"), max_tokens ?? undefined),
    );
  });

  test.each([chat("<eos>"), chat("Hi", { stop_token_ids: [7] })])(
    "a first token that stops still transfers",
    async (request) => {
      expect(await stack.ask(request)).toMatchObject({ status: 200, text: "" });
      expectTransfers(1);
      await stack.expectAtRest();
    },
  );

  test.skipIf(isSglang).each([false, true])(
    "the reply has the prefill's cached_tokens and no parameters (stream %s)",
    async (stream) => {
      const reply = await stack.ask(
        chat("x".repeat(400), { stream, stream_options: stream ? { include_usage: true } : null }),
      );
      expect(reply.json.usage).toMatchObject({
        prompt_tokens: 101,
        prompt_tokens_details: { cached_tokens: 2 },
      });
      expect(reply.raw).not.toContain("kv_transfer_params");
    },
  );

  test.for([
    ["several_choices", chatPath, chat("Hi", { n: 129 })],
    ["beam_search", chatPath, chat("Hi", { use_beam_search: true })],
    ["prompt_logprobs", chatPath, chat("Hi", { prompt_logprobs: 0 })],
    ["prompt_logprobs", chatPath, chat("Hi", { echo: true })],
    ["prompt_logprobs", "/v1/completions", { prompt: "a", echo: true, logprobs: 0 }],
    ["truncation", chatPath, chat("Hi", { truncate_prompt_tokens: -1 })],
    ["several_prompts", "/v1/completions", { prompt: Array(129).fill("a") }],
    ["several_prompts", "/v1/completions", { prompt: Array(129).fill([1]) }],
    ["several_prompts", "/v1/completions", { prompt: "a", prompt_embeds: "AAAA" }],
  ])("%s is not split (%s)", async ([reason, path, request], { skip }) => {
    // SGLang takes batches.
    if (isSglang && reason === "several_prompts") return skip();
    const counted = () => stack.proxy.metric("fallbacks_total", reason);
    const before = await counted();
    const reply = await stack.ask(
      { ...request, kv_transfer_params: {}, ec_transfer_params: { a: 1 }, request_id: "mine" },
      { path },
    );
    expect(stack.prefill.legs).toEqual([]);
    if (refuses) {
      expect([reply.status, reply.error.code, stack.decode.legs]).toEqual([400, "cannot_disaggregate", []]);
      return;
    }
    expect(reply).toMatchObject({ text: answerTo(request), headers: { "x-pd-fallback": reason } });
    expect(stack.decode.legs[0].body).toEqual(request);
    expect(await counted()).toBe(before + 1);
  });

  test.each([
    { prompt: ["a"] },
    { prompt: [[1, 2]] },
    { prompt: [1, 2] },
    { prompt: "a", echo: true },
    { prompt: "a", n: 1, truncate_prompt_tokens: 5 },
  ])("%j is one prompt and is split", async (request) => {
    expect((await stack.ask(request, { path: "/v1/completions" })).text).toBe(answerTo(request));
    expect(stack.prefill.legs).toHaveLength(1);
  });

  test.each([{ max_tokens: 100_000 }, { temperature: -1 }, { stop: ["a", "b", "c", "d", "e"] }])(
    "%j, which an engine refuses, is its 400 and leaves nothing behind",
    async (fields) => {
      expect(await stack.ask(chat("Hi", fields))).toMatchObject({ status: 400, error: { code: 400 } });
      await stack.expectAtRest();
    },
  );

  apiSuite(() => stack, { connector, mode, refuses });
});

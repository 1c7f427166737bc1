import { setTimeout as sleep } from "node:timers/promises";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { ask, askThenLeave, chatPath } from "../support/client.ts";
import { startProxy, until } from "../support/command.ts";
import { burstFromAiperf } from "./aiperf.ts";
import { model, realEngine } from "./engine.ts";

// Long enough for several blocks, and different each time so that no prefix cache stands in for the transfer.
let stories = 0;
function request(path, fields = {}, ending = "The next morning, the") {
  const text = `Story ${++stories}. ${"The keeper climbed the stairs and lit the lamp. ".repeat(28)}${ending}`;
  const prompt = path === chatPath ? { messages: [{ role: "user", content: text }] } : { prompt: text };
  return { model, ...prompt, temperature: 0, max_tokens: 16, ...fields };
}

describe.each(["nixl", "mooncake", "nixl-push"])("real vLLM with %s", (connector) => {
  const pair = {};
  beforeAll(async () => {
    pair.prefill = await realEngine(connector, "prefill");
    pair.decode = await realEngine(connector, "decode");
    pair.proxy = await startProxy(["--connector", connector, ...pair.prefill.flags, ...pair.decode.flags]);
    await Promise.all([pair.prefill.start(), pair.decode.start()]);
    await pair.proxy.ready();
  });
  afterAll(() => Promise.all(Object.values(pair).map((each) => each.kill())));

  const transferred = () =>
    pair.decode.metric("prompt_tokens_by_source_total", 'source="external_kv_transfer"');

  async function expectRightAnswer(path = chatPath, fields = {}, body = request(path, fields)) {
    const before = await transferred();
    const reply = await ask(pair.proxy.url, body, { path });
    expect(reply.error).toBeUndefined();
    expect(reply.isComplete).toBe(true);
    expect(reply.raw).not.toContain("kv_transfer_params");
    expect((await transferred()) - before).toBeGreaterThan(256);
    const own = await ask(pair.prefill.url, body, { path });
    expect(own.text).not.toBe("");
    expect(reply.text).toBe(own.text);
    return reply;
  }

  async function expectNoKvHeld() {
    // Shorter than either connector's hold, so that expiry cannot pass for release.
    const limitMs = 20_000;
    await until(async () => (await pair.proxy.metric("engine_load")) === 0, "no open legs", 90_000);
    for (const engine of [pair.prefill, pair.decode]) {
      await until(
        async () => (await engine.metric("kv_cache_usage_perc")) === 0,
        "KV usage of zero",
        limitMs,
      );
    }
  }

  test.each([
    [chatPath, false],
    [chatPath, true],
    ["/v1/completions", false],
    ["/v1/completions", true],
  ])("%s with stream %s gives one engine's own greedy output, from transferred KV", async (path, stream) => {
    const { json } = await expectRightAnswer(path, {
      stream,
      stream_options: stream ? { include_usage: true } : null,
    });
    expect(json.usage.prompt_tokens_details.cached_tokens).toBe(0);
  });

  async function requestFor(path, stream) {
    const { messages, max_tokens, ...common } = request(chatPath, { stream });
    if (path === "/v1/messages") return { ...common, messages, max_tokens };
    if (path === "/v1/responses") return { ...common, input: messages, max_output_tokens: max_tokens };
    const { tokens } = (await ask(pair.proxy.url, { model, messages }, { path: "/tokenize" })).json;
    return {
      model,
      stream,
      token_ids: tokens,
      output_mode: "text",
      sampling_params: { max_tokens, temperature: 0 },
    };
  }

  describe.each(["/v1/responses", "/v1/messages", "/inference/v1/generate"])("%s", (path) => {
    test.each([false, true])(
      "with stream %s gives one engine's own output, from transferred KV",
      async (stream) => {
        const { raw } = await expectRightAnswer(path, {}, await requestFor(path, stream));
        expect(raw).not.toMatch(/"(cached_tokens|cache_read_input_tokens)":\d{3}/);
      },
    );

    test("a refusal is the engine's own, and pins nothing", async () => {
      const body = await requestFor(path, false);
      const tooMany = {
        max_tokens: 5000,
        max_output_tokens: 5000,
        sampling_params: { max_tokens: 4, stop_token_ids: [900_000] },
      };
      expect((await ask(pair.proxy.url, { ...body, ...tooMany }, { path })).status).toBe(400);
      await expectNoKvHeld();
    });
  });

  test("the clients get a message, and a stored response that they can fetch and continue", async () => {
    const anthropic = new Anthropic({ baseURL: pair.proxy.url, apiKey: "unused", maxRetries: 0 });
    const { messages } = request(chatPath);
    const message = await anthropic.messages.stream({ model, messages, max_tokens: 4 }).finalMessage();
    const { input_tokens: counted } = await anthropic.messages.countTokens({ model, messages });
    const { input_tokens, cache_read_input_tokens, cache_creation_input_tokens } = message.usage;
    expect(input_tokens + cache_read_input_tokens + (cache_creation_input_tokens ?? 0)).toBe(counted);

    const { responses } = new OpenAI({ baseURL: `${pair.proxy.url}/v1`, apiKey: "unused", maxRetries: 0 });
    const first = await responses.create({ model, input: request(chatPath).messages, max_output_tokens: 4 });
    expect((await responses.retrieve(first.id)).output_text).toBe(first.output_text);
    const next = await responses.create({
      model,
      input: "Go on.",
      previous_response_id: first.id,
      max_output_tokens: 4,
    });
    expect(next.usage.input_tokens).toBeGreaterThan(first.usage.input_tokens);
  });

  test.runIf(connector === "mooncake")("concurrent dispatch gives the same output", async () => {
    const flags = ["--dispatch", "concurrent", ...pair.prefill.flags, ...pair.decode.flags];
    const proxy = await startProxy(flags);
    try {
      await proxy.ready();
      for (const stream of [false, true]) {
        const [path, before] = ["/v1/completions", await transferred()];
        const body = {
          model,
          prompt: `Story ${++stories}. The keeper climbed the`,
          temperature: 0,
          max_tokens: 8,
          stream,
        };
        const reply = await ask(proxy.url, body, { path });
        expect(reply.text).toBe((await ask(pair.prefill.url, body, { path })).text);
        expect(await transferred()).toBeGreaterThan(before);
      }
    } finally {
      await proxy.kill();
    }
  });

  test("stops and minimums apply to the answer and not to the prefill", async () => {
    await expectRightAnswer(chatPath, { min_tokens: 4, stop: ["lamp"], stop_token_ids: [30] });
  });

  test("a prompt whose first token is EOS is transferred all the same", async () => {
    const before = await transferred();
    const path = "/v1/completions";
    const { json } = await ask(pair.proxy.url, request(path, {}, "What happened next?"), { path });
    expect(json.choices).toMatchObject([{ text: "", finish_reason: "stop" }]);
    expect(await transferred()).toBeGreaterThan(before);
  });

  test("prompt logprobs come from the decode engine alone", async () => {
    const reply = await ask(pair.proxy.url, request(chatPath, { prompt_logprobs: 0, max_tokens: 4 }));
    expect(reply.json.prompt_logprobs.length).toBeGreaterThan(256);
    expect(reply.headers["x-pd-fallback"]).toBe("prompt_logprobs");
  });

  test.each([
    ["a limit past the context", { max_tokens: 5000 }],
    ["a field that only the decode engine's schema sees", { stop: ["a", "b", "c", "d", "e"] }],
  ])("%s is the engine's own 400, and pins nothing", async (_name, fields) => {
    expect((await ask(pair.proxy.url, request(chatPath, fields))).error.code).toBe(400);
    await expectNoKvHeld();
  });

  test("a guard passes the proxy's legs to real engines, and refuses a malformed one", async () => {
    const guard = await startProxy([
      "guard",
      "--connector",
      connector,
      "--leg",
      "decode",
      "--engine",
      pair.decode.url,
    ]);
    const proxy = await startProxy(["--connector", connector, ...pair.prefill.flags, "--decode", guard.url]);
    try {
      await proxy.ready();
      const body = request(chatPath, { stream: true });
      expect((await ask(proxy.url, body)).text).toBe((await ask(pair.prefill.url, body)).text);
      const malformed = await ask(
        guard.url,
        request(chatPath, { kv_transfer_params: { do_remote_prefill: true } }),
      );
      expect(malformed.error.code).toBe("invalid_kv_transfer_params");
    } finally {
      await Promise.all([guard.kill(), proxy.kill()]);
    }
  });

  test("callers that leave at any stage leave KV usage at zero", async () => {
    const startedAt = performance.now();
    await ask(pair.proxy.url, request(chatPath, { max_tokens: 1 }));
    const toFirstToken = performance.now() - startedAt;
    for (const share of [0.02, 0.3, 1.1, 2]) {
      for (const stream of [true, false]) {
        const leave = askThenLeave(
          pair.proxy.url,
          request(chatPath, { stream, max_tokens: 60, ignore_eos: true }),
        );
        await sleep(share * toFirstToken);
        leave();
        await expectNoKvHeld();
      }
    }
    await expectRightAnswer();
  });

  test.skipIf(connector === "nixl-push")(
    "a burst of 20 times max_num_seqs from aiperf is served with no error and no verdict",
    { timeout: 10 * 60_000 },
    async ({ annotate }) => {
      const flags = ["--connector", connector, ...pair.prefill.flags, ...pair.decode.flags];
      const proxy = await startProxy(flags, { checksLinks: true });
      onTestFinished(() => proxy.kill());
      await until(() => proxy.metric("link_state", 'state="proven"'), "a proven link", 120_000);
      const { request_count, error_summary, time_to_first_token } = await burstFromAiperf(proxy.url, 80);
      await annotate(`First token, ms: ${time_to_first_token.min} to ${time_to_first_token.max}`);
      expect([request_count.avg, error_summary]).toEqual([80, []]);
      expect(proxy.log().filter(({ state, msg }) => state === "broken" || /is out/.test(msg))).toEqual([]);
      expect(await proxy.metric("retries_total")).toBe(0);
    },
  );

  test.runIf(connector === "mooncake")(
    "whole answers whose callers leave are stopped, and more of them than a worker has handlers block no transfer",
    async () => {
      const endless = { model, prompt: "Once", max_tokens: 1000, ignore_eos: true };
      const running = () => pair.decode.metric("num_requests_running");
      for (let round = 0; round < 6; round++) {
        const leaves = [1, 2, 3, 4].map(() =>
          askThenLeave(pair.proxy.url, endless, { path: "/v1/completions" }),
        );
        await until(async () => (await running()) === 4, "full slots");
        for (const leave of leaves) leave();
        await until(async () => (await running()) === 0, "empty slots", 10_000);
      }
      await expectNoKvHeld();
      await expectRightAnswer();
    },
  );

  test.each(["prefill", "decode"])("a killed and restarted %s engine is recovered from", async (role) => {
    await pair[role].kill();
    await until(async () => (await fetch(`${pair.proxy.url}/ready`)).status === 503);
    await pair[role].start();
    await pair.proxy.ready();
    await expectRightAnswer(chatPath, { stream: true });
  });
});

// Streams that change engines, and siblings, against what one real engine gives.

import OpenAI from "openai";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { ask, chatPath, open, read } from "../support/client.ts";
import { startProxy, until } from "../support/command.ts";
import { seenIn, streamed } from "../support/streams.ts";
import { model, realEngine } from "./engine.ts";

const story = "The keeper climbed the stairs and lit the lamp. ".repeat(14);
const english = `${story}Now tell a long story about the keeper and the sea.`;
const wide = `${story}Repeat this many times: ${"東京は晴れです😀。".repeat(4)}`;
const greedy = { model, temperature: 0, max_tokens: 48, min_tokens: 48, ...streamed };
const chatOf = (content, fields) => ({ ...greedy, messages: [{ role: "user", content }], ...fields });
const completionsPath = "/v1/completions";

describe.each(["nixl", "mooncake"])("real vLLM with %s", (connector) => {
  const fleet = {};
  beforeAll(async () => {
    for (const name of ["prefill", "first", "second"])
      fleet[name] = await realEngine(connector, name === "prefill" ? "prefill" : "decode");
    const engines = Object.values(fleet);
    const flags = Object.entries(fleet).flatMap(([name, { flags }]) => [...flags, `name=${name}`]);
    fleet.proxy = await startProxy(["--connector", connector, "--admin-port", "0", ...flags]);
    await Promise.all(engines.map((engine) => engine.start()));
    await until(async () => (await fleet.proxy.metric("engine_up")) === 3, "three engines", 60_000);
  });
  afterAll(() => Promise.all(Object.values(fleet).map((each) => each.kill())));

  const alone = (body, path) => ask(fleet.prefill.url, body, { path });
  const resumes = (result) => fleet.proxy.metric("resumes_total", `result="${result}"`);
  function setDrain({ url }, drain) {
    const admin = fleet.proxy.log().find(({ msg }) => msg === "admin listening");
    return ask(admin.url, { role: "decode", url, drain }, { path: "/admin/engines" });
  }

  test.each([
    ["three choices", chatPath, chatOf(english, { n: 3, seed: 11, temperature: 1 })],
    ["a batch", completionsPath, { ...greedy, prompt: [english, wide, "Hello"] }],
  ])("%s match one engine's, and leave no KV pinned", async (_, path, fields) => {
    for (const stream of [true, false]) {
      const body = {
        ...fields,
        min_tokens: 0,
        max_tokens: 12,
        ...(!stream && { stream, stream_options: null }),
      };
      const byIndex = (reply) => {
        const texts = [];
        for (const { index, text, delta, message } of reply.events.flatMap(({ choices }) => choices))
          texts[index] = (texts[index] ?? "") + (text ?? (delta ?? message).content ?? "");
        return { texts, usage: seenIn(reply).usage, envelopes: seenIn(reply).envelopes };
      };
      const reply = await ask(fleet.proxy.url, body, { path });
      expect([reply.error, reply.headers["x-pd-fallback"]]).toEqual([undefined, undefined]);
      expect(byIndex(reply)).toEqual(byIndex(await alone(body, path)));
    }
    await until(
      async () => (await fleet.prefill.metric("kv_cache_usage_perc")) === 0,
      "no pinned KV",
      20_000,
    );
  });

  test.each([
    ["a chat with stop strings", chatPath, chatOf(english, { stop: ["THE END", "\n\nUser:"] })],
    ["a chat with logprobs", chatPath, chatOf(english, { logprobs: true })],
    ["a completion in Japanese", completionsPath, { ...greedy, prompt: wide }],
    [
      "a completion in Japanese with a stop string",
      completionsPath,
      { ...greedy, prompt: wide, stop: "終わり" },
    ],
    ...["tokens", "text"].map((output_mode) => [
      `the token API in ${output_mode}`,
      "/inference/v1/generate",
      {
        model,
        output_mode,
        token_ids: Array.from({ length: 150 }, (_, at) => 500 + (at % 17)),
        sampling_params: { max_tokens: 48, temperature: 0, ignore_eos: true },
        ...streamed,
      },
    ]),
  ])("%s reads the same when it is moved", async (_, path, body) => {
    const before = await resumes("moved");
    const stream = await open(fleet.proxy.url, body, { path });
    const engine = fleet[stream.headers["x-pd-decode"]];
    await setDrain(engine, "move");
    const reply = await read(stream);
    await setDrain(engine, false);
    expect(seenIn(reply)).toEqual(seenIn(await alone(body, path)));
    expect((await resumes("moved")) - before).toBe(1);
  });

  test("English and Japanese streams read the same to the openai client when their engine is killed", async () => {
    const client = new OpenAI({ baseURL: `${fleet.proxy.url}/v1`, apiKey: "none", maxRetries: 0 });
    const bodies = [chatOf(english), chatOf(wide), { ...greedy, prompt: wide }];
    const seen = bodies.map(() => []);
    await setDrain(fleet.second, true);
    const reading = bodies.map(async (body, at) => {
      for await (const chunk of await (body.messages ? client.chat : client).completions.create(body))
        seen[at].push(chunk);
    });
    await until(() => seen.every(({ length }) => length > 10), "ten tokens of each", 120_000);
    await setDrain(fleet.second, false);
    await fleet.first.kill();
    await Promise.all(reading);
    expect(await resumes("resumed")).toBe(bodies.length);
    for (const [at, body] of bodies.entries()) {
      const own = await alone(body, body.messages ? chatPath : completionsPath);
      expect(seenIn({ events: seen[at], isComplete: true })).toEqual(seenIn(own));
    }
    expect(seenIn({ events: seen[2] }).text).toMatch(/[\u3000-\u9fff]/);
  });
});

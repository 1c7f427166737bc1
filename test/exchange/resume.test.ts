// A stream whose engine fails goes on elsewhere, or ends with an error that says why it cannot.

import OpenAI from "openai";
import { describe, expect } from "vitest";
import { answerTo, inBytes, withReasoning } from "../../src/simulator/model.ts";
import { ask, chat, chatPath, open, read, requestTo } from "../support/client.ts";
import { until } from "../support/command.ts";
import { streamOf } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";
import { breakAt, failNext, seenIn, stopIn, streamed } from "../support/streams.ts";
import { variants } from "../support/variants.ts";

const two = { prefills: 2, decodes: 2 };
const completionsPath = "/v1/completions";
const tokensPath = "/inference/v1/generate";
const tools = [{ type: "function", function: { name: "look" } }];

/** Breaks the stream at each token in turn, and expects what an unbroken one shows. */
async function expectSeamless(stack, body, path = chatPath, tokens = [1, 2, 3, 4, 5, 6, 7]) {
  const unbroken = seenIn(await stack.ask(body, { path }));
  expect(unbroken).toMatchObject({ isComplete: true, envelopes: 1 });
  for (const token of tokens) {
    failNext(stack, breakAt(token));
    expect(seenIn(await stack.ask(body, { path })), `broken at ${token}`).toEqual(unbroken);
  }
  await stack.expectAtRest();
  return unbroken;
}

describe.concurrent("a stream that loses its engine", () => {
  test.for(variants.filter(({ connector }) => connector !== "sglang"))(
    "goes on under $label",
    async (variant, { start }) => {
      const stack = await start({ ...variant, ...two });
      for (const path of [chatPath, completionsPath]) {
        const body = requestTo[path]("Go on", { limit: 10, ...streamed });
        expect((await expectSeamless(stack, body, path, [4])).text).toBe(answerTo(body, 10));
      }
    },
  );

  test.for([
    ["characters that span tokens", inBytes, {}],
    ["several tokens to a chunk", inBytes, { stream_interval: 3 }],
    ["reasoning", withReasoning, {}],
    ["a limit and a minimum", "Hi", { limit: 20, min_tokens: 15 }],
    ["a limit that the break falls on", "Hi", { limit: 7 }],
    ["stop strings that never come", inBytes, { stop: ["\n\nHuman:", "END"] }],
    ["the caller's own wish for ids", "Hi", { return_token_ids: true }],
    ["a seed, where it is greedy", "Hi", { seed: 5, temperature: 0, presence_penalty: 0 }],
  ])("reads as unbroken with %s", async ([, prompt, fields], { start }) => {
    const stack = await start(two);
    for (const path of [chatPath, completionsPath])
      await expectSeamless(stack, requestTo[path](prompt, { ...fields, ...streamed }), path);
  });

  test("goes on under SGLang, as a completion", async ({ start }) => {
    const stack = await start({ ...two, connector: "sglang" });
    const body = requestTo[completionsPath]("Where does it stop?", streamed);
    for (const fields of [{ prompt: inBytes }, { stop: stopIn(body, 6) }])
      await expectSeamless(stack, { ...body, ...fields }, completionsPath);
    for (const [path, request, reason] of [
      [chatPath, chat("Hi", streamed), "no token ids on /v1/chat/completions"],
      [completionsPath, { ...body, repetition_penalty: 1.1 }, "penalties"],
    ]) {
      failNext(stack, breakAt(3));
      expect((await stack.ask(request, { path })).error.message).toContain(reason);
    }
  });

  test("goes on on the token API", async ({ start }) => {
    const stack = await start(two);
    for (const limit of [10, undefined]) {
      const body = requestTo[tokensPath]("Hi", { limit, ...streamed });
      expect((await expectSeamless(stack, body, tokensPath)).ids).toHaveLength(limit ?? 12);
    }
  });

  test("stops at a stop string that spans the break", async ({ start }) => {
    const body = chat("Where does it stop?", streamed);
    const stop = stopIn(body, 6);
    const { text, finish } = await expectSeamless(await start(two), { ...body, stop });
    expect([text, finish]).toEqual([answerTo(body).split(stop)[0], "stop"]);
  });

  test.for(["end", "error"])("goes on after an early %s", async (how, { start }) => {
    const stack = await start(two);
    failNext(stack, breakAt(5, how));
    expect(await stack.ask(chat("Hi", streamed))).toMatchObject({
      text: answerTo(chat("Hi")),
      isComplete: true,
    });
    expect(await stack.proxy.metric("resumes_total", 'result="resumed"')).toBe(1);
    await until(async () => (await stack.proxy.metric("resume_bytes")) === 0);
  });

  test("goes on after Ascend has given it up for lack of KV space", async ({ start }) => {
    const stack = await start({ ...two, connector: "ascend" });
    failNext(stack, { recomputeAt: 5 });
    expect((await stack.ask(chat("Hi", streamed))).text).toBe(answerTo(chat("Hi")));
  });

  test("returns to the prefill engine that has its prompt, and shows the client no ids", async ({
    start,
  }) => {
    const stack = await start({
      ...two,
      flags: ["--policy", "round_robin"],
      decode: { pace: { tokenMs: 20 } },
    });
    const client = new OpenAI({ baseURL: `${stack.proxy.url}/v1`, apiKey: "none", maxRetries: 0 });
    const chunks = [];
    for await (const chunk of await client.chat.completions.create(chat("Hi", { stream: true }))) {
      if (chunks.push(chunk) === 4) stack.decodes.find(({ legs }) => legs.length > 0).kill();
    }
    expect(seenIn({ events: chunks })).toMatchObject({ text: answerTo(chat("Hi")), ids: [], promptIds: [] });
    expect(stack.prefills.map(({ legs }) => legs.length).sort()).toEqual([0, 2]);
  });

  test("goes on again if the next engine fails before it has said anything", async ({ start }) => {
    const stack = await start({ decodes: 3 });
    const faults = [breakAt(3), { cutAfterBytes: 300 }];
    for (const engine of stack.decodes) engine.misbehave = () => faults.shift();
    expect((await stack.ask(chat("Hi", streamed))).text).toBe(answerTo(chat("Hi")));
    expect(stack.decodes.map(({ legs }) => legs.length)).toEqual([1, 1, 1]);
  });

  test("is given up after three engines, since it may be what breaks them", async ({ start }) => {
    const stack = await start({ decodes: 5 });
    failNext(stack, breakAt(2), 5);
    const { error, text } = await stack.ask(chat("Hi", streamed));
    expect(error.message).toContain("it has failed on too many engines");
    expect(text).toBe(answerTo(chat("Hi"), 6));
    expect(stack.decodes.flatMap(({ legs }) => legs)).toHaveLength(3);
  });
});

describe.concurrent("a stream that cannot be shown to join rightly", () => {
  const image = { type: "image_url", image_url: { url: "data:image/png;base64,AAAA" } };

  test.for([
    ["grammar", chat("Hi", { response_format: { type: "json_object" } })],
    ["grammar", chat("Hi", { structured_outputs: { regex: "a+" } })],
    ["grammar", chat("Hi", { tools, tool_choice: "required" })],
    ["seeded", chat("Hi", { seed: 1 })],
    ["penalties", chat("Hi", { frequency_penalty: 0.5 })],
    ["tool call", chat("Hi", { tools })],
    ["did not take the prompt as token ids", chat([image])],
    ["does not end at a token", chat(inBytes, { return_token_ids: true, stop: "a long stop" })],
  ])("ends with an error that says: %s", async ([reason, body], { start }) => {
    const stack = await start(two);
    failNext(stack, breakAt(3));
    const { error, isComplete, text } = await stack.ask({ ...body, ...streamed });
    expect(error.message).toMatch(new RegExp(`lost its connection.* not resumed, because .*${reason}`));
    expect([isComplete, answerTo(body).startsWith(text)]).toEqual([false, true]);
    await stack.expectAtRest();
  });

  test.for([
    ["trims the first text", { content: "the" }],
    ["takes the answer for reasoning", { reasoning: " the" }],
  ])("is not joined to a parser that %s", async ([, delta], { start }) => {
    const stack = await start(two);
    const event = (chunk) => `data: ${JSON.stringify(chunk)}\n\n`;
    for (const engine of stack.decodes)
      engine.misbehave = ({ params: { prompt_token_ids } }) =>
        prompt_token_ids
          ? streamOf(
              `${event({ choices: [{ delta: { role: "assistant" } }], prompt_token_ids })}${event({ choices: [{ delta, token_ids: [40_000] }] })}data: [DONE]\n\n`,
            )
          : breakAt(3);
    const { error, text } = await stack.ask(chat("Hi", streamed));
    expect(error.message).toContain("did not follow from its tokens");
    expect(text).toBe(answerTo(chat("Hi"), 3));
  });

  test.for(["0", "400"])(
    "is served in full with --max-resume-bytes %s, unless it breaks",
    async (bytes, { start }) => {
      const stack = await start({ ...two, flags: ["--max-resume-bytes", bytes] });
      expect(seenIn(await stack.ask(chat("Hi", streamed)))).toMatchObject({
        text: answerTo(chat("Hi")),
        ids: [],
      });
      failNext(stack, breakAt(3));
      expect((await stack.ask(chat("Hi", streamed))).error.message).toContain("--max-resume-bytes");
    },
  );
});

describe.concurrent("a drain that moves streams", () => {
  const long = (prompt, fields) =>
    chat(prompt, { max_tokens: 150, ignore_eos: true, ...streamed, ...fields });

  /** Opens the streams on one decode engine, and then drains it. */
  async function drainUnder(start, bodies) {
    const stack = await start({
      decodes: 2,
      decode: { pace: { tokenMs: 20 } },
      flags: ["--admin-port", "0"],
    });
    const adminUrl = stack.proxy.log().find(({ msg }) => msg === "admin listening").url;
    const setDrain = ({ url }, drain) =>
      ask(adminUrl, { role: "decode", url, drain }, { path: "/admin/engines" });
    const [first, second] = stack.decodes;
    await setDrain(second, true);
    const streams = await Promise.all(bodies.map((body) => open(stack.proxy.url, body)));
    await setDrain(second, false);
    await setDrain(first, "move");
    return { stack, first, second, replies: Promise.all(streams.map(read)) };
  }

  test("leaves the engine idle while its streams go on", async ({ start }) => {
    const bodies = ["Hi", inBytes, `${inBytes} again`].map((prompt) => long(prompt, { stop: "The end" }));
    const { stack, first, second, replies } = await drainUnder(start, bodies);
    await until(() => first.running === 0 && second.running === bodies.length, "the move");
    expect((await replies).map(seenIn)).toMatchObject(
      bodies.map((body) => ({
        text: answerTo(body, 150),
        roles: "assistant",
        envelopes: 1,
        finish: "length",
      })),
    );
    expect(await stack.proxy.metric("resumes_total", 'result="moved"')).toBe(bodies.length);
    await stack.expectAtRest();
  });

  test("lets a stream that cannot move finish where it is", async ({ start }) => {
    const image = { type: "image_url", image_url: { url: "data:image/png;base64,AAAA" } };
    const bodies = [long("Hi", { seed: 1 }), long([image])];
    const { stack, second, replies } = await drainUnder(start, bodies);
    expect((await replies).map(({ text }) => text)).toEqual(bodies.map((body) => answerTo(body, 150)));
    expect(second.legs).toHaveLength(1);
    await stack.expectAtRest();
  });

  test("is also how a stream leaves a frozen engine", async ({ start }) => {
    const stack = await start({ decodes: 2, decode: { pace: { tokenMs: 20 } } });
    const stream = await open(stack.proxy.url, long("Hi"));
    stack.decodes.find(({ legs }) => legs.length > 0).stall(60_000);
    expect((await read(stream)).text).toBe(answerTo(long("Hi"), 150));
    expect(await stack.proxy.metric("resumes_total", 'result="moved"')).toBe(1);
  });
});

import { describe, expect } from "vitest";
import { answerTo, readPrompt } from "../../src/simulator/model.ts";
import { chat, chatPath } from "../support/client.ts";
import { replyWith } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";

const story = "Once upon a time. ".repeat(2000);
const engine = { version: "0.32.0", contextLength: 10_000 };
const idsIn = ({ body, params }) => (Array.isArray(body.prompt) ? body.prompt : params.prompt_token_ids);

describe("a long prompt", () => {
  test.for(["nixl", "mooncake", "nixl-push"])("is tokenised once under %s", async (connector, { start }) => {
    const stack = await start({ connector, engine });
    for (const stream of [false, true]) {
      for (const [path, body] of [
        [chatPath, chat(story, { stream })],
        ["/v1/messages", chat(story, { stream, max_tokens: 100 })],
        ["/v1/completions", { model: "demo", prompt: story, stream }],
      ]) {
        const reply = await stack.ask(body, { path });
        expect(reply.text).toBe(answerTo(body));
        expect(reply.raw).not.toMatch(/token_ids":\[/);
        expect(idsIn(stack.decode.legs.at(-1))).toEqual(readPrompt(body).ids());
      }
    }
    await stack.expectAtRest();
  });

  test.for([
    ["is short", engine, chat("Hi")],
    ["goes to an older release", { ...engine, version: "0.30.0" }, chat(story)],
    ["is wanted back as text", engine, chat(story, { return_prompt_text: true })],
  ])("stays text if it %s", async ([, engine, body], { start }) => {
    const stack = await start({ engine });
    expect((await stack.ask(body)).text).toBe(answerTo(body));
    expect([stack.prefill.legs[0].body.return_token_ids, idsIn(stack.decode.legs[0])]).toEqual([
      undefined,
      undefined,
    ]);
  });

  test("on Messages stays text where the engine has no render route, which is asked once", async ({
    start,
  }) => {
    const stack = await start({ engine });
    const { onRequest } = stack.decode;
    let renders = 0;
    stack.decode.onRequest = (request) =>
      request.path.endsWith("/render") && ++renders ? replyWith(404, {}) : onRequest(request);
    const body = chat(story, { max_tokens: 100 });
    for (let turn = 0; turn < 2; turn++)
      expect((await stack.ask(body, { path: "/v1/messages" })).text).toBe(answerTo(body));
    expect([renders, ...stack.decode.legs.map(idsIn)]).toEqual([1, undefined, undefined]);
    await stack.expectAtRest();
  });

  test("that leaves its answer no room is still refused", async ({ start }) => {
    const stack = await start({ engine });
    expect((await stack.ask(chat(story, { max_tokens: 5000 }))).status).toBe(400);
    expect(idsIn(stack.decode.legs[0])).toBeUndefined();
  });
});

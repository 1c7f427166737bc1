import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { chat, open } from "../support/client.ts";
import { replyWith, silence, streamOf } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";

const streamed = chat("Hi", { stream: true });
const token = 'data: {"choices":[{"text":"a"}]}\n\n';

describe.concurrent("streams", () => {
  test("each token is relayed before the next exists, byte for byte", async ({ start }) => {
    const { decode, proxy } = await start();
    let engineSide: import("node:http").ServerResponse;
    decode.misbehave = () => ({
      respond(response) {
        engineSide = response.writeHead(200, { "content-type": "text/event-stream" });
        response.write(token);
      },
    });
    const chunks = (await open(proxy.url, streamed)).body[Symbol.asyncIterator]();
    expect(String((await chunks.next()).value)).toBe(token);
    for (const event of [
      'data:{"choices": [{"text": "東京"}], "n": 18446744073709551615}\r\n\r\n',
      ": comment\n\n",
      "data: [DONE]\n\n",
    ]) {
      engineSide.write(event);
      expect(String((await chunks.next()).value)).toBe(event);
    }
    expect((await chunks.next()).done).toBe(true);
  });

  test.for([
    ["reset", "engine_failed", "lost its connection"],
    ["end", "engine_failed", "without [DONE]"],
    ["error", "engine_failed", "in mid-stream"],
    ["stall", "engine_timeout", "--idle-timeout"],
  ])(
    "a stream that is broken by %s and cannot be resumed ends in an error event, and is counted",
    async ([how, code, words], { start }) => {
      const stack = await start({ decodes: 2, flags: ["--idle-timeout", "1"] });
      stack.decode.misbehave = () => ({ breakAt: { token: 3, how } });
      const reply = await stack.ask({ ...streamed, seed: 1 });
      expect(reply).toMatchObject({
        status: 200,
        isComplete: false,
        text: answerTo(streamed, 3),
        error: { code },
      });
      expect(reply.error.message).toContain(words);
      expect([stack.legs().length, await stack.proxy.metric("faults_total", code)]).toEqual([2, 1]);
      await stack.expectAtRest();
    },
  );

  test("half an event is never sent, and an unterminated [DONE] is enough", async ({ start }) => {
    const { decode, ask } = await start();
    decode.misbehave = () => streamOf(`${token}data: {"choi`);
    expect(await ask(streamed)).toMatchObject({ text: "a", error: { code: "engine_failed" } });
    decode.misbehave = () => streamOf(`${token}data: [DONE]`);
    expect(await ask(streamed)).toMatchObject({ text: "a", isComplete: true });
  });

  test("a whole reply that is cut, aborted or an error is no success", async ({ start }) => {
    const { decode, ask } = await start();
    for (const body of [
      '{"choices":[{"text":"a',
      { choices: [{ finish_reason: "abort" }] },
      { error: "no" },
      "",
    ]) {
      decode.misbehave = () => replyWith(200, body);
      expect(await ask(chat())).toMatchObject({ status: 502, error: { code: "engine_failed" } });
    }
  });

  test("each deadline names its stage, its engine and its flag", async ({ start }) => {
    const stack = await start({
      flags: ["--prefill-timeout", "0.7", "--first-token-timeout", "0.7", "--request-timeout", "2"],
    });
    const timeoutOf = async (request) => {
      const { status, error } = await stack.ask(request);
      expect([status, error.code]).toEqual([504, "engine_timeout"]);
      return error.message;
    };
    stack.decode.misbehave = () => silence;
    expect(await timeoutOf(streamed)).toMatch(/decode-0 sent no first token.*--first-token-timeout/);
    expect(await timeoutOf(chat())).toMatch(/--request-timeout.*waiting for the decode engine decode-0/);
    stack.prefill.misbehave = () => silence;
    expect(await timeoutOf(chat())).toMatch(/prefill-0 did not finish the prefill.*--prefill-timeout/);
  });

  test("heartbeats keep a waiting stream alive, and a later failure is an error event", async ({ start }) => {
    const { decode, ask } = await start({
      flags: ["--heartbeat-interval", "0.1"],
      prefill: { pace: { prefillMs: 800 } },
    });
    const reply = await ask(streamed);
    expect(reply.raw).toMatch(/^: keep-alive\n\n/);
    expect(reply).toMatchObject({ isComplete: true, text: answerTo(streamed) });
    expect((await ask(chat())).raw).toMatch(/^\{/);
    decode.misbehave = () => replyWith(400, { error: { message: "too long", code: 400 } });
    expect(await ask(streamed)).toMatchObject({
      status: 200,
      isComplete: false,
      error: { message: "too long" },
    });
  });
});

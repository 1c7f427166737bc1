// Engines that make different prompts of one chat.

import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { chat, chatPath, requestTo } from "../support/client.ts";
import { runToEnd, until } from "../support/command.ts";
import { replyWith } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";

// Long enough to need one more block, which kills a NIXL decode engine.
const template = "Speak like a pirate. ".repeat(30);
const chatPaths = [chatPath, "/v1/messages", "/v1/responses"];

/** Has an engine answer `/tokenize` as `injected` says, where it gives any. */
function onTokenize(engine, injected) {
  const { onRequest } = engine;
  engine.onRequest = (request) =>
    (request.path === "/tokenize" && injected(request.body)) || onRequest(request);
}

describe.concurrent("a decode engine with another chat template", () => {
  test.for(["nixl", "mooncake", "ascend"])(
    "gets no chat under %s, from the first request on, and still gets text prompts",
    async (connector, { start }) => {
      const stack = await start({ connector, decode: { template } });
      for (const path of chatPaths) {
        const { status, error } = await stack.ask(requestTo[path]("Hi"), { path });
        expect(status).toBeGreaterThanOrEqual(500);
        expect(error.message).toMatch(
          /a chat is \d+ tokens on prefill-0 and \d+ tokens on decode-0.*--chat-template/,
        );
      }
      expect(stack.legs()).toEqual([]);
      const text = { model: "demo", prompt: "Hi" };
      expect((await stack.ask(text, { path: "/v1/completions" })).status).toBe(200);
      await until(() => stack.proxy.log().find(({ code }) => code === "chat_templates_differ"));
    },
  );

  test("is left to text prompts after a restart brings it, and gets chats after one that mends it", async ({
    start,
  }) => {
    const stack = await start({ decodes: 2, flags: ["--policy", "round_robin"] });
    const { decode, proxy } = stack;
    async function restartAndAsk(withTemplate) {
      decode.kill();
      decode.template = withTemplate;
      await decode.start();
      await until(() => proxy.metric("engine_up", "decode-0"));
      stack.forget();
      for (let turn = 0; turn < 6; turn++) expect((await stack.ask(chat())).text).toBe(answerTo(chat()));
      return decode.legs.length;
    }
    expect(await restartAndAsk(template)).toBe(0);
    await until(() => restartAndAsk(undefined), "chats on the mended engine");
    await stack.expectAtRest();
  });

  test("is found though /tokenize fails at first", async ({ start }) => {
    const seen = new Set();
    const isNew = (body) => seen.size < seen.add(JSON.stringify(body)).size;
    const prepare = ({ decodes }) => onTokenize(decodes[0], (body) => isNew(body) && replyWith(500, {}));
    const stack = await start({ decode: { template }, prepare });
    expect((await stack.ask(chat())).error.message).toContain("--chat-template");
    expect(stack.legs()).toEqual([]);
  });

  test("is found when only chats with tools differ", async ({ start }) => {
    const prepare = ({ decodes }) =>
      onTokenize(decodes[0], ({ tools }) => tools && replyWith(200, { tokens: [1] }));
    const stack = await start({ prepare });
    expect((await stack.ask(chat())).error.message).toContain("a chat with tools is");
  });

  test.for([false, true])(
    "gives no success where only the replies' lengths show it, with stream %s",
    async (stream, { start }) => {
      const prepare = ({ decodes }) => onTokenize(decodes[0], () => replyWith(404, {}));
      const stack = await start({ decode: { template: "Be rude." }, prepare });
      const stream_options = stream ? { include_usage: true } : undefined;
      const { error, isComplete } = await stack.ask(chat("Hi", { stream, stream_options }));
      expect(isComplete).toBe(false);
      expect(error.message).toContain("--chat-template");
      stack.forget();
      expect((await stack.ask(chat("Hi", { stream: true }))).status).toBe(503);
      expect(stack.legs()).toEqual([]);
    },
  );

  test("is named by doctor, with the flag", async ({ start }) => {
    const { prefill, decode } = await start({ decode: { template } });
    const words = `doctor --json --connector nixl --prefill ${prefill.url} --decode ${decode.url}`;
    const { code, stdout } = await runToEnd(words.split(" "));
    expect(JSON.parse(stdout).findings[0]).toMatchObject({
      code: "chat_templates_differ",
      fix: expect.stringContaining("--chat-template"),
    });
    expect([code, decode.crashes]).toEqual([1, []]);
  });
});

test("engines whose tokenizers differ get no request at all", async ({ start }) => {
  const stack = await start({});
  stack.decode.kill();
  onTokenize(stack.decode, () => replyWith(200, { tokens: [1] }));
  await stack.decode.start();
  await until(() => stack.proxy.log().find(({ code }) => code === "tokenizers_differ"));
  const { error } = await stack.ask({ model: "demo", prompt: "Hi" }, { path: "/v1/completions" });
  expect(error.message).toContain("--tokenizer");
  expect(stack.legs()).toEqual([]);
});

import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { chat, requestTo } from "../support/client.ts";
import { until } from "../support/command.ts";
import { once, replyWith } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";

const failing = replyWith(500, { error: { message: "Out of memory" } });

describe.concurrent.each(["mooncake", "moriio"])("--dispatch concurrent under %s", (connector) => {
  const options = { connector, dispatch: "concurrent", engine: { contextLength: 4096 } };

  test("the legs overlap only when the request surely fits and surely ends its prefill by length", async ({
    start,
  }) => {
    const stack = await start({ ...options, prefill: { pace: { prefillMs: 150 } } });
    const image = [{ type: "image_url", image_url: { url: "http://192.0.2.1/a.png" } }];
    for (const [overlaps, request, path] of [
      [true, chat()],
      [false, chat("x".repeat(4000))],
      [false, chat("Hi", { max_tokens: 4000 })],
      [false, chat(image)],
      [false, requestTo["/v1/responses"]("Hi"), "/v1/responses"],
    ]) {
      let wasPrefilling = false;
      stack.decode.misbehave = () => void setTimeout(() => (wasPrefilling = stack.prefill.running > 0), 30);
      expect((await stack.ask(request, { path })).text).toBe(answerTo(request));
      await new Promise((resolve) => setTimeout(resolve, 40));
      expect(wasPrefilling).toBe(overlaps);
    }
    await stack.expectAtRest();
  });

  test("the first leg to fail ends the wait, and the retry is sequential", async ({ start }) => {
    const stack = await start(options);
    stack.prefill.misbehave = () => failing;
    expect((await stack.ask(chat())).error.message).toContain("Out of memory");
    expect(stack.decode.legs.length).toBeLessThan(2);
    stack.prefill.misbehave = once(failing);
    expect((await stack.ask(chat("Hi", { stream: true }))).text).toBe(answerTo(chat("Hi")));
    await stack.expectAtRest();

    stack.prefill.pace.prefillMs = 1000;
    expect((await stack.ask(chat("Hi", { stop: [..."abcde"] }))).status).toBe(400);
    await until(() => stack.prefill.running === 1);
    await stack.expectAtRest();
  });

  test("the wait for a first token starts when the prefill ends", async ({ start }) => {
    const flags = ["--first-token-timeout", "0.3", "--prefill-timeout", "5"];
    const { ask } = await start({ ...options, flags, prefill: { pace: { prefillMs: 700 } } });
    expect((await ask(chat("Hi", { stream: true }))).text).toBe(answerTo(chat("Hi")));
  });
});

test("requests that both Mooncake engines refuse cannot use up the prefill's handlers", async ({ start }) => {
  const stack = await start({ connector: "mooncake", dispatch: "concurrent" });
  for (let turn = 0; turn < 20; turn++)
    expect((await stack.ask(chat("Hi", { temperature: -1 }))).status).toBe(400);
  expect(stack.decode.legs.length).toBeLessThanOrEqual(8);
});

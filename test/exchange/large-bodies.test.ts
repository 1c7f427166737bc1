// A body's memory is freed by hand, so these check that nothing still needs it by then.

import { once as next } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { askThenLeave, chat, chatPath, open } from "../support/client.ts";
import { until } from "../support/command.ts";
import { once, reset } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";

const textOf = (bytes) => Buffer.alloc(bytes, `${bytes} bytes, `).toString();
const sizes = [15_000, 20_000, 63_000, 66_000, 300_000, 1_500_000];

test.for(["nixl", "mooncake"])("%s: bodies of every size survive retries", async (connector, { start }) => {
  const stack = await start({ connector, prefills: 2, decodes: 2 });
  for (const role of ["prefills", "decodes"]) {
    for (const size of sizes) {
      const request = chat(textOf(size), { stream: true });
      const first = once(reset);
      for (const engine of stack[role]) engine.misbehave = first;
      expect(await stack.ask(request)).toMatchObject({ isComplete: true, text: answerTo(request) });
    }
  }
});

test("the KV of a large prompt is released after its caller has left", async ({ start }) => {
  const stack = await start({ prefill: { pace: { prefillMs: 100 } } });
  const request = chat(textOf(300_000));
  stack.prefill.misbehave = askThenLeave(stack.proxy.url, request);
  await until(() => stack.decode.legs.length > 0, "the release leg");
  expect(stack.decode.legs[0].body.messages).toEqual(request.messages);
  await stack.expectAtRest();
});

test("an engine that answers before it has read the body still gets all of it", async ({ start, own }) => {
  const received = [];
  const hasty = createServer(async (request, response) => {
    if (request.url !== chatPath) return response.writeHead(request.url === "/health" ? 200 : 404).end();
    response.writeHead(200, { "content-type": "text/event-stream" }).write('data: {"choices":[]}\n\n');
    await sleep(200);
    received.push(await json(request));
    response.end("data: [DONE]\n\n");
  });
  await next(hasty.listen(0, "127.0.0.1"), "listening");
  await own({ stop: () => hasty.close().closeAllConnections() });
  const stack = await start({
    engine: { contextLength: 1e8 },
    words: (engine) =>
      engine.options.role === "decode" ? [`http://127.0.0.1:${hasty.address().port}`] : engine.words,
  });
  const request = chat(textOf(24_000_000), { stream: true });
  const { body } = await open(stack.proxy.url, request);
  expect(await body.text()).toContain("[DONE]");
  expect(received[0].messages[0].content === request.messages[0].content).toBe(true);
});

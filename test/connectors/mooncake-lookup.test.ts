// After a new connection, a finished Mooncake prefill waits for /query. Its KV must not be lost in that wait.

import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { chat } from "../support/client.ts";
import { until } from "../support/command.ts";
import { replyWith } from "../support/injected-faults.ts";
import { expectAnswers, questions, test } from "../support/stack.ts";

/** A stack whose bootstrap server is behind one that can be slow, or reset the proxy's lookups. */
async function startWithBootstrap({ start, own }, options) {
  const bootstrap = { delayMs: 0, resets: false, port: 0 };
  const server = createServer(async ({ method }, response) => {
    if (method === "GET") await sleep(bootstrap.delayMs);
    if (method === "GET" && bootstrap.resets) return response.destroy();
    const listing = await fetch(`http://127.0.0.1:${bootstrap.port}/query`).catch(() => {});
    response.end(await listing?.text());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  await own({ stop: () => server.close().closeAllConnections() });
  const words = ({ url, ports }) => (ports.bootstrap ? [url, String(server.address().port)] : [url]);
  const prepare = ({ prefills }) => (bootstrap.port = prefills[0].ports.bootstrap);
  return { bootstrap, stack: await start({ connector: "mooncake", words, prepare, ...options }) };
}

test.concurrent("prefills that end while /query fails are used all the same", async ({ start, own }) => {
  const { bootstrap, stack } = await startWithBootstrap({ start, own }, {});
  stack.prefill.core.pause();
  const answering = expectAnswers(stack, questions(8));
  await until(() => stack.prefill.legs.length === 8);
  // Any sooner, a health check could put the engine out before it had the legs.
  bootstrap.resets = true;
  stack.prefill.core.resume();
  await answering;
  expect(stack.prefill.legs).toHaveLength(8);
  await stack.expectAtRest();
});

test.concurrent("KV is released when its decode leg is refused during the lookup", async ({ start, own }) => {
  const options = { dispatch: "concurrent", engine: { contextLength: 4096 } };
  const { bootstrap, stack } = await startWithBootstrap({ start, own }, options);
  const { respond } = replyWith(400, { error: { type: "Bad Request", message: "No" } });
  stack.decode.misbehave = ({ body }) =>
    body.max_tokens > 1 && { respond: (it) => setTimeout(respond, 200, it) };
  bootstrap.delayMs = 1000;
  const replies = await Promise.all(
    [1, 2, 3, 4].map((turn) => stack.ask(chat(`Hi ${turn}`, { max_tokens: 5 }))),
  );
  expect(replies.map(({ status }) => status)).toEqual([400, 400, 400, 400]);
  await stack.expectAtRest();
  expect(await stack.proxy.metric("release_legs_total")).toBe(4);
});

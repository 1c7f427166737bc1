// The scheduler in the built command, over real sockets.

import { expect } from "vitest";
import { Engines } from "../../bench/ttft/engines.ts";
import { standardEngine } from "../../bench/ttft/prefill-model.ts";
import { asText } from "../../bench/ttft/prompts.ts";
import { ScaledClock } from "../../bench/ttft/scaled-clock.ts";
import { ask, askThenLeave, chat } from "../support/client.ts";
import { runToEnd, startProxy, until, workCounted } from "../support/command.ts";
import { test } from "../support/stack.ts";

const path = "/v1/completions";
let nextBlock = 0;
function completion(tokens) {
  const blocks = Array.from({ length: Math.ceil(tokens / 512) }, () => nextBlock++);
  return { model: "demo", prompt: asText({ tokens, blocks }) };
}

const story = (topic) => `${topic}: ${"and then something else happened. ".repeat(60)}`;

/** A proxy that has learned that its one prefill engine queues. `block` keeps that engine busy for good. */
async function startQueueing(own, flags) {
  const engines = await own(new Engines());
  const shape = { ...standardEngine, tokensPerSecond: 100_000, stepMs: 0, batchRequests: 1 };
  const { prefill, decode } = await engines.start([shape], new ScaledClock(1), false);
  const proxy = await own(
    startProxy(["--connector", "nixl", "--prefill", ...prefill[0], "--decode", ...decode[0], ...flags]),
  );
  const send = (tokens) => ask(proxy.url, completion(tokens), { path });
  await proxy.ready();
  const heldReply = await until(async () => {
    for (const tokens of [8, 8, 2000]) await send(tokens);
    const replies = await Promise.all([8000, 2000, 2000, 2000, 2000].map(send));
    return replies.find(({ headers }) => /queue;dur=(?!0,)/.test(headers["server-timing"] ?? "queue;dur=0,"));
  });
  const block = async () => {
    const leave = askThenLeave(proxy.url, completion(6_000_000), { path });
    await until(async () => (await proxy.metric("engine_load", "prefill")) === 1);
    return leave;
  };
  const queued = (count) => until(async () => (await proxy.metric("requests_queued")) === count);
  return { engines, proxy, send, heldReply, block, queued };
}

test.concurrent("held requests are counted and bounded, outlast the last engine, and leave with their caller", async ({
  own,
}) => {
  const { engines, proxy, send, heldReply, block, queued } = await startQueueing(own, ["--max-queued", "2"]);
  expect((await proxy.logOf(heldReply)).queue_ms).toBeGreaterThan(0);
  const leaveBlock = await block();
  const leave = askThenLeave(proxy.url, completion(2000), { path });
  const leaveToo = askThenLeave(proxy.url, completion(2000), { path });
  await queued(2);
  expect(await send(2000)).toMatchObject({ status: 429, error: { code: "overloaded" } });
  leave();
  await queued(1);
  engines.stop();
  await until(async () => (await proxy.metric("engine_up")) === 0);
  // Its engine is expected back, so the held request and the one that was being prefilled both wait.
  await queued(2);
  leaveToo();
  leaveBlock();
  await until(async () => (await workCounted(proxy.url)) === 0);
});

test.concurrent("a held request ends at --queue-timeout", async ({ own }) => {
  const { send, block } = await startQueueing(own, ["--queue-timeout", "0.5"]);
  await block();
  expect(await send(2000)).toMatchObject({
    status: 504,
    error: { message: expect.stringContaining("0.5 s in the queue") },
  });
});

test.concurrent("later turns go to the engine that has the earlier ones", async ({ start }) => {
  const stack = await start({ prefills: 3 });
  const enginesOf = async (topic) => {
    const messages = [];
    const names = new Set();
    for (let turn = 0; turn < 4; turn++) {
      messages.push({ role: "user", content: story(`${topic} ${turn}`) });
      names.add((await stack.ask({ messages, model: "demo" })).headers["x-pd-prefill"]);
    }
    return names.size;
  };
  for (const topic of ["cats", "dogs", "owls"]) expect(await enginesOf(topic)).toBe(1);
  expect(await stack.proxy.metric("prompt_tokens_total")).toBeGreaterThan(0);
});

test.concurrent("sticky follows a conversation's header, under each client's name for it", async ({
  start,
}) => {
  const stack = await start({ prefills: 3, decodes: 3, flags: ["--policy", "sticky"] });
  const pairs = new Set();
  for (const name of ["x-session-id", "x-claude-code-session-id", "session-id", "session_id"]) {
    const { headers } = await stack.ask(chat(`Under ${name}`), { headers: { [name]: "mine" } });
    pairs.add(`${headers["x-pd-prefill"]} ${headers["x-pd-decode"]}`);
  }
  expect(pairs.size).toBe(1);
});

test.concurrent("a short or cached prompt skips the prefill engine when asked to", async ({ start }) => {
  const stack = await start({ decodes: 2, flags: ["--local-prefill-below", "100"] });
  const long = await stack.ask(chat(story("cats")));
  expect(long.headers["x-pd-fallback"]).toBeUndefined();
  expect((await stack.ask(chat())).headers["x-pd-fallback"]).toBe("local_prefill");
  expect((await stack.ask(chat(`${story("cats")} Why?`))).headers).toMatchObject({
    "x-pd-fallback": "local_prefill",
    "x-pd-decode": long.headers["x-pd-decode"],
  });
  expect(stack.prefill.legs).toHaveLength(1);
});

test.concurrent("a connector that needs both legs refuses --local-prefill-below", async () => {
  const { code, stderr } = await runToEnd(["--connector", "sglang", "--local-prefill-below", "100"]);
  expect(code).toBe(2);
  expect(stderr).toContain("--local-prefill-below is 100, but");
});

import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { askThenLeave, chat, open, read } from "../support/client.ts";
import { until } from "../support/command.ts";
import { replyWith } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";

const streamed = chat("Hi", { stream: true });

describe.concurrent("on SIGTERM the proxy", () => {
  test("fails /ready, serves through the delay, finishes its streams, logs them and exits 0", async ({
    start,
  }) => {
    const { proxy, ask } = await start({
      flags: ["--shutdown-delay", "2"],
      decode: { pace: { tokenMs: 250 } },
    });
    proxy.child.kill("SIGTERM");
    await until(async () => (await fetch(`${proxy.url}/ready`)).status === 503);
    const reply = await ask(streamed);
    expect(reply).toMatchObject({ isComplete: true, text: answerTo(streamed) });
    expect(await proxy.exited).toBe(0);
    expect(proxy.log().slice(-2)).toMatchObject([
      { request_id: reply.headers["x-request-id"] },
      { msg: "stopped" },
    ]);
  });

  test("waits for a queued Mooncake decode leg whose caller has left", async ({ start }) => {
    const { proxy, prefill, decode } = await start({
      connector: "mooncake",
      decode: { pace: { queueMs: 2000 } },
    });
    const leave = askThenLeave(proxy.url, streamed);
    await until(() => decode.running);
    leave();
    proxy.child.kill("SIGTERM");
    expect(await proxy.exited).toBe(0);
    await until(() => prefill.pinned.size === 0);
    expect((await fetch(`${decode.url}/health`)).status).toBe(200);
    expect(decode.crashes).toEqual([]);
  });

  test("lets a slow caller read a finished reply", async ({ start }) => {
    const { proxy, decode } = await start();
    const text = "x".repeat(30_000_000);
    decode.misbehave = () => replyWith(200, { choices: [{ text }] });
    const response = await open(proxy.url, chat());
    proxy.child.kill("SIGTERM");
    await until(() => proxy.lines.join().includes("stopping"));
    await sleep(700);
    expect((await read(response)).text).toHaveLength(text.length);
    expect(await proxy.exited).toBe(0);
  });

  test("ends a stream that outlasts the drain with an error event", async ({ start }) => {
    const { proxy } = await start({
      flags: ["--drain-timeout", "0.3"],
      decode: { pace: { tokenMs: 60_000 } },
    });
    const response = await open(proxy.url, streamed);
    proxy.child.kill("SIGTERM");
    expect((await read(response)).error.message).toContain("--drain-timeout");
    expect(await proxy.exited).toBe(0);
  });
});

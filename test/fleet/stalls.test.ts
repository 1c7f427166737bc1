// Engines whose /health passes while they make no progress, and hosts that vanish.

import { describe, expect } from "vitest";
import { chat, open, read } from "../support/client.ts";
import { until } from "../support/command.ts";
import { once, reset } from "../support/injected-faults.ts";
import { expectAnswers, questions, test } from "../support/stack.ts";

describe.concurrent("a paused engine", () => {
  test.for([
    { connector: "nixl", role: "decode" },
    { connector: "nixl", role: "decode", engine: { hidesMetrics: true } },
    { connector: "nixl", role: "prefill" },
    { connector: "mooncake", role: "decode" },
    { connector: "moriio", role: "decode" },
    { connector: "sglang", role: "prefill" },
  ])(
    "is named and passed over until it resumes, under %j",
    { timeout: 60_000 },
    async ({ role, ...options }, { start }) => {
      const flags = ["--policy", "round_robin", "--admin-port", "0"];
      const stack = await start({ ...options, flags, [`${role}s`]: 2 });
      const { proxy, [role]: paused } = stack;
      paused.core.pause();
      const first = expectAnswers(stack, questions(8));
      await until(() => proxy.metric("engine_stalled", `${role}-0`), "the stall");

      const sent = paused.legs.length;
      await expectAnswers(stack, questions(8));
      expect(paused.legs).toHaveLength(sent);
      await first;
      const said = (message) => proxy.log().find(({ msg }) => msg.startsWith(message));
      expect(said("engine is stalled").engine).toBe(`${role}-0`);
      const { engines } = await (await fetch(`${said("admin listening").url}/admin/engines`)).json();
      expect(engines.filter(({ stalled }) => stalled)).toMatchObject([
        { name: `${role}-0`, healthy: true, reason: expect.stringContaining("no progress") },
      ]);

      paused.core.resume();
      await until(() => said("engine is no longer stalled"));
      await until(async () => {
        await expectAnswers(stack, questions(4));
        return paused.legs.length > sent;
      }, "its share");
      expect(paused.crashes).toEqual([]);
    },
  );

  test.for(["nixl", "mooncake", "moriio"])(
    "holds requests while all are paused, under %s",
    async (connector, { start }) => {
      const stack = await start({ connector, prefills: 2, decodes: 2 });
      for (const { core } of stack.engines) core.pause();
      const first = expectAnswers(stack, questions(8));
      await until(async () => (await stack.proxy.metric("engine_stalled", "prefill")) === 2, "the stalls");
      const second = expectAnswers(stack, questions(4));
      await until(async () => (await stack.proxy.metric("requests_in_flight")) === 12);
      expect((await fetch(`${stack.proxy.url}/ready`)).status).toBe(200);
      for (const { core } of stack.engines) core.resume();
      await Promise.all([first, second]);
    },
  );

  test("that is the only decode engine has no prompt prefilled for it", async ({ start }) => {
    const stack = await start({});
    stack.decode.core.pause();
    const first = expectAnswers(stack, questions(1));
    await until(() => stack.proxy.metric("engine_stalled"));
    const second = expectAnswers(stack, questions(4));
    await until(async () => (await stack.proxy.metric("requests_queued")) === 4);
    expect(stack.prefill.legs).toHaveLength(1);
    stack.decode.core.resume();
    await Promise.all([first, second]);
  });
});

test.concurrent.for([false, true])(
  "a long whole answer is no stall, with hidesMetrics %s",
  async (hidesMetrics, { start }) => {
    const stack = await start({ decodes: 2, decode: { hidesMetrics, pace: { tokenMs: 600 } } });
    await expectAnswers(stack, [chat()]);
    expect(stack.legs()).toHaveLength(2);
    expect(stack.proxy.lines.join()).not.toContain("stalled");
  },
);

test.concurrent("a stream on a host that vanishes ends long before the idle timeout", async ({ start }) => {
  const stack = await start({});
  stack.decode.misbehave = () => ({ breakAt: { token: 3, how: "stall" } });
  const response = await open(stack.proxy.url, chat("Hi", { stream: true }));
  stack.decode.isFrozen = true;
  expect((await read(response)).error.message).toContain("stopped answering in mid-stream");
});

test.concurrent("an engine that fails, dies during its trial and restarts gets its share again", async ({
  start,
}) => {
  const stack = await start({
    decodes: 2,
    flags: ["--policy", "round_robin"],
    prefill: { pace: { prefillMs: 100 } },
  });
  const { proxy, prefill, decode } = stack;
  decode.misbehave = once(reset);
  await expectAnswers(stack, [chat()]);
  // Its load counts a leg that is promised to it while the prefill runs.
  await until(async () => {
    const sent = prefill.legs.length;
    const reply = stack.ask(chat());
    await until(() => prefill.legs.length > sent);
    const isOnTrial = await proxy.metric("engine_load", "decode-0");
    if (isOnTrial) decode.kill();
    await reply;
    return isOnTrial;
  });
  await decode.start();
  stack.forget();
  await until(async () => (await stack.ask(chat())) && decode.legs.length >= 3, "its share");
});

// Sliced and once-tokenised prompts, against what one real engine gives.

import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { ask, chatPath } from "../support/client.ts";
import { startProxy, until } from "../support/command.ts";
import { model, realEngine } from "./engine.ts";

const paragraph = (topic, at) =>
  `Afterwards the ${topic} remembered everything about lighthouse number ${at}. `.repeat(22);
const conversation = (topic, turns) =>
  Array.from({ length: turns }, (_, at) => ({
    role: at % 2 ? "assistant" : "user",
    content: paragraph(topic, at),
  }));
const greedy = { model, temperature: 0, max_tokens: 12 };

describe.each([
  ["nixl", [chatPath, "/v1/messages"]],
  ["mooncake", [chatPath]],
])("real vLLM with %s", (connector, paths) => {
  const fleet = {};
  beforeAll(async () => {
    const args = ["--max-model-len", "8192"];
    for (const role of ["prefill", "decode"]) fleet[role] = await realEngine(connector, role, { args });
    const engines = Object.values(fleet);
    fleet.proxy = await startProxy(["--connector", connector, ...engines.flatMap(({ flags }) => flags)]);
    await Promise.all(engines.map((engine) => engine.start()));
    await until(async () => (await fleet.proxy.metric("engine_up")) === 2, "both engines", 60_000);
  });
  afterAll(() => Promise.all(Object.values(fleet).map((each) => each.kill())));

  const takeTurn = () =>
    ask(fleet.proxy.url, { ...greedy, max_tokens: 1, messages: conversation("keeper", 3) });

  test.each(paths)(
    "a long prompt on %s is passed by a short one, and answered as by one engine",
    async (path) => {
      for (let turn = 0; turn < 10; turn++) await takeTurn();
      const body = { ...greedy, messages: conversation(path === chatPath ? "sailor" : "baker", 25) };
      const ended = [];
      const long = ask(fleet.proxy.url, body, { path }).finally(() => ended.push("long"));
      await until(
        async () => (await fleet.prefill.metric("num_requests_running")) > 0,
        "the prefill",
        60_000,
      );
      await takeTurn().finally(() => ended.push("short"));
      const reply = await long;
      const { slices, attempts } = await fleet.proxy.logOf(reply);
      expect([ended, slices, attempts.length]).toEqual([["short", "long"], 1, 1]);
      expect(attempts[0].cached_tokens).toBeLessThan(200);
      expect(attempts[0].reused_ids).toBe(true);
      // The salt makes it compute the whole prompt for itself.
      const alone = await ask(fleet.decode.url, { ...body, cache_salt: "alone" }, { path });
      expect(reply.text).toBe(alone.text);
      expect(reply.text).not.toBe("");
    },
  );
});

// Long prefills in slices, through the real command, on engines with a modelled prefix cache and pace.

import { describe, expect } from "vitest";
import { Engines } from "../../bench/agents/engines.ts";
import { agentEngine } from "../../bench/agents/models.ts";
import { wires } from "../../bench/agents/wires.ts";
import { engineFlags } from "../../bench/support/proxies.ts";
import { ScaledClock } from "../../bench/ttft/scaled-clock.ts";
import { ask, chatPath } from "../support/client.ts";
import { startProxy, until } from "../support/command.ts";
import { test } from "../support/stack.ts";

let lastBlock = 0;
const promptOf = (count, before = []) => {
  const blocks = [...before, ...Array.from({ length: count }, () => ++lastBlock)];
  return { blocks, tokens: 512 * blocks.length, answerTokens: 1 };
};

/** One engine of each role, on which an agent has been taking short turns. */
async function busyWithAnAgent(own, path, flags = []) {
  const engines = new Engines(new ScaledClock(4));
  const deployment = await engines.start(1, 1, agentEngine);
  await own(engines);
  const proxy = await own(startProxy(["--connector", "nixl", ...engineFlags(deployment), ...flags]));
  await proxy.ready();
  const send = (prompt, edit = (body) => body, options = {}) =>
    ask(proxy.url, edit(wires[path].request(prompt)), { path, ...options });
  let conversation = promptOf(24);
  const takeTurn = () => {
    conversation = promptOf(1, conversation.blocks);
    return send(conversation);
  };
  for (let turn = 0; turn < 12; turn++) await takeTurn();
  engines.prefills.length = 0;
  return { engines, proxy, send, takeTurn, slices: () => engines.prefills.filter(({ isSlice }) => isSlice) };
}

const cachedIn = ({ raw }) => Number(/"(?:cached_tokens|cache_read_input_tokens)":(\d+)/.exec(raw)[1]);
const asOneMessage = (body) => ({
  ...body,
  messages: [{ role: "user", content: body.messages.map(({ content }) => content).join("") }],
});

describe("a long prefill", () => {
  test.for([
    ["a chat", chatPath, undefined, []],
    ["a chat of one message", chatPath, asOneMessage, []],
    ["Messages", "/v1/messages", undefined, []],
    ["a chat through workers", chatPath, undefined, ["--workers", "2"]],
  ])(
    "of %s lets a short one pass, is computed once, and has true usage",
    async ([, path, edit, flags], { own }) => {
      const { engines, proxy, send, takeTurn, slices } = await busyWithAnAgent(own, path, flags);
      const prompt = promptOf(120);
      const long = send(prompt, edit);
      await until(() => slices().length > 0, "a slice");
      await takeTurn();
      const reply = await long;
      expect([reply.isComplete, cachedIn(reply)]).toEqual([true, 0]);
      expect(engines.prefills.at(-1)).toMatchObject({ tokens: prompt.tokens, isSlice: false });
      const computed = engines.prefills.reduce(
        (sum, { tokens, cachedTokens }) => sum + tokens - cachedTokens,
        0,
      );
      expect(computed).toBeLessThan(1.1 * prompt.tokens);
      expect(await proxy.logOf(reply)).toMatchObject({
        slices: slices().length,
        attempts: [{ cached_tokens: 0, reused_ids: true }],
      });
    },
  );

  test("goes whole where it cannot be cut, or is the caller's to truncate", async ({ own }) => {
    const { send, slices } = await busyWithAnAgent(own, "/v1/messages");
    expect((await send(promptOf(60), asOneMessage)).isComplete).toBe(true);
    expect((await send(promptOf(60), (body) => ({ ...body, truncate_prompt_tokens: 9 }))).isComplete).toBe(
      true,
    );
    expect(slices()).toEqual([]);
  });

  test("goes whole once slices are seen not to be joined", async ({ own }) => {
    const { engines, proxy, send, slices } = await busyWithAnAgent(own, "/v1/messages");
    // As under a template that renders the last turn differently.
    engines.editPrompt = ({ tokens, blocks }) => ({
      tokens,
      blocks: blocks.map((block) => block + 1000 * tokens),
    });
    const counts = [];
    for (let turn = 0; turn < 2; turn++) {
      expect((await send(promptOf(60))).isComplete).toBe(true);
      counts.push(slices().length);
    }
    expect(counts).toEqual([2, 2]);
    await until(() => proxy.log().some(({ msg }) => msg.startsWith("slices were not found cached")));
  });

  test("stops with its caller, and leaves no claim", async ({ own }) => {
    const { engines, proxy, send, slices } = await busyWithAnAgent(own, chatPath);
    const caller = new AbortController();
    const long = send(promptOf(200), undefined, { signal: caller.signal }).catch(() => "left");
    await until(() => slices().length > 0, "a slice");
    caller.abort();
    expect(await long).toBe("left");
    await until(
      async () => (await proxy.metric("engine_load")) + (await proxy.metric("requests_in_flight")) === 0,
    );
    expect(engines.prefills.filter(({ isSlice }) => !isSlice)).toEqual([]);
  });
});

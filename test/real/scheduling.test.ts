import { afterAll, beforeAll, expect, test } from "vitest";
import { ask } from "../support/client.ts";
import { startProxy, until } from "../support/command.ts";
import { model, realEngine } from "./engine.ts";

// The CPU build caches blocks of this many tokens.
const blockTokens = 128;
let engines = [];
let proxy: Awaited<ReturnType<typeof startProxy>>;

beforeAll(async () => {
  engines = await Promise.all(["prefill", "prefill", "decode"].map((role) => realEngine("nixl", role)));
  proxy = await startProxy(["--connector", "nixl", ...engines.flatMap(({ flags }) => flags)]);
  await Promise.all(engines.map((engine) => engine.start()));
  await until(async () => (await proxy.metric("engine_up")) === engines.length);
});
afterAll(() => Promise.all([proxy, ...engines].map((each) => each?.kill())));

async function converse(topic) {
  const messages = [];
  const turns = [];
  for (let turn = 0; turn < 3; turn++) {
    const sentence = `The ${topic} climbed the stairs and lit lamp ${turn}. `;
    messages.push({ role: "user", content: `${sentence.repeat(turn === 0 ? 26 : 11)}What happens next?` });
    const members = Object.entries({ model, messages, temperature: 0, max_tokens: 4 });
    const { headers, json, text } = await ask(
      proxy.url,
      Object.fromEntries(turn % 2 ? members.reverse() : members),
    );
    messages.push({ role: "assistant", content: text });
    const { prompt_tokens, prompt_tokens_details } = json.usage;
    turns.push({
      engine: headers["x-pd-prefill"],
      tokens: prompt_tokens,
      cached: prompt_tokens_details?.cached_tokens,
    });
  }
  return turns;
}

test("on real vLLM, a conversation's later turns land on the engine that has it cached", async () => {
  const conversations = await Promise.all(["keeper", "sailor", "baker"].map(converse));
  expect(new Set(conversations.map(([first]) => first.engine)).size).toBe(2);
  for (const turns of conversations) {
    for (const [at, { engine, cached }] of turns.slice(1).entries()) {
      expect(engine).toBe(turns[0].engine);
      expect(cached).toBeGreaterThan(turns[at].tokens - blockTokens);
    }
  }
});

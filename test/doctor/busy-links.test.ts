// A link that is only busy is never called broken.

import { describe, expect } from "vitest";
import { chat } from "../support/client.ts";
import { fastClock, until } from "../support/command.ts";
import { expectAnswers, test } from "../support/stack.ts";

// The engines' times are real, and so a fifth of what the proxy sees.
const env = fastClock(5);
const verdicts = ({ proxy }) => proxy.log().flatMap(({ state }) => state ?? []);
const burst = (count, fields) =>
  Array.from({ length: count }, (_, turn) => chat(`Question ${turn}`.padEnd(4000, "."), fields(turn)));

describe.concurrent.each([true, false])("with stream %s", (stream) => {
  test.for(["mooncake", "nixl", "moriio"])(
    "a full decode engine serves its queue under %s",
    async (connector, { start }) => {
      const stack = await start({
        connector,
        env,
        checksLinks: true,
        decode: { slots: 4, pace: { tokenMs: 20 } },
      });
      await expectAnswers(
        stack,
        burst(14, (turn) => ({ stream, ignore_eos: true, max_tokens: 80 + 3 * turn })),
      );
      expect(verdicts(stack)).toEqual(["proven"]);
    },
  );

  test.for([{ connector: "mooncake" }, { connector: "sglang" }, { connector: "moriio", mode: "read" }])(
    "transfers queue on a slow wire under %j",
    async (variant, { start }) => {
      const stack = await start({
        ...variant,
        env,
        checksLinks: true,
        decode: { transferTokensPerSecond: 2000 },
      });
      await expectAnswers(
        stack,
        burst(12, () => ({ stream })),
      );
      await until(() => verdicts(stack).length > 0);
      expect(verdicts(stack)).toEqual(["proven"]);
    },
  );
});

test.concurrent.for([
  { connector: "sglang" },
  { connector: "sglang", engine: { hidesMetrics: true } },
  { connector: "ascend-layerwise" },
])("one long prefill is seen through under %j", async (options, { start }) => {
  const stack = await start({ ...options, env, checksLinks: true, prefill: { prefillTokensPerSecond: 250 } });
  await until(() => verdicts(stack).length > 0);
  await expectAnswers(
    stack,
    burst(1, () => ({ stream: true })),
  );
  await expectAnswers(stack, [chat()]);
  expect(verdicts(stack)).toEqual(["proven"]);
});

describe.concurrent.each(["moriio", "ascend-layerwise"])("a hybrid model under %s", (connector) => {
  const options = { connector, checksLinks: true, engine: { isHybrid: true } };

  test("has its link proven", async ({ start }) => {
    const stack = await start(options);
    expect(await until(() => verdicts(stack)[0])).toBe("proven");
  });

  test("still has garbage found", async ({ start }) => {
    const prepare = ({ decodes }) => (decodes[0].misbehave = () => ({ kvLoad: "garbage" }));
    const stack = await start({ ...options, prepare });
    expect(await until(() => verdicts(stack)[0])).toBe("broken");
  });
});

test.concurrent("a silent link is avoided where the engines' load is unknown, and not called broken", async ({
  start,
}) => {
  const prepare = ({ decodes }) => (decodes[0].misbehave = () => ({ kvLoad: "hang" }));
  const engine = { hidesMetrics: true };
  const stack = await start({ connector: "moriio", env, checksLinks: true, decodes: 2, engine, prepare });
  const links = () => stack.proxy.log().filter(({ msg }) => msg.includes("other links are preferred"));
  await until(() => links().length > 0);
  await expectAnswers(
    stack,
    burst(6, () => ({ stream: true })),
  );
  expect(stack.decode.legs.filter(({ body }) => body.messages)).toEqual([]);
  expect(verdicts(stack)).toEqual(["proven"]);
});

import { expect } from "vitest";
import { chat } from "../support/client.ts";
import { until } from "../support/command.ts";
import { test } from "../support/stack.ts";

test("a stopping proxy still takes the callbacks of layerwise requests, queued ones too", async ({
  start,
}) => {
  const flags = ["--max-in-flight", "1"];
  const { proxy, ask } = await start({
    connector: "ascend-layerwise",
    decode: { pace: { queueMs: 400 } },
    flags,
  });
  const replies = Promise.all([ask(chat("One")), ask(chat("Two"))]);
  await until(async () => (await proxy.metric("requests_queued")) === 1);
  proxy.child.kill("SIGTERM");
  expect((await replies).map(({ isComplete }) => isComplete)).toEqual([true, true]);
  expect(await proxy.exited).toBe(0);
});

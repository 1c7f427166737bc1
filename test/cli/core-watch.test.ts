import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { watchCore } from "../../src/cli/core-watch.ts";
import { VirtualClock } from "../support/virtual-clock.ts";

test("a process says once that its core is the limit, and only when it has no idle time", async () => {
  const [clock, warnings] = [new VirtualClock(), []];
  await sleep(1);
  watchCore(clock, { warn: (message) => warnings.push(message) });
  await sleep(300);
  clock.run(10_000);
  expect(warnings).toEqual([]);
  // No turn of the event loop lies between these spans, so none of them has idle time.
  clock.run(30_000);
  expect(warnings).toEqual([expect.stringContaining("--workers auto")]);
});

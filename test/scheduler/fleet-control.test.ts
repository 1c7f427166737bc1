// A pause and a reset reach every worker of every replica, whichever one is told.

import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { keepBusy, startWatched } from "../discovery/support.ts";
import { ask, chat } from "../support/client.ts";
import { freePort, startProxy, until } from "../support/command.ts";
import { test as base, startEngine } from "../support/stack.ts";

const headers = { authorization: "Bearer sesame" };

const test = base.extend({
  async fleet({ own }, use) {
    const options = { connector: "nixl", devMode: true, holdMs: 1000, pace: { prefillMs: 30, tokenMs: 2 } };
    const roles = ["prefill", "prefill", "decode"];
    const engines = await Promise.all(roles.map((role) => own(startEngine({ ...options, role }))));
    const port = await freePort();
    const args = (workers) => [
      ...["--connector", "nixl", "--admin-token", "sesame", "--scheduler", `127.0.0.1:${port}`],
      ...[
        "--workers",
        String(workers),
        ...engines.flatMap(({ options, words }) => [`--${options.role}`, ...words]),
      ],
    ];
    await use({
      engines,
      startScheduler: (workers = 1) => own(startProxy([...args(workers), "--admin-port", String(port)])),
      async startFollower(workers = 1) {
        const follower = await own(startWatched(args(workers), { headers }));
        await follower.says("following the scheduler");
        return Object.assign(follower, { tell: (route) => follower.admin("POST", `/admin/fleet/${route}`) });
      },
    });
  },
});

test("a follower pauses, resets and resumes under every front end's load", async ({ fleet }) => {
  const { engines, startScheduler, startFollower } = fleet;
  const [scheduler, told, other] = [await startScheduler(2), await startFollower(), await startFollower(2)];
  const loads = [scheduler, told, other].map((proxy) => keepBusy(proxy, 4));
  const legs = () => engines.flatMap(({ legs }) => legs).length;
  await until(() => legs() > 100);
  expect((await told.tell("pause?clear_cache=false")).json).toMatchObject({ ok: true, processes: 7 });
  const sent = legs();
  expect(engines.map(({ running, pinned }) => running + pinned.size)).toEqual([0, 0, 0]);
  expect(await scheduler.metric("prefix_index_tokens")).toBeGreaterThan(0);
  expect((await told.tell("reset_prefix_cache")).status).toBe(200);
  expect(await scheduler.metric("prefix_index_tokens")).toBe(0);

  const late = await startFollower(2);
  const held = ask(late.url, chat());
  await sleep(1500);
  expect(legs()).toBe(sent);
  expect((await other.tell("resume")).json).toMatchObject({ ok: true, processes: 10 });
  expect((await held).text).toBe(answerTo(chat()));
  await Promise.all(loads.map((load) => load.finish()));
  expect(engines.flatMap(({ pinned }) => pinned.expired)).toEqual([]);
  expect([await scheduler.metric("engines_wanted"), await told.metric("engines_wanted")]).toEqual([
    expect.toSatisfy((count) => count >= 2),
    0,
  ]);
});

test("a new scheduler learns of the pause, and not of the prefixes from before a reset", async ({
  fleet,
}) => {
  const { startScheduler, startFollower } = fleet;
  const [first, follower] = [await startScheduler(), await startFollower()];
  const [forgotten, kept] = [20_000, 1000].map((length) => chat(`w${length} `.repeat(length)));
  await ask(follower.url, forgotten);
  await follower.tell("reset_prefix_cache");
  await ask(follower.url, kept);
  await follower.tell("pause?clear_cache=false");
  await first.kill();

  const second = await startScheduler();
  expect(await until(() => second.log().find(({ msg }) => msg === "prefixes learnt"))).toMatchObject({
    prompts: 1,
  });
  expect(await second.metric("engine_paused")).toBe(3);
  await follower.tell("resume");
  expect((await ask(second.url, chat())).text).toBe(answerTo(chat()));
});

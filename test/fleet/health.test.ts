import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { ask, askThenLeave, chat } from "../support/client.ts";
import { startProxy, until } from "../support/command.ts";
import { silence } from "../support/injected-faults.ts";
import { startEngine, test } from "../support/stack.ts";

const readiness = ({ url }) => ask(url, undefined, { path: "/ready" });

describe.concurrent("the fleet", () => {
  test("may start after the proxy, and /ready says what is missing", async ({ own }) => {
    const [prefill, decode] = await Promise.all(
      ["prefill", "decode"].map((role) =>
        own(startEngine({ connector: "mooncake", role, host: "127.0.0.2" })),
      ),
    );
    for (const engine of [prefill, decode]) engine.kill();
    const proxy = await own(startProxy(["--prefill", ...prefill.words, "--decode", decode.url]));
    expect((await fetch(`${proxy.url}/health`)).status).toBe(200);
    expect((await readiness(proxy)).error.message).toMatch(
      /No prefill engine is usable.*No decode engine is usable/,
    );
    expect(await ask(proxy.url, chat())).toMatchObject({
      status: 503,
      error: { code: "no_engine_available" },
    });
    await decode.start();
    await until(async () => !(await readiness(proxy)).raw.includes("No decode"));
    expect((await readiness(proxy)).raw).not.toContain("127.0.0");
    await prefill.start();
    await proxy.ready();
    expect((await ask(proxy.url, chat())).text).toBe(answerTo(chat()));
  });

  test("never takes a proxy for an engine", async ({ own, start }) => {
    const replica = await start();
    const flags = ["--connector", "nixl", "--prefill", replica.prefill.url, "--decode", replica.proxy.url];
    const proxy = await own(startProxy(flags));
    await until(async () => (await readiness(proxy)).raw.includes("it is a pd-proxy"));
    expect((await ask(proxy.url, chat())).status).toBe(503);
    expect(replica.legs()).toEqual([]);
  });

  test("loses an engine whose /health fails, with no traffic, and gets it back", async ({ start }) => {
    const { decode, proxy } = await start();
    decode.healthStatus = 503;
    await until(async () => (await readiness(proxy)).raw.includes("its /health answers 503"));
    expect(await proxy.metric("engine_up", "decode-0")).toBe(0);
    decode.healthStatus = 200;
    await proxy.ready();
  });

  test("moves requests off an engine that has frozen", async ({ start }) => {
    const stack = await start({ prefills: 2 });
    stack.prefill.isFrozen = true;
    expect(await stack.ask(chat())).toMatchObject({
      text: answerTo(chat()),
      headers: { "x-pd-prefill": "prefill-1" },
    });
    await until(async () => (await stack.proxy.metric("engine_up", "prefill-0")) === 0);
    stack.prefill.isFrozen = false;
    await until(() => stack.proxy.metric("engine_up", "prefill-0"));
  });

  test.for([
    ["least_load", [1, 4]],
    ["round_robin", [3, 2]],
  ])("is chosen from by %s", async ([policy, legs], { start }) => {
    const stack = await start({ decodes: 2, flags: ["--policy", policy] });
    stack.decode.misbehave = () => (stack.decode.legs.length === 1 ? silence : undefined);
    askThenLeave(stack.proxy.url, chat());
    await until(() => stack.decode.legs.length);
    for (let turn = 0; turn < 4; turn++) await stack.ask(chat());
    expect(stack.decodes.map(({ legs }) => legs.length)).toEqual(legs);
  });
});

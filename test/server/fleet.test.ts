// `POST /admin/fleet/ROUTE`, and what the proxy makes of each route.

import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { keepBusy } from "../discovery/support.ts";
import { ask, askThenLeave, chat, open, read } from "../support/client.ts";
import { until } from "../support/command.ts";
import { test as base } from "../support/stack.ts";

const test = base.extend({
  fleet: ({ start }, use) =>
    use(async ({ flags = [], engine = {}, ...options } = {}) => {
      const stack = await start({
        ...options,
        engine: { devMode: true, ...engine },
        flags: ["--admin-port", "0", ...flags],
      });
      const { url } = stack.proxy.log().find(({ msg }) => msg === "admin listening");
      const at = (route) => ({ method: "POST", path: `/admin/fleet/${route}` });
      return {
        ...stack,
        adminUrl: url,
        tell: (route, body) => ask(url, body, at(route)),
        tellThenLeave: (route) => askThenLeave(url, undefined, at(route)),
        pauses: async () =>
          (await ask(url, undefined, { path: "/admin/engines" })).json.engines.map(({ pause }) => pause),
        holds: (count) => until(async () => (await stack.proxy.metric("requests_queued")) === count),
      };
    }),
});

const story = (fields) =>
  chat("Tell a story", { stream: true, ignore_eos: true, max_tokens: 150, ...fields });
const slowly = { pace: { tokenMs: 10 } };

describe("a request to the fleet", () => {
  test("reaches the chosen engines as it was written, with their key", async ({ fleet }) => {
    const env = { OPENAI_API_KEY: "engines-key" };
    const { tell, engines, decodes } = await fleet({ decodes: 2, env });
    const body = '{"seed": 9007199254740993}';
    const all = await tell("start_profile", body);
    expect([all.status, all.json.ok, all.json.processes]).toEqual([200, true, 1]);
    expect(all.json.engines[0]).toEqual({
      name: "prefill-0",
      pool: "default",
      role: "prefill",
      ok: true,
      status: 200,
      body: "Success",
    });
    for (const { seen } of engines)
      expect([String(seen[0].raw), seen[0].headers.authorization]).toEqual([body, "Bearer engines-key"]);

    const namesIn = async (query) =>
      (await tell(`stop_profile?${query}`, {})).json.engines.map(({ name }) => name);
    expect(await namesIn("role=decode&pool=default")).toEqual(["decode-0", "decode-1"]);
    expect(await namesIn("engine=prefill-0&engine=decode-1&depth=2")).toEqual(["prefill-0", "decode-1"]);
    expect(decodes[1].seen.at(-1).path).toBe("/stop_profile?depth=2");
  });

  test("reports each engine that fails, with a fix", async ({ fleet }) => {
    const { tell, prefill, decode, pauses } = await fleet({ prefill: { devMode: false } });
    decode.kill();
    const { status, json } = await tell("pause");
    expect([status, json.ok]).toEqual([502, false]);
    expect(json.engines).toMatchObject([
      { status: 404, error: expect.stringContaining("VLLM_SERVER_DEV_MODE=1") },
      { status: null, ok: false },
    ]);
    expect([prefill.core.isPaused, await pauses()]).toEqual([false, [null, "paused"]]);
    await until(async () => (await tell("resume")).json.engines[1].error.includes("refuses"));
    expect(await pauses()).toEqual([null, null]);
  });

  test("is refused if it is malformed, generates, or comes by another way", async ({ fleet }) => {
    const { tell, proxy, adminUrl, engines } = await fleet();
    const smuggled = { vllm_xargs: { kv_transfer_params: "x" } };
    for (const [route, body, status, words] of [
      ["pause?role=decoder", undefined, 404, /role is "decoder".*prefill, decode/],
      ["pause?role=decode&engine=prefill-0", undefined, 404, /engine is "prefill-0".*decode-0/],
      ["", undefined, 400, /route is "\/"/],
      ["v1/%63ompletions", chat(), 400, /not an engine's route/],
      ["v1/chat/completions", chat(), 400, /generates/],
      ["invocations", chat(), 400, /generates/],
      ["start_profile", smuggled, 400, /vllm_xargs.kv_transfer_params/],
      ["start_profile", "{", 400, /JSON/],
    ]) {
      const reply = await tell(route, body);
      expect([reply.status, reply.error.message], route).toEqual([status, expect.stringMatching(words)]);
    }
    const post = async (url, init) => (await fetch(url, { method: "POST", ...init })).status;
    const pause = `${adminUrl}/admin/fleet/pause`;
    expect(await post(pause, { headers: { origin: "https://example.com" } })).toBe(403);
    expect(await post(pause, { body: "text" })).toBe(415);
    for (const path of ["/pause", "/reset_prefix_cache", "/v1/load_lora_adapter", "/admin/fleet/pause"])
      expect(await post(proxy.url + path)).toBe(404);
    expect(engines.flatMap(({ seen }) => seen)).toEqual([]);
    expect(await post(pause)).toBe(200);
  });

  test("that loads an adapter has it served at once, and one that unloads it has it refused", async ({
    fleet,
  }) => {
    const { tell, ask } = await fleet();
    const body = chat("Hello", { model: "poet" });
    await tell("v1/load_lora_adapter", { lora_name: "poet" });
    expect((await ask(body)).status).toBe(200);
    await tell("v1/unload_lora_adapter", { lora_name: "poet" });
    expect((await ask(body)).error.code).toBe("model_not_found");
  });
});

describe("a reset", () => {
  test("empties the index of the engines that made it, and of no other", async ({ fleet }) => {
    const { tell, ask, proxy, prefills } = await fleet({ prefills: 2 });
    const tale = chat("moon ".repeat(2000));
    const home = (await ask(tale)).headers["x-pd-prefill"];
    const { pinned } = prefills[Number(home.at(-1))];
    const indexed = () => proxy.metric("prefix_index_tokens", `"${home}"`);
    const before = await indexed();
    expect(before).toBeGreaterThan(1000);

    pinned.set("another proxy's", "kv");
    const { status, json } = await tell("reset_prefix_cache");
    const failed = json.engines.filter(({ ok }) => !ok);
    expect([status, failed]).toMatchObject([502, [{ name: home, body: { success: false } }]]);
    expect(await indexed()).toBe(before);
    pinned.clear();
    await tell("reset_prefix_cache");
    expect(await indexed()).toBe(0);
    // A prompt that the index knew would add next to nothing to it.
    await ask(tale);
    expect(await proxy.metric("prefix_index_tokens", 'role="prefill"')).toBe(before);
  });
});

describe("a pause", () => {
  test.for([
    ["nixl", "pause", "resume"],
    ["mooncake", "sleep", "wake_up"],
    ["moriio", "pause?mode=keep", "resume"],
    ["sglang", "pause_generation", "continue_generation"],
  ])(
    "under load outlasts the hold and fails nothing: %s %s",
    async ([connector, pause, resume], { fleet }) => {
      const engine = { holdMs: 1000, pace: { prefillMs: 30, tokenMs: 2 } };
      const stack = await fleet({ connector, engine, prefills: 2, decodes: 2 });
      const { proxy, tell, engines } = stack;
      const load = keepBusy(proxy);
      await until(() => stack.legs().length > 20);
      expect((await tell(pause)).status).toBe(200);
      const sent = stack.legs().length;
      expect(engines.map(({ core, pinned }) => [core.isPaused, pinned.size])).toEqual(
        engines.map(() => [true, 0]),
      );
      await sleep(1500);
      expect(stack.legs()).toHaveLength(sent);
      expect((await fetch(`${proxy.url}/ready`)).status).toBe(200);
      expect([await proxy.metric("engine_paused"), await proxy.metric("engine_up")]).toEqual([4, 4]);
      expect((await tell(resume)).status).toBe(200);
      await load.finish();
      expect(engines.flatMap(({ pinned }) => pinned.expired)).toEqual([]);
      await stack.expectAtRest();
    },
  );

  test("waits for open answers, and holds new requests but not light ones", async ({ fleet }) => {
    const { tell, ask, proxy, pauses, holds } = await fleet({ decode: slowly });
    const stream = read(await open(proxy.url, story()));
    const paused = tell("pause");
    await until(async () => (await pauses())[1] === "pausing");
    const [held, light] = [ask(chat()), ask({ prompt: "a" }, { path: "/tokenize" })];
    expect((await stream).text).toBe(answerTo(story(), 150));
    expect([(await paused).status, (await light).json]).toEqual([200, { tokens: [97] }]);
    await holds(1);
    await tell("resume");
    expect((await held).text).toBe(answerTo(chat()));
  });

  test("with mode=keep freezes a stream, which no watch disturbs", async ({ fleet }) => {
    const { tell, proxy, decode } = await fleet({ decode: slowly });
    const stream = read(await open(proxy.url, story()));
    await tell("pause?mode=keep");
    expect([decode.running, (await tell("sleep?mode=keep")).status]).toEqual([1, 200]);
    await sleep(5000);
    expect([decode.pings, await proxy.metric("engine_stalled")]).toEqual([[], 0]);
    await tell("wake_up");
    await tell("resume");
    expect((await stream).text).toBe(answerTo(story(), 150));
  });

  test("with mode=abort has the engine end a stream", async ({ fleet }) => {
    const { tell, proxy } = await fleet({ decode: slowly });
    const stream = read(await open(proxy.url, story({ max_tokens: 10_000 })));
    await tell("pause?mode=abort");
    expect((await stream).error.message).toContain("abort");
  });

  test("of one engine sends its traffic to the other", async ({ fleet }) => {
    const { tell, proxy, decodes } = await fleet({ decodes: 2 });
    const load = keepBusy(proxy);
    await tell("pause?engine=decode-0");
    const sent = decodes[0].legs.length;
    await load.finish();
    expect(decodes[0].legs).toHaveLength(sent);
  });

  test("is called off if its caller leaves, or another resumes, while it waits", async ({ fleet }) => {
    const { tell, tellThenLeave, proxy, pauses, engines } = await fleet({ decode: slowly });
    const stream = await open(proxy.url, story({ max_tokens: 10_000 }));
    const leave = tellThenLeave("pause");
    await until(async () => (await pauses())[0] === "pausing");
    leave();
    await until(async () => (await pauses()).every((pause) => pause === null));
    const paused = tell("pause");
    await until(async () => (await pauses())[0] === "pausing");
    await tell("resume");
    expect((await paused).json.engines[0].error).toMatch(/was resumed/);
    expect(engines.map(({ core }) => core.isPaused)).toEqual([false, false]);
    stream.body.on("error", () => {}).destroy();
  });

  test("lasts until all memory is back, whatever else is resumed", async ({ fleet }) => {
    const { tell, ask, pauses, expectAtRest } = await fleet();
    await tell("sleep?level=2");
    const held = ask(chat());
    for (const route of ["wake_up?tags=weights", "resume"]) await tell(route);
    expect(await pauses()).toEqual(["paused", "paused"]);
    await tell("wake_up?tags=kv_cache");
    expect((await held).text).toBe(answerTo(chat()));
    await expectAtRest();
  });

  test("is named when --queue-timeout ends a wait", async ({ fleet }) => {
    const { tell, ask } = await fleet({ flags: ["--queue-timeout", "0.3"] });
    await tell("pause");
    const { status, error } = await ask(chat());
    expect([status, error.message]).toEqual([503, expect.stringContaining("POST /admin/fleet/resume")]);
  });
});

// One proxy with several pools.

import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { ask, chat, open, read, requestTo } from "../support/client.ts";
import { runToEnd, startProxy, until, workCounted } from "../support/command.ts";
import { replyWith } from "../support/injected-faults.ts";
import { configFile, startPools } from "../support/pools.ts";
import { test as base, expectAnswers, questions, startEngine } from "../support/stack.ts";

const test = base.extend({
  /** Serves the pools of `serving`, or all. */
  serve: ({ own }, use) =>
    use(async (shapes, { serving = (entries) => ({ pools: entries }), ...options } = {}) => {
      const pools = await startPools(shapes, (engine) => own(startEngine(engine)));
      const entries = pools.map(({ entry }) => entry);
      const file = await own(configFile(serving(entries)));
      const proxy = await own(startProxy(["--config", file.path, "--admin-port", "0"], options));
      const adminUrl = proxy.log().find(({ msg }) => msg === "admin listening").url;
      const admin = (path, body, more) => ask(adminUrl, body, { path, ...more });
      await until(async () => (await admin("/admin/pools")).json.pools.every(({ ready }) => ready));
      async function reload(content) {
        const outcomes = () => proxy.log().filter(({ msg }) => /^configuration (not )?reloaded/.test(msg));
        const { length } = outcomes();
        file.write(content);
        proxy.child.kill("SIGHUP");
        return (await until(() => outcomes()[length])).msg;
      }
      return {
        proxy,
        file,
        entries,
        admin,
        reload,
        engines: pools.map(({ engines }) => engines),
        ask: (body, more) => ask(proxy.url, body, more),
      };
    }),
});

const serving = (model, shape) => ({ name: model, engine: { models: [model] }, ...shape });
const poolOf = ({ headers }) => headers["x-pd-pool"];
const threeModels = [
  serving("a", { connector: "nixl" }),
  serving("b", { connector: "sglang" }),
  serving("c", { plain: 129 }),
];

/** Keeps four callers busy until the function that this gives is called, which gives their replies. */
function keepBusy({ ask }) {
  let isOn = true;
  const replies = [];
  const caller = async (stream) => {
    while (isOn) {
      const request = chat(`Question ${replies.length}`, { stream });
      const reply = await ask(request);
      replies.push({
        pool: poolOf(reply) ?? "default",
        error: reply.text === answerTo(request) ? undefined : reply.raw,
      });
    }
  };
  const callers = [true, true, true, false].map(caller);
  return {
    reaches: (pool) => until(() => replies.at(-1)?.pool === pool, `a reply from ${pool}`),
    async stop() {
      isOn = false;
      await Promise.all(callers);
      return replies.flatMap(({ error }) => error ?? []);
    },
  };
}

describe.concurrent("pools of different models", () => {
  test("get the requests for their own, on every route", async ({ serve }) => {
    const { ask, proxy } = await serve(threeModels);
    for (const model of ["a", "b", "c"]) {
      for (const stream of [true, false]) {
        const request = chat("Hi", { model, stream });
        expect(await ask(request)).toMatchObject({
          text: answerTo(request),
          headers: { "x-pd-pool": model },
        });
      }
      expect(poolOf(await ask(chat("Hi", { model }), { path: "/tokenize" }))).toBe(model);
      expect(await proxy.metric("requests_total", `pool="${model}"`)).toBe(3);
    }
    expect((await ask(undefined, { path: "/v1/models" })).json.data.map(({ id }) => id)).toEqual([
      "a",
      "b",
      "c",
    ]);
    expect(await ask(chat("Hi", { model: "d" }))).toMatchObject({
      status: 404,
      error: { message: expect.stringContaining("a, b, c") },
    });
    expect(poolOf(await ask(chat("Hi", { model: undefined })))).toBe("a");
    await until(async () => (await workCounted(proxy.url)) === 0);
  });

  test("judge a caller's parameters, and what cannot be split, by the model's connector", async ({
    serve,
  }) => {
    const { ask, engines } = await serve(threeModels);
    const errorFor = async (model, fields) => (await ask(chat("Hi", { model, ...fields }))).error?.message;
    const kv_transfer_params = { remote_host: "127.0.0.1", remote_port: "five" };
    expect(await errorFor("a", { kv_transfer_params })).toContain("remote_port");
    expect(await errorFor("b", { kv_transfer_params })).toContain("sglang engines take none");
    expect(await errorFor("c", { kv_transfer_params })).toContain("plain engines take none");
    expect(engines.flat().flatMap(({ legs }) => legs)).toEqual([]);
    expect(await errorFor("b", { n: 129 })).toContain("several choices");
    expect((await ask(chat("Hi", { model: "a", n: 129 }))).headers["x-pd-fallback"]).toBe("several_choices");
    expect((await ask(chat("Hi", { model: "c", n: 129 }))).headers).not.toHaveProperty("x-pd-fallback");
  });

  test("refuse parameters that name an engine of another model's pool", async ({ serve }) => {
    const { ask, admin } = await serve(threeModels);
    const kv_transfer_params = (await admin("/admin/engines?pool=a")).json.engines[0].advertised;
    expect((await ask(chat("Hi", { model: "a", kv_transfer_params }))).status).toBe(200);
    expect((await ask(chat("Hi", { model: "c", kv_transfer_params }))).error.message).toContain(
      "plain engines take none",
    );
  });

  test("fail alone, and the proxy is ready while any can serve", async ({ serve }) => {
    const { ask, engines, proxy, admin } = await serve(threeModels, {
      env: { PD_PROXY_QUEUE_TIMEOUT: "0.2" },
    });
    const ready = () => ask(undefined, { path: "/ready" });
    engines[0][1].kill();
    await until(async () => (await proxy.metric("pool_ready", 'pool="a"')) === 0);
    expect(await ask(chat("Hi", { model: "a" }))).toMatchObject({
      status: 503,
      error: { message: expect.stringMatching(/pool a: No decode engine/) },
    });
    expect([(await ready()).status, (await ask(chat("Hi", { model: "b" }))).status]).toEqual([200, 200]);
    expect((await admin("/admin/status")).json.pools).toMatchObject([
      { name: "a", missing: ["decode"] },
      { reason: null },
      { reason: null },
    ]);
    for (const engine of engines.flat()) engine.kill();
    await until(async () => (await proxy.metric("pool_ready")) === 0);
    expect((await ready()).error.message).toMatch(/pool a: .*pool b: .*pool c: No plain engine/);
  });

  test("keep their stored responses apart, though their engines share names", async ({ serve }) => {
    const storing = (model) => ({
      name: model,
      plain: 2,
      engine: { models: [model], storesResponses: true },
    });
    const { ask } = await serve([storing("a"), storing("b")]);
    for (const model of ["a", "b"]) {
      const path = "/v1/responses";
      const first = await ask(requestTo[path]("Hi", { model }), { path });
      const again = [
        await ask(undefined, { path: `${path}/${first.json.id}` }),
        await ask(requestTo[path]("More", { model, previous_response_id: first.json.id }), { path }),
      ];
      const same = {
        status: 200,
        headers: { "x-pd-pool": model, "x-pd-decode": first.headers["x-pd-decode"] },
      };
      expect(again).toMatchObject([same, same]);
    }
  });
});

describe.concurrent("pools of one model", () => {
  test("share its traffic, and the quicker gets most", async ({ serve }) => {
    const { ask, engines } = await serve([{ connector: "nixl" }, { plain: 1 }], {});
    const sendSome = async (count) => {
      const used = [];
      while (used.length < count)
        used.push(poolOf(await ask(chat(`Question ${used.length}`, { stream: true }))));
      return used.filter((pool) => pool === "nixl").length;
    };
    await expectAnswers({ ask }, questions(20));
    expect(engines.map(([{ legs }]) => legs.length > 0)).toEqual([true, true]);
    engines[0][1].pace.queueMs = 600;
    expect(await sendSome(20)).toBeLessThan(4);
  });

  test.for([
    ["dies", (engine) => engine.kill()],
    ["answers with errors", (engine) => (engine.misbehave = () => replyWith(500, {}))],
    ["is too busy", (engine) => (engine.misbehave = () => replyWith(429, {}))],
  ])("cover for one whose decode engine %s", async ([, harm], { serve }) => {
    const stack = await serve([{ connector: "nixl" }, { plain: 1 }]);
    harm(stack.engines[0][1]);
    await expectAnswers(stack, questions(12));
  });

  test("leave a request that one cannot split to another", async ({ serve }) => {
    const { ask } = await serve([{ connector: "moriio" }, { plain: 1 }]);
    const replies = await Promise.all([1, 2, 3, 4].map(() => ask(chat("Hi", { n: 129 }))));
    expect(replies.map(poolOf)).toEqual(Array(4).fill("plain"));
  });

  test("take its traffic from each other by reloads, and fail no request", async ({ serve }) => {
    const engine = { pace: { prefillMs: 20, tokenMs: 2 } };
    const asTopLevel = ({ name: _name, ...keys }) => keys;
    const stack = await serve(
      [
        { connector: "nixl", engine },
        { plain: 2, engine },
        { connector: "ascend-layerwise", engine },
      ],
      { serving: ([first]) => asTopLevel(first) },
    );
    const [nixl, plain, layerwise] = stack.entries;
    const traffic = keepBusy(stack);
    for (const [content, pool] of [
      [{ ...asTopLevel(nixl), pools: [plain] }, "plain"],
      [{ pools: [layerwise] }, "ascend-layerwise"],
      [{ pools: [nixl] }, "nixl"],
    ]) {
      expect(await stack.reload(content)).toBe("configuration reloaded");
      await traffic.reaches(pool);
    }
    expect(await traffic.stop()).toEqual([]);
    await until(
      async () => (await stack.admin("/admin/pools")).json.pools.length === 1,
      "the old pools to leave",
    );
    expect(await stack.proxy.metric("engine_up")).toBe(2);
    await until(() => stack.engines.flat().every(({ pinned }) => pinned.size === 0));
  });

  test("serve a request that was already waiting when its pool was replaced", async ({ serve }) => {
    const stack = await serve([{ connector: "nixl" }, { plain: 1 }], {
      serving: ([first]) => ({ pools: [first] }),
    });
    stack.engines[0][0].kill();
    const reply = stack.ask(chat());
    await until(() => stack.proxy.metric("requests_queued"));
    await stack.reload({ pools: [stack.entries[1]] });
    expect(await reply).toMatchObject({ text: answerTo(chat()), headers: { "x-pd-pool": "plain" } });
  });

  test("stay as they are after a reload with a mistake anywhere", async ({ serve }) => {
    const stack = await serve([{ connector: "nixl" }, { plain: 1 }], {
      serving: ([first]) => ({ pools: [first] }),
    });
    const [nixl, plain] = stack.entries;
    expect(await stack.reload({ pools: [plain, { ...nixl, connector: "nixl-push" }] })).toMatch(
      /connector of the pool nixl has changed.*new name/,
    );
    expect(await stack.reload({ pools: [{ ...plain, engines: ["8000"] }] })).toContain("pools[0].engines[0]");
    expect((await stack.admin("/admin/pools")).json.pools).toMatchObject([{ name: "nixl", ready: true }]);
  });
});

describe.concurrent("a plain pool", () => {
  test("sends each API one leg, without parameters", async ({ serve }) => {
    const { ask, engines } = await serve([{ plain: 1 }]);
    const paths = Object.keys(requestTo).filter((path) => path !== "/generate");
    for (const path of paths) {
      const request = requestTo[path]("Hi", { stream: true });
      expect(await ask(request, { path })).toMatchObject({
        isComplete: true,
        headers: { "x-pd-decode": "plain-0" },
      });
    }
    expect(engines[0][0].legs.map(({ params }) => params)).toEqual(paths.map(() => undefined));
  });

  test("keeps each conversation on one engine", async ({ serve }) => {
    const { ask } = await serve([{ plain: 3 }]);
    const used = await Promise.all(
      Array.from({ length: 8 }, async (_, topic) => {
        const engines = new Set();
        for (let turn = 0; turn < 4; turn++)
          engines.add((await ask(chat(`${topic} `.repeat(20_000 + 100 * turn)))).headers["x-pd-decode"]);
        return [...engines];
      }),
    );
    expect(used.flat()).toHaveLength(8);
    expect(new Set(used.flat()).size).toBeGreaterThan(1);
  });

  test("fails over, and lets a deleted engine finish its stream", async ({ serve }) => {
    const stack = await serve([{ plain: 3, engine: { pace: { tokenMs: 30 } } }]);
    stack.engines[0][2].kill();
    await expectAnswers(stack, questions(6));
    const request = chat("Hi", { stream: true });
    const response = await open(stack.proxy.url, request);
    const name = response.headers["x-pd-decode"];
    expect((await stack.admin(`/admin/engines/${name}`, undefined, { method: "DELETE" })).json).toMatchObject(
      { role: "plain", draining: true },
    );
    expect((await stack.ask(chat())).headers["x-pd-decode"]).not.toBe(name);
    expect((await read(response)).text).toBe(answerTo(request));
  });
});

describe.concurrent("the operator's tools", () => {
  test("the admin API asks for a pool only where it must", async ({ serve, own }) => {
    const { admin } = await serve([{ connector: "nixl" }, { connector: "ascend" }, { plain: 1 }]);
    const { url } = await own(startEngine({ connector: "nixl", role: "decode" }));
    const post = (body) => admin("/admin/engines", { url, ...body });
    const remove = (path) => admin(`/admin/engines/${path}`, undefined, { method: "DELETE" });
    expect((await post({ role: "decode" })).error.message).toBe(
      "pool is missing. Send one of: nixl, ascend.",
    );
    expect((await post({ role: "decode", pool: "nxl" })).error.message).toContain("nixl, ascend, plain");
    expect((await post({ role: "decode", pool: "plain" })).error.message).toContain('Send "plain"');
    expect(await post({ role: "decode", pool: "nixl" })).toMatchObject({
      status: 201,
      json: { pool: "nixl", usable: true },
    });
    expect(await post({})).toMatchObject({ status: 201, json: { pool: "plain", role: "plain" } });
    expect((await remove("decode-0")).error.message).toContain("?pool=");
    expect((await remove("decode-0?pool=ascend")).json).toMatchObject({ pool: "ascend", leaving: true });
    expect(
      (await admin("/admin/engines?pool=nixl")).json.engines.filter(({ usable }) => usable),
    ).toHaveLength(3);
  });

  test("each pool's links are checked with its own connector, and none between pools", async ({ serve }) => {
    const { admin, proxy } = await serve([{ connector: "nixl" }, { connector: "mooncake" }, { plain: 1 }], {
      checksLinks: true,
    });
    await until(async () => (await proxy.metric("link_state", 'state="proven"')) === 2);
    expect((await admin("/admin/links")).json.links.map(({ pool }) => pool)).toEqual(["nixl", "mooncake"]);
    expect((await admin("/admin/status")).json.links.flat().map((link) => link?.pool)).toEqual([
      "nixl",
      undefined,
      undefined,
      "mooncake",
    ]);
  });

  test("doctor examines every pool, and says which has the fault", async ({ serve }) => {
    const { file, engines } = await serve([{ connector: "nixl" }, { connector: "ascend" }, { plain: 129 }]);
    const doctor = (...flags) => runToEnd(["doctor", "--config", file.path, ...flags]);
    expect(await doctor()).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/Pool nixl .*proven.*Pool ascend .*proven.*Pool plain /s),
    });
    engines[1][1].misbehave = ({ params }) => params && { kvLoad: "garbage" };
    engines[2][1].kill();
    const { code, stdout } = await doctor("--json");
    const errors = JSON.parse(stdout).findings.filter(({ severity }) => severity === "error");
    expect([code, errors.map(({ pool, engine }) => `${pool}: ${engine}`)]).toEqual([
      1,
      ["ascend: prefill-0 → decode-0", "plain: plain-1"],
    ]);
  });
});

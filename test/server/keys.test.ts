// Named keys, through the real command.

import { describe, expect } from "vitest";
import { ask, chat, chatPath, open, requestTo } from "../support/client.ts";
import { freePort, startProxy, until } from "../support/command.ts";
import { replyWith } from "../support/injected-faults.ts";
import { configFile } from "../support/pools.ts";
import { test as base } from "../support/stack.ts";

const entry = (name, fields = {}) => ({ name, key: `secret-of-${name}`, ...fields });
const as = (name, headers = {}) => ({ headers: { authorization: `Bearer secret-of-${name}`, ...headers } });
const endless = chat("Hi", { stream: true, ignore_eos: true, max_tokens: 3000 });
const slow = { decode: { pace: { tokenMs: 20 } } };

const test = base.extend({
  keyed: ({ own, start }, use) =>
    use(async (keys, { flags = [], ...options } = {}) => {
      const file = await own(configFile({ keys }));
      const stack = await start({ ...options, flags: ["--config", file.path, ...flags] });
      const addReplica = async (more) => {
        const engines = stack.engines.flatMap(({ options, words }) => [`--${options.role}`, ...words]);
        const replica = await own(
          startProxy(["--config", file.path, "--connector", "nixl", ...engines, ...more]),
        );
        await until(async () => (await ask(replica.url, chat(), as(keys.at(-1).name))).isComplete);
        return replica;
      };
      return { ...stack, file, addReplica };
    }),
});

test("each API's tokens are logged and counted under the key's name", async ({ keyed }) => {
  const { proxy, ask, legs } = await keyed([entry("team")], { flags: ["--api-key", "unnamed"] });
  const totals = { in: 0, out: 0 };
  for (const path of [chatPath, "/v1/completions", "/v1/responses", "/v1/messages"]) {
    const send = (stream) => ask(requestTo[path]("Count me", { limit: 5, stream }), { path, ...as("team") });
    const replies = [await send(false), await send(true)];
    const lines = await Promise.all(replies.map(proxy.logOf));
    const { usage } = replies[0].json;
    const tokens_in = usage.prompt_tokens ?? usage.input_tokens;
    expect(lines, path).toMatchObject(Array(2).fill({ key_name: "team", tokens_in, tokens_out: 5 }));
    totals.in += 2 * tokens_in;
    totals.out += 10;
  }
  const unnamed = await ask(chat(), { headers: { "x-api-key": "unnamed" } });
  expect([unnamed.status, (await proxy.logOf(unnamed)).key_name]).toEqual([200, undefined]);
  expect([(await ask(chat())).status, (await ask(chat(), as("nobody"))).status]).toEqual([401, 401]);
  const metrics = await (await fetch(`${proxy.url}/metrics`, as("team"))).text();
  expect(metrics.match(/^pd_proxy_key_.*/gm)).toEqual([
    'pd_proxy_key_requests_total{key="team",outcome="ok"} 8',
    `pd_proxy_key_tokens_total{key="team",direction="in"} ${totals.in}`,
    `pd_proxy_key_tokens_total{key="team",direction="out"} ${totals.out}`,
  ]);
  expect(JSON.stringify([proxy.lines, metrics, legs().map(({ headers }) => headers)])).not.toContain(
    "secret-of",
  );
});

test("several choices, embeddings and streams without token ids are counted too", async ({ keyed }) => {
  const { proxy, ask, engines } = await keyed([entry("team")], { flags: ["--max-resume-bytes", "0"] });
  const logOf = async (body, path = chatPath) => proxy.logOf(await ask(body, { path, ...as("team") }));
  expect((await logOf(chat("Hi", { max_tokens: 4, n: 3, stream: true }))).tokens_out).toBe(12);
  for (const engine of engines)
    engine.onRequest = ({ path }) =>
      path === "/v1/embeddings" ? replyWith(200, { data: [], usage: { prompt_tokens: 7 } }) : undefined;
  expect((await logOf({ model: "demo", input: "Embed me" }, "/v1/embeddings")).tokens_in).toBe(7);
  expect(await logOf(chat("Hi", { model: "other" }))).toMatchObject({ status: 404, tokens_in: 0 });
});

test("no engine is told a priority more urgent than the key's", async ({ keyed }) => {
  const stack = await keyed([
    entry("usual"),
    entry("urgent", { priority: -2 }),
    entry("last", { priority: 5 }),
  ]);
  for (const [name, claim, told] of [
    ["usual", -9, 0],
    ["usual", "-1_0", 0],
    ["usual", 3, 3],
    ["urgent", -9, -2],
    ["urgent", -1, -1],
    ["last", 1, 5],
    ["last", undefined, undefined],
  ]) {
    stack.forget();
    const header = claim === undefined ? {} : { "x-vllm-priority": String(claim) };
    await stack.ask(chat("Hi", { priority: claim, n: 2 }), as(name, header));
    expect(
      stack.legs().map(({ body, headers }) => [body.priority, headers["x-vllm-priority"]]),
      `${name} claims ${claim}`,
    ).toEqual(Array(4).fill([told, told?.toString()]));
  }
});

test.for(["1", "2"])(
  "with %s workers, a key's requests pass another's backlog",
  async (workers, { keyed }) => {
    const flags = ["--max-in-flight", "1", "--workers", workers];
    const { proxy, ask, prefill } = await keyed([entry("batch"), entry("chat")], { ...slow, flags });
    const queued = (count) =>
      until(async () =>
        (await (await fetch(`${proxy.url}/metrics`, as("chat"))).text()).includes(`_queued ${count}\n`),
      );
    const first = await open(proxy.url, endless, as("batch"));
    const sent = Array.from({ length: 6 }, () =>
      ask(chat("batch", { max_tokens: 1, priority: -9 }), as("batch")),
    );
    await queued(6);
    sent.push(ask(chat("chat", { max_tokens: 1 }), as("chat")));
    await queued(7);
    first.body.destroy();
    await Promise.all(sent);
    expect(prefill.legs.slice(1, 3).map(({ body }) => body.messages[0].content)).toContain("chat");
  },
);

describe("limits", () => {
  const keys = [entry("few", { max_in_flight: 3 }), entry("small", { tokens_per_minute: 60 }), entry("free")];
  const statusesOf = (replies) => replies.map((reply) => reply.statusCode ?? reply.status).sort();

  test("hold across workers and replicas, and outlast the scheduler", async ({ keyed }) => {
    const port = String(await freePort());
    const { proxy, addReplica } = await keyed(keys, { ...slow, flags: ["--admin-port", port] });
    const follows = ["--scheduler", `127.0.0.1:${port}`];
    const [plain, withWorkers] = [
      await addReplica(follows),
      await addReplica([...follows, "--workers", "2"]),
    ];
    const toEach = (send) =>
      Promise.all([proxy, plain, withWorkers, withWorkers].flatMap(({ url }) => [send(url), send(url)]));

    const streams = await toEach((url) => open(url, endless, as("few")));
    expect(statusesOf(streams)).toEqual([200, 200, 200, 429, 429, 429, 429, 429]);
    const refused = streams.find(({ statusCode }) => statusCode === 429);
    expect([refused.headers["retry-after"], (await refused.body.json()).error]).toMatchObject([
      "1",
      { code: "rate_limited", message: expect.stringMatching(/key few .*max_in_flight/) },
    ]);
    for (const { body } of streams) body.destroy();
    await until(async () => (await ask(plain.url, chat(), as("few"))).isComplete);

    const long = chat("word ".repeat(400), { max_tokens: 1 });
    const replies = await toEach((url) => ask(url, long, as("small")));
    expect(statusesOf(replies)).toEqual([200, 429, 429, 429, 429, 429, 429, 429]);
    expect(Number(replies.find(({ status }) => status === 429).headers["retry-after"])).toBeGreaterThan(60);
    expect(statusesOf(await toEach((url) => ask(url, long, as("free"))))).toEqual(Array(8).fill(200));

    expect((await ask(plain.url, long, as("small"))).status).toBe(429);
    await proxy.kill();
    expect((await ask(plain.url, long, as("small"))).status).toBe(429);
    expect((await ask(withWorkers.url, long, as("few"))).status).toBe(200);
  });

  test("free the places of a replica that dies", async ({ keyed }) => {
    const port = String(await freePort());
    const { ask, addReplica } = await keyed(keys, { ...slow, flags: ["--admin-port", port] });
    const replica = await addReplica(["--scheduler", `127.0.0.1:${port}`]);
    for (const _ of [1, 2, 3]) (await open(replica.url, endless, as("few"))).body.on("error", () => {});
    const refused = await ask(requestTo["/v1/messages"]("Hi"), { path: "/v1/messages", ...as("few") });
    expect(refused.json).toMatchObject({ type: "error", error: { type: "rate_limit_error" } });
    await replica.kill();
    await until(async () => (await ask(chat("Hi", { max_tokens: 1 }), as("few"))).isComplete);
  });
});

test.for(["1", "2"])(
  "with %s workers, SIGHUP replaces the keys or changes nothing",
  async (workers, { keyed }) => {
    const { proxy, file, ask } = await keyed([entry("old"), entry("kept", { max_in_flight: 5 })], {
      ...slow,
      flags: ["--workers", workers],
    });
    const statusOf = async (name) =>
      (await ask(chat("Hi", { max_tokens: 1 }), { ...as(name), reset: true })).status;
    const statuses = async () =>
      [await statusOf("old"), await statusOf("new"), await statusOf("kept")].join();
    async function reload(content, outcome) {
      const from = proxy.log().length;
      file.write(content);
      proxy.child.kill("SIGHUP");
      await until(() => proxy.log().some(({ msg }, at) => at >= from && msg.includes(outcome)));
    }
    const stream = await open(proxy.url, endless, as("kept"));
    await reload({ keys: [entry("new", { weight: -1 })] }, "nothing has changed");
    await reload({}, "anyone could call the proxy");
    expect(await statuses()).toBe("200,401,200");
    await reload({ keys: [entry("new"), entry("kept", { max_in_flight: 1 })] }, "configuration reloaded");
    // Connections go to the workers in turn, so two rounds ask each about every key.
    await until(async () => (await statuses()) === "401,200,429" && (await statuses()) === "401,200,429");
    stream.body.destroy();
    expect(proxy.lines.join()).not.toContain("secret-of");
  },
);

test("a caller's request id comes back, leads to the legs' ids, and reaches no engine", async ({ start }) => {
  const { proxy, ask, legs } = await start({ connector: "p2p-nccl" });
  const mine = '___decode_addr_127.0.0.9:1_"mine"';
  const headers = { "x-request-id": mine };
  for (const fields of [{ stream: true }, { n: 2 }, { model: "other" }])
    expect((await ask(chat("Hi", fields), { headers })).headers["x-request-id"]).toBe(mine);
  const lines = await until(() => {
    const found = proxy.log().filter(({ client_request_id }) => client_request_id === mine);
    return found.length === 3 && found;
  });
  const logged = lines.flatMap(({ attempts }) => attempts.map(({ engine_request_id }) => engine_request_id));
  expect(new Set(legs().map(({ headers }) => headers["x-request-id"]))).toEqual(new Set(logged));
  expect(JSON.stringify(legs().map(({ headers, body }) => [headers, body]))).not.toContain("mine");
  for (const odd of [undefined, "", "x".repeat(257), "caf\xe9"]) {
    const reply = await ask(chat(), { headers: { "x-request-id": odd } });
    const { request_id } = await proxy.logOf(reply);
    expect(reply.headers).toMatchObject({ "x-request-id": request_id, "x-pd-request-id": request_id });
  }
});

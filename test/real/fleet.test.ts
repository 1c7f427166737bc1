// Pauses real engines under load, through a proxy with two workers.

import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, test } from "vitest";
import { startWatched } from "../discovery/support.ts";
import { ask, open, read } from "../support/client.ts";
import { until } from "../support/command.ts";
import { model, realEngine } from "./engine.ts";

const leaseSeconds = 12;
const path = "/v1/completions";
const words = ["banana", "tiger", "violet", "copper", "winter", "garden"];
const engines = [];
const expected = new Map();
let proxy: Awaited<ReturnType<typeof startWatched>>;

/** Each prompt fills a block, and has an answer of its own. */
function secret(word, fields = {}) {
  const prompt = `${`The password is ${word}. `.repeat(30)}Once more, the password is`;
  return { model, prompt, temperature: 0, max_tokens: 12, ignore_eos: true, ...fields };
}

const fleet = (route) => proxy.admin("POST", `/admin/fleet/${route}`);
const total = async (name) =>
  (await Promise.all(engines.map((engine) => engine.metric(name)))).reduce((sum, value) => sum + value);

async function expectDone(route) {
  const { status, raw } = await fleet(route);
  expect(status, raw).toBe(200);
}

beforeAll(async () => {
  const changes = {
    env: { VLLM_SERVER_DEV_MODE: "1" },
    config: { kv_connector_extra_config: { kv_lease_duration: leaseSeconds } },
    args: ["--enable-tokenizer-info-endpoint"],
  };
  for (const role of ["prefill", "decode"]) engines.push(await realEngine("nixl", role, changes));
  await Promise.all(engines.map((engine) => engine.start()));
  for (const word of words) expected.set(word, (await ask(engines[0].url, secret(word), { path })).text);
  const flags = ["--connector", "nixl", "--workers", "2", ...engines.flatMap(({ flags }) => flags)];
  proxy = await startWatched(flags, { checksLinks: true });
  await until(() => proxy.log().some(({ state }) => state === "proven"), "a proven link", 120_000);
});
afterAll(() => Promise.all([proxy, ...engines].map((each) => each?.kill())));

/** One caller for each word. Every other one streams. */
function startLoad() {
  const load = { right: 0, wrong: [], isRunning: true };
  const callers = words.map(async (word, at) => {
    while (load.isRunning) {
      const reply = await ask(proxy.url, secret(word, { stream: at % 2 === 0 }), { path });
      if (reply.isComplete && reply.text === expected.get(word)) load.right++;
      else load.wrong.push(reply.raw);
    }
  });
  return Object.assign(load, {
    more(count) {
      const target = load.right + count;
      return until(() => load.right >= target || load.wrong.length > 0, "answers", 120_000);
    },
    stop() {
      load.isRunning = false;
      return Promise.all(callers);
    },
  });
}

test.for([
  ["pause?clear_cache=false", "reset_prefix_cache"],
  ["pause", "reset_prefix_cache"],
  ["pause?mode=keep", "reset_prefix_cache?reset_running_requests=true"],
])("%s, %s and resume fail no request and change no answer", async ([pause, reset], { annotate }) => {
  expect(new Set(expected.values()).size).toBe(words.length);
  const load = startLoad();
  await load.more(words.length);
  expect(await proxy.metric("prefix_index_tokens")).toBeGreaterThan(0);
  const startedAt = performance.now();
  await expectDone(pause);
  const pauseMs = Math.round(performance.now() - startedAt);
  await expectDone(reset);
  expect(await proxy.metric("prefix_index_tokens")).toBe(0);
  const tokens = await total("generation_tokens_total");
  await sleep(1000 * (leaseSeconds + 3));
  expect(await total("generation_tokens_total")).toBe(tokens);
  expect((await fetch(`${proxy.url}/ready`)).status).toBe(200);
  const held = await proxy.metric("requests_queued");
  await expectDone("resume");
  await load.more(words.length);
  await load.stop();

  expect(load.wrong).toEqual([]);
  expect(await total("nixl_num_kv_expired_reqs_total")).toBe(0);
  // A request that was tried again is logged as a warning.
  expect(proxy.said(/^request$/).filter(({ level }) => level !== "info")).toEqual([]);
  await annotate(`${load.right} right answers; the pause took ${pauseMs} ms and held ${held} requests`);
});

test("a reset that an engine declines is reported, and mode=abort ends the open stream", async () => {
  const endless = read(await open(proxy.url, secret("banana", { stream: true, max_tokens: 700 }), { path }));
  const { status, json } = await fleet("reset_prefix_cache?role=decode");
  expect([status, json.engines[0].body]).toEqual([502, { success: false }]);
  await expectDone("pause?mode=abort");
  expect((await endless).error.message).toContain("abort");
  await expectDone("resume");
  expect((await ask(proxy.url, secret("tiger"), { path })).text).toBe(expected.get("tiger"));
});

test("the read-only routes give the engine's own answers, even while it is paused", async () => {
  await expectDone("pause");
  const messages = [{ role: "user", content: "Hello" }];
  for (const [path, body, key] of [
    ["/tokenizer_info", undefined, "chat_template"],
    ["/v1/chat/completions/render", { model, messages }, "token_ids"],
    ["/v1/messages/render", { model, messages, max_tokens: 1 }, "token_ids"],
  ]) {
    const [own, proxied] = await Promise.all([engines[1], proxy].map(({ url }) => ask(url, body, { path })));
    expect([proxied.status, proxied.json[key]]).toEqual([200, own.json[key]]);
    expect(own.json[key]).toBeDefined();
  }
  await expectDone("resume");
});

// Link checks while the proxy serves.

import { describe, expect } from "vitest";
import { compare } from "../../src/doctor/links/compare.ts";
import { sourceOfKv } from "../../src/doctor/links/counters.ts";
import { EngineMetrics } from "../../src/fleet/engine-metrics.ts";
import { answerTo } from "../../src/simulator/model.ts";
import { chat } from "../support/client.ts";
import { runToEnd, until } from "../support/command.ts";
import { replyWith } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";
import { testedVariants } from "../support/variants.ts";

const checked = { checksLinks: true, flags: ["--first-token-timeout", "4"] };
const count = ({ proxy }, state) => proxy.metric("link_state", `state="${state}"`);
const waitFor = (stack, state, links) =>
  until(async () => (await count(stack, state)) === links, `${links} ${state} links`, 25_000);
const isCheck = ({ body }) => body.logprobs === 5;

/** Has the transfers from one prefill engine fail. */
const cutFrom = (prefill, kvLoad) => (leg) => {
  const sent = JSON.stringify(leg.params ?? {});
  return Object.values(prefill.ports).some((port) => sent.includes(String(port))) ? { kvLoad } : undefined;
};

describe.concurrent("link checks", () => {
  test.for(testedVariants.slice(0, 9))(
    "prove a sound link under $label, unless a check could freeze it",
    async (variant, { start }) => {
      const stack = await start({ ...variant, ...checked });
      const mayFreeze = variant.connector === "p2p-nccl" || variant.mode === "read";
      if (mayFreeze) await stack.ask(chat());
      await waitFor(stack, "proven", 1);
      expect(stack.legs().some(isCheck)).toBe(!mayFreeze);
      await stack.expectAtRest();
      expect(await stack.proxy.metric("requests_total", "check")).toBe(0);
    },
  );

  test.for([
    ["mooncake", "hang"],
    ["nixl", "error"],
    ["nixl", "recompute"],
    ["ascend", "garbage"],
    ["moriio", "hang"],
    ["sglang", "hang"],
  ])(
    "under %s, one link's %s costs no request, and both its engines stay in use",
    async ([connector, kvLoad], { start }) => {
      const stack = await start({
        connector,
        ...checked,
        prefills: 2,
        decodes: 2,
        engine: { cachesPrefixes: true },
        prepare,
      });
      function prepare({ prefills, decodes }) {
        const cut = cutFrom(prefills[0], kvLoad);
        decodes[0].misbehave = (leg) => cut({ params: leg.params ?? leg.body.bootstrap_port });
      }
      await waitFor(stack, "proven", 3);
      await waitFor(stack, "broken", 1);
      const requests = Array.from({ length: 24 }, (_, turn) =>
        chat(`Question ${turn}`, { stream: turn % 2 === 0 }),
      );
      const replies = await Promise.all(requests.map((request) => stack.ask(request)));
      expect(replies.map(({ text }) => text)).toEqual(requests.map((request) => answerTo(request)));
      const used = replies
        .map(({ headers }) => `${headers["x-pd-prefill"]} ${headers["x-pd-decode"]}`)
        .join();
      expect(used).not.toContain("prefill-0 decode-0");
      expect([
        used.includes("prefill-0"),
        used.includes("decode-0"),
        await stack.proxy.metric("retries_total"),
      ]).toEqual([true, true, 0]);
    },
  );

  test("a broken link closes the legs that the engine has scheduled, and not one that it has yet to read", async ({
    start,
  }) => {
    const stack = await start({
      connector: "mooncake",
      checksLinks: true,
      flags: ["--first-token-timeout", "12"],
    });
    await waitFor(stack, "proven", 1);
    const held = {};
    const hold = (user) => ({
      respond(response) {
        held[user] = response;
        if (user === "read") response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
      },
    });
    const cut = cutFrom(stack.prefill, "hang");
    stack.decode.misbehave = (leg) => (leg.body.user ? hold(leg.body.user) : cut(leg));
    const asked = ["unread", "read"].map((user) => stack.ask(chat("Hi", { stream: true, user })));
    for (const { error } of await Promise.all(asked)) expect(error.message).toContain("KV does not move");
    await until(() => held.read.destroyed, "the scheduled leg to close");
    const onlyLegIsDetached = async () =>
      (
        await Promise.all(["load", "detached_legs"].map((gauge) => stack.proxy.metric(`engine_${gauge}`)))
      ).join() === "1,1";
    await until(onlyLegIsDetached);
    expect(held.unread.destroyed).toBe(false);
  });

  test("a link that breaks later fails its waiting requests early, then the rest at once, until it is mended", async ({
    start,
  }) => {
    const stack = await start({ connector: "mooncake", ...checked });
    await waitFor(stack, "proven", 1);
    stack.decode.misbehave = cutFrom(stack.prefill, "hang");
    const waiting = await stack.ask(chat());
    expect(waiting).toMatchObject({
      status: 504,
      error: { message: expect.stringMatching(/prefill-0 to decode-0.*VLLM_HOST_IP/) },
    });
    expect(waiting.raw).not.toContain("127.0");
    expect(await stack.ask(chat())).toMatchObject({
      status: 503,
      error: { message: expect.stringContaining("VLLM_HOST_IP") },
    });
    expect((await stack.ask(undefined, { path: "/ready" })).status).toBe(503);
    stack.decode.misbehave = undefined;
    await stack.proxy.ready();
    expect((await stack.ask(chat())).text).toBe(answerTo(chat()));
    expect(stack.decode.crashes).toEqual([]);
  });

  test("--fallback decode-only serves on, labelled and counted, where the connector allows", async ({
    start,
  }) => {
    const prepare = ({ prefills, decodes }) => (decodes[0].misbehave = cutFrom(prefills[0], "error"));
    const stack = await start({ checksLinks: true, flags: ["--fallback", "decode-only"], prepare });
    await waitFor(stack, "broken", 1);
    expect(await stack.ask(chat())).toMatchObject({
      text: answerTo(chat()),
      headers: { "x-pd-fallback": "link_broken" },
    });
    expect(await stack.proxy.metric("fallbacks_total", "link_broken")).toBe(1);
    await stack.proxy.ready();
    const refused = await runToEnd(
      "--connector moriio --fallback decode-only --prefill 127.0.0.1:1 --decode 127.0.0.1:2".split(" "),
    );
    expect(refused).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("cannot take a request alone"),
    });
  });

  test("cover a fleet in P + D checks, and look again at an engine that restarts", async ({ start }) => {
    const stack = await start({ checksLinks: true, prefills: 5, decodes: 4, engine: { host: "127.0.0.6" } });
    await waitFor(stack, "proven", 9);
    const checks = () => stack.decodes.flatMap(({ legs }) => legs.filter(isCheck));
    expect(new Set(checks().map(({ body }) => body.prompt)).size).toBe(9);
    stack.decode.kill();
    await until(async () => (await stack.proxy.metric("engine_up")) === 8);
    const before = stack.decode.legs.length;
    await stack.decode.start();
    await until(() => stack.decode.legs.length > before);
    expect(checks()).toHaveLength(10);
  });

  test("take a decode engine's other links to be broken once two are, and spare it further checks", async ({
    start,
  }) => {
    const prepare = ({ decodes }) => (decodes[0].misbehave = ({ params }) => params && { kvLoad: "garbage" });
    const stack = await start({
      connector: "ascend",
      checksLinks: true,
      prefills: 6,
      decodes: 3,
      prepare,
      flags: ["--admin-port", "0"],
    });
    const admin = stack.proxy.log().find(({ msg }) => msg === "admin listening").url;
    const linksOfFirst = async () =>
      (await (await fetch(`${admin}/admin/status`)).json()).links.map(([link]) => link);
    await until(async () => (await linksOfFirst()).every((link) => link?.state === "broken"));
    expect((await linksOfFirst()).flatMap(({ evidence }) => evidence)).toContain(
      "the other links of one of its engines are broken",
    );
    const replies = await Promise.all(Array.from({ length: 30 }, () => stack.ask(chat())));
    expect(new Set(replies.map(({ text }) => text))).toEqual(new Set([answerTo(chat())]));
  });

  test("blame no link for an engine that is busy, failing or unlike its partner", async ({ start }) => {
    const differently = replyWith(200, 'data: {"choices":[{"text":" other"}]}\n\ndata: [DONE]\n\n', {
      "content-type": "text/event-stream",
    });
    function prepare({ decodes }) {
      decodes[0].pace.queueMs = 4500;
      decodes[1].misbehave = () => replyWith(500, {});
      decodes[2].misbehave = () => differently;
    }
    const stack = await start({ ...checked, decodes: 3, prepare });
    await waitFor(stack, "unverified", 3);
    expect(await count(stack, "broken")).toBe(0);
  });

  test("judge a link that no check may touch by the requests that hang on it", async ({ start }) => {
    const stack = await start({ connector: "moriio", mode: "read", ...checked });
    stack.decode.misbehave = () => ({ kvLoad: "hang" });
    expect((await stack.ask(chat("Hi", { stream: true }))).status).toBe(504);
    await waitFor(stack, "broken", 1);
    expect(stack.legs().filter(isCheck)).toEqual([]);
  });

  test("name a Mooncake prefill engine that restarted under a fixed id", async ({ start }) => {
    const stack = await start({
      connector: "mooncake",
      ...checked,
      prefill: { fixedEngineId: "p0", host: "127.0.0.7" },
    });
    await waitFor(stack, "proven", 1);
    stack.prefill.kill();
    delete stack.prefill.ports.worker;
    await stack.prefill.start();
    await waitFor(stack, "broken", 1);
    const { message } = (await stack.ask(chat())).error;
    expect([message.includes("Restart the decode engine."), message.includes("VLLM_HOST_IP")]).toEqual([
      true,
      false,
    ]);
  });

  test("learn the block size from traffic, whatever the metric says", async ({ start }) => {
    const engine = { blockSize: 528, labelledBlockSize: 16, version: "0.21.0" };
    const stack = await start({ checksLinks: true, engine, flags: ["--admin-port", "0"] });
    await waitFor(stack, "proven", 1);
    for (const length of [8448, 8449])
      await stack.ask({ prompt: Array(length).fill(5) }, { path: "/v1/completions" });
    expect(await stack.proxy.metric("engine_block_size_tokens", 'source="block_ids",bound="exact"')).toBe(
      528,
    );
    const admin = stack.proxy.log().find(({ msg }) => msg === "admin listening").url;
    const { engines } = await (await fetch(`${admin}/admin/engines`)).json();
    expect(engines.map(({ block_size }) => block_size)).toMatchObject([
      { tokens: 528, source: "block_ids", metric: 16, metric_is_stale: true },
      { tokens: 16, source: "doubtful_metric" },
    ]);
    expect((await (await fetch(`${admin}/admin/links`)).json()).links).toMatchObject([{ state: "proven" }]);
  });
});

test.each([
  ["same", { " a": -0.6, " b": -0.8 }, { " b": -0.65, " a": -0.75 }],
  ["different", { " a": -0.01, " b": -7 }, { " b": -0.6, " a": -0.8 }],
  ["different", { " a": -0.01, " c": -7 }, { " b": -0.6, " d": -0.8 }],
  ["unclear", null, null],
])("answers that part at once are %s, with logprobs %j and %j", (likeness, mine, theirs) => {
  const said = (token, candidates) => ({ text: token, tokens: [token], candidates: [candidates] });
  expect(compare(said(" a", mine), said(" b", theirs))).toBe(likeness);
});

test.each([
  ["transfer", 70, 1, undefined, 0],
  ["recompute", 0, 70, undefined, 70],
  ["transfer", 900, 500, 0, undefined],
  ["recompute", 900, 500, 1, undefined],
  ["transfer", 900, 500, undefined, 69],
  ["recompute", 900, 500, undefined, 0],
  [undefined, 900, 500, undefined, undefined],
])("KV came by %s with %s tokens moved, %s computed, %s failures and %s cached", (source, ...figures) => {
  const [moved, computed, failed, cached] = figures;
  const after = (share) =>
    new EngineMetrics(
      [
        `vllm:prompt_tokens_by_source_total{source="external_kv_transfer"} ${5 + share * moved}`,
        `vllm:prompt_tokens_by_source_total{source="local_compute"} ${5 + share * computed}`,
        `vllm:nixl_num_failed_transfers_total ${share * failed}`,
      ].join("\n"),
    );
  expect(sourceOfKv([after(0), after(1)], 70, cached).source).toBe(source);
});

test("a proven link whose decode engine starts to recompute is found by its counters, and costs no request", async ({
  start,
}) => {
  const stack = await start(checked);
  await waitFor(stack, "proven", 1);
  stack.decode.misbehave = () => ({ kvLoad: "recompute" });
  const request = chat("word".repeat(200));
  await until(async () => {
    const { text, headers } = await stack.ask(request);
    expect(text).toBe(answerTo(request));
    return headers["x-pd-fallback"] === "link_broken";
  }, "the link's verdict");
  expect(await count(stack, "broken")).toBe(1);
  expect((await fetch(`${stack.proxy.url}/ready`)).status).toBe(200);
});

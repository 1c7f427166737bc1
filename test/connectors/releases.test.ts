// Engine releases and settings that a leg could kill, or that go wrong unseen.

import { describe, expect } from "vitest";
import { answerTo, firstTokenId, vocabularySize } from "../../src/simulator/model.ts";
import { startWatched } from "../discovery/support.ts";
import { ask, chat, requestTo } from "../support/client.ts";
import { until } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";

async function startWatchedPair(own, engine, flags = [], wordsOf = ({ words }) => words) {
  const [prefill, decode] = await Promise.all(
    ["prefill", "decode"].map((role) => own(startEngine({ ...engine, role }))),
  );
  const args = [
    "--connector",
    engine.connector,
    "--prefill",
    ...wordsOf(prefill),
    "--decode",
    ...wordsOf(decode),
  ];
  return { prefill, decode, proxy: await own(startWatched([...args, ...flags], { checksLinks: true })) };
}

describe.concurrent("a stop id outside the vocabulary", () => {
  const stops = { stop_token_ids: [vocabularySize + 1] };

  test.for(["0.29.0", "0.30.0", undefined])(
    "is refused by Mooncake's prefill leg on vLLM %s",
    async (version, { start }) => {
      const stack = await start({ connector: "mooncake", dispatch: "concurrent", engine: { version } });
      for (const path of [
        "/v1/chat/completions",
        "/v1/completions",
        "/v1/responses",
        "/inference/v1/generate",
      ]) {
        const body = requestTo[path]("Hi", path.startsWith("/v1") ? stops : { sampling: stops });
        expect((await stack.ask(body, { path })).status).toBe(400);
      }
      expect(stack.decode.legs).toEqual([]);
      await stack.expectAtRest();
    },
  );

  test("is kept from the prefill leg of a release that it would kill", async ({ start }) => {
    const stack = await start({ connector: "mooncake", engine: { version: "0.28.0" } });
    expect((await stack.ask(chat("Hi", stops))).text).toBe(answerTo(chat("Hi")));
    await stack.expectAtRest();
  });
});

test("a prefill that a stop id ends behind tool_calls is known to have kept no KV", async ({ start }) => {
  const stack = await start({ connector: "mooncake" });
  const tools = [{ type: "function", function: { name: "note" } }];
  const reply = await stack.ask(chat("Hi", { tools, stop_token_ids: [firstTokenId] }));
  expect(reply).toMatchObject({ status: 200, headers: { "x-pd-fallback": "prefill_stopped" } });
  await stack.expectAtRest();
});

describe.concurrent("a release", () => {
  test.for([
    ["nixl", "0.11.0"],
    ["nixl", "0.17.1"],
    ["nixl-push", "0.35.0"],
    ["nixl-push", "0.36.0"],
  ])("of %s, %s, gets a split request", async ([connector, version], { start }) => {
    const stack = await start({ connector, engine: { version } });
    const { text, headers } = await stack.ask(chat());
    expect([text, headers["x-pd-fallback"], stack.legs().length]).toEqual([answerTo(chat()), undefined, 2]);
    await stack.expectAtRest();
  });

  test.for([
    ["0.19.1", "upgrade the engine"],
    ["0.37.0", "upgrade pd-proxy"],
  ])("outside those tested, %s, serves with a warning", async ([version, fix], { start }) => {
    const stack = await start({ engine: { version } });
    expect((await stack.ask(chat())).text).toBe(answerTo(chat()));
    await until(() => stack.proxy.log().some(({ level, msg }) => level === "warn" && msg.includes(fix)));
  });

  test("of Mooncake without a bootstrap server is kept out, with the reason", async ({ own }) => {
    const { proxy } = await startWatchedPair(own, { connector: "mooncake", version: "0.15.1" });
    await until(() => proxy.said("engine is out.*Run vLLM 0.16 or later").length === 2);
    expect((await ask(proxy.url, chat())).status).toBe(503);
  });

  test.for([
    ["write", "0.31.0", 400],
    ["write", "0.32.0", 200],
    ["read", "0.32.0", 400],
    ["read", "0.33.0", 200],
  ])(
    "of MoRIIO in %s mode, %s, answers %i to what cannot be split",
    async ([mode, version, status], { start }) => {
      const stack = await start({ connector: "moriio", mode, engine: { version } });
      const request = chat("Hi", { prompt_logprobs: 1 });
      expect(await stack.ask(request)).toMatchObject({
        status,
        text: status === 200 ? answerTo(request) : "",
      });
      await stack.expectAtRest();
    },
  );

  test.for([
    ["moriio", "0.33.0", "unsafe_route"],
    ["moriio", "0.34.0", undefined],
    ["nixl", "0.18.0", "unsafe_route"],
  ])("of %s, %s, gives a message the fallback %s", async ([connector, version, fallback], { start }) => {
    const stack = await start({ connector, engine: { version } });
    const request = requestTo["/v1/messages"]("Hi", { min_tokens: 5 });
    const { text, headers } = await stack.ask(request, { path: "/v1/messages" });
    expect([text, headers["x-pd-fallback"]]).toEqual([answerTo(request), fallback]);
    expect(stack.prefill.legs.map(({ body }) => body.min_tokens)).toEqual(fallback ? [] : [1]);
  });
});

test("a response with Codex's web_search tool and min_tokens is split", async ({ start }) => {
  const stack = await start({ connector: "moriio" });
  const request = requestTo["/v1/responses"]("Hi", { tools: [{ type: "web_search" }], min_tokens: 5 });
  expect((await stack.ask(request, { path: "/v1/responses" })).status).toBe(200);
  expect(stack.legs().map(({ body }) => body.min_tokens)).toEqual([undefined, 5]);
});

test("an SGLang model may have colons in its name, and an adapter after it", async ({ start }) => {
  const stack = await start({ connector: "sglang", engine: { models: ["s3://bucket/qwen3:8b"] } });
  const statusOf = async (model) => (await stack.ask(chat("Hi", { model }))).status;
  const models = [
    "s3://bucket/qwen3:8b",
    "s3://bucket/qwen3:8b:sql",
    "s3://bucket/qwen3",
    ":".repeat(50_000),
  ];
  expect(await Promise.all(models.map(statusOf))).toEqual([200, 200, 404, 404]);
});

test("a Mooncake bootstrap server on another host is found at remote_host", async ({ own, start }) => {
  const elsewhere = await own(startEngine({ connector: "mooncake", role: "prefill", host: "127.0.0.2" }));
  const words = (engine) =>
    engine.options.role === "prefill"
      ? [engine.url, elsewhere.words[1], "remote_host=127.0.0.2"]
      : engine.words;
  const { proxy } = await start({ connector: "mooncake", words });
  const found = await until(() => proxy.log().find(({ msg }) => msg === "engine ids found"));
  expect(found.ranks[0].engineId).toContain(elsewhere.engineId);
});

describe.concurrent("engines", () => {
  test.for(["0.19.0", "0.23.0"])(
    "of MoRIIO on vLLM %s are kept out, and get no leg",
    async (version, { own }) => {
      const { proxy, prefill, decode } = await startWatchedPair(own, { connector: "moriio", version });
      await until(() => proxy.said("engine is out.*Run vLLM 0.24 or later").length === 2);
      expect((await ask(proxy.url, chat())).error.message).toContain("0.24");
      expect(
        [prefill, decode].flatMap(({ legs, pings, crashes }) => [...legs, ...pings, ...crashes]),
      ).toEqual([]);
    },
  );

  test("of MoRIIO before vLLM 0.27 are told their peer's size, once it is known", async ({ start }) => {
    const words = (engine) => engine.words.filter((word) => word !== "tp_size=1");
    const stack = await start({ connector: "moriio", engine: { version: "0.26.0" }, words });
    await stack.ask(chat());
    await stack.ask(chat());
    expect(stack.prefill.legs.map(({ params }) => params.tp_size)).toEqual([undefined, 1]);
  });

  test.for([
    [[], "link_broken"],
    [["--trust-transfers"], undefined],
  ])(
    "of an Ascend release that hides failed transfers, with %j, give x-pd-fallback %s",
    async ([flags, fallback], { start }) => {
      const stack = await start({ connector: "ascend", engine: { version: "0.18.0" }, flags });
      const { text, headers } = await stack.ask(chat());
      expect([text, headers["x-pd-fallback"]]).toEqual([answerTo(chat()), fallback]);
    },
  );

  test("whose Mooncake /query lists fewer ranks than dp_size are reported, and serve", async ({ own }) => {
    const engine = { connector: "mooncake", ranks: 4, listedRanks: 2 };
    const wordsOf = ({ words, options }) => (options.role === "prefill" ? [...words, "dp_size=4"] : words);
    const { proxy } = await startWatchedPair(own, engine, [], wordsOf);
    await proxy.says("lists 2 of 4 ranks");
    await proxy.ready();
    expect((await proxy.engines()).flatMap(({ findings }) => findings)).toMatchObject([
      { code: "ranks_missing" },
    ]);
    expect((await ask(proxy.url, chat())).text).toBe(answerTo(chat()));
  });

  test.for([false, true])(
    "that pin each answer's KV are reported, with devMode %s",
    async (devMode, { own }) => {
      const { proxy } = await startWatchedPair(own, { connector: "nixl", isBidirectional: true, devMode });
      await proxy.says("Remove bidirectional_kv_xfer");
      expect((await proxy.engines()).flatMap(({ findings }) => findings)).toMatchObject([
        { code: "decode_pins_answers" },
      ]);
    },
  );
});

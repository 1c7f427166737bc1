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

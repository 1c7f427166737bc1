// Numbers are those of the requirements on Mooncake. 7 and 8 are in the shared suite, 10 in cancellation.

import { describe, expect } from "vitest";
import { mooncake } from "../../src/connectors/mooncake.ts";
import { answerTo } from "../../src/simulator/model.ts";
import { ask, chat } from "../support/client.ts";
import { freePort, startProxy, until } from "../support/command.ts";
import { once, replyWith, silence } from "../support/injected-faults.ts";
import { startEngine, test } from "../support/stack.ts";

const connector = "mooncake";
const finishing = (finish_reason) => ({ editReply: (reply) => ({ ...reply, choices: [{ finish_reason }] }) });

describe.concurrent("Mooncake", () => {
  test("the script's command line works unchanged", async ({ own }) => {
    const engines = await Promise.all(
      ["prefill", "decode"].map((role) => own(startEngine({ connector, role, apiKey: "k" }))),
    );
    const args = [
      "--host",
      "127.0.0.1",
      "--prefill",
      engines[0].url,
      `${engines[0].ports.bootstrap}`,
      "--decode",
      engines[1].url,
    ];
    const proxy = await own(startProxy(args, { env: { OPENAI_API_KEY: "k" } }));
    await proxy.ready();
    expect((await ask(proxy.url, chat())).text).toBe(answerTo(chat()));
  });

  test("each leg has exactly its keys, and each attempt a fresh transfer id", async ({ start }) => {
    const { prefill, decode, ask } = await start({ connector });
    prefill.misbehave = once(replyWith(500, {}));
    await ask(chat());
    const [failed, { params }] = prefill.legs;
    const transfer_id = expect.stringMatching(/^xfer-/);
    expect(params).toEqual({ do_remote_decode: true, do_remote_prefill: false, transfer_id });
    expect(params.transfer_id).not.toBe(failed.params.transfer_id);
    expect(decode.legs.map((leg) => leg.params)).toEqual([
      {
        do_remote_decode: false,
        do_remote_prefill: true,
        transfer_id: params.transfer_id,
        remote_bootstrap_addr: `http://127.0.0.1:${prefill.ports.bootstrap}`,
        remote_engine_id: prefill.engineId,
      },
    ]);
  });

  test("the rank header and the engine id come from one /query entry, in round robin", async ({ start }) => {
    const stack = await start({
      connector,
      prefills: 2,
      prefill: { ranks: 2 },
      flags: ["--policy", "round_robin"],
    });
    for (let turn = 0; turn < 4; turn++) expect((await stack.ask(chat())).text).toBe(answerTo(chat()));
    expect(stack.prefill.legs.map(({ headers }) => headers["x-data-parallel-rank"])).toEqual(["0", "1"]);
    expect(stack.decode.legs.map(({ params }) => params.remote_engine_id)).toEqual(
      stack.prefills.flatMap(({ engineId }) => [`${engineId}_dp0`, `${engineId}_dp1`]),
    );
  });

  test.for([
    {},
    [],
    null,
    { 0: {} },
    { 0: { engine_id: "" } },
    { 0: { engine_id: [1] } },
    { x: { engine_id: "a" } },
  ])("a /query of %j is not ready", (reply) =>
    expect(mooncake.deployment.lookup.read(reply)).toBeUndefined(),
  );

  test("a missing bootstrap server is named in /ready, and is waited for", async ({ own }) => {
    const [prefill, decode] = await Promise.all(
      ["prefill", "decode"].map((role) => own(startEngine({ connector, role }))),
    );
    const bootstrap = await freePort();
    const proxy = await own(startProxy(["--prefill", prefill.url, `${bootstrap}`, "--decode", decode.url]));
    await until(async () =>
      (await ask(proxy.url, undefined, { path: "/ready" })).raw.includes("VLLM_MOONCAKE_BOOTSTRAP_PORT"),
    );
    prefill.kill();
    prefill.ports.bootstrap = bootstrap;
    await prefill.start();
    await proxy.ready();
    expect((await ask(proxy.url, chat())).text).toBe(answerTo(chat()));
  });

  test("a restart between two health checks sends no request to the old engine id", async ({ start }) => {
    const stack = await start({ connector });
    for (let restart = 0; restart < 5; restart++) {
      stack.prefill.kill();
      await stack.prefill.start();
      await stack.proxy.ready();
      expect((await stack.ask(chat())).text).toBe(answerTo(chat()));
      expect(stack.decode.legs.at(-1).params.remote_engine_id).toBe(stack.prefill.engineId);
    }
    expect(stack.decode.legs).toHaveLength(5);
  });

  test("an IPv6 bootstrap address has brackets", async ({ start }) => {
    const stack = await start({ connector, engine: { host: "::1" }, flags: ["--host", "::1"] });
    expect((await stack.ask(chat())).text).toBe(answerTo(chat()));
    expect(stack.decode.legs[0].params.remote_bootstrap_addr).toBe(
      `http://[::1]:${stack.prefill.ports.bootstrap}`,
    );
  });

  test("a prefill that stopped gets a decode leg without parameters, and a failed one gets none", async ({
    start,
  }) => {
    const { prefill, decode, ask } = await start({ connector });
    prefill.misbehave = () => finishing("stop");
    expect(await ask(chat())).toMatchObject({
      text: answerTo(chat()),
      headers: { "x-pd-fallback": "prefill_stopped" },
    });
    for (const injected of [
      finishing("abort"),
      finishing(null),
      replyWith(500, {}),
      replyWith(200, "<html>"),
    ]) {
      prefill.misbehave = () => injected;
      expect((await ask(chat())).status).toBe(502);
    }
    expect(decode.legs.map(({ params }) => params)).toEqual([undefined]);
  });

  test("a silent decode engine gives a 504 that names VLLM_HOST_IP, with the addresses in the log only", async ({
    start,
  }) => {
    const { decode, prefill, proxy, ask } = await start({
      connector,
      flags: ["--first-token-timeout", "0.5"],
    });
    decode.misbehave = () => silence;
    const reply = await ask(chat("Hi", { stream: true }));
    expect(reply).toMatchObject({ status: 504, error: { code: "engine_timeout" } });
    expect(reply.error.message).toMatch(/decode-0 sent no first token.*VLLM_HOST_IP on the decode host/);
    expect(reply.raw).not.toContain("127.0.0.1");
    expect((await proxy.logOf(reply)).attempts[0]).toMatchObject({
      decode_url: decode.url,
      advertised: { prefill: { remote_engine_id: prefill.engineId }, prefill_workers: ["127.0.0.1"] },
    });
  });

  test.for([undefined, "callers-key"])(
    "an answer that cannot fit gets no parameters, and its KV is released (key %s)",
    async (apiKey, { start }) => {
      const stack = await start({ connector, engine: { contextLength: 100, apiKey } });
      const options = { headers: { authorization: `Bearer ${apiKey}` } };
      expect((await stack.ask(chat("Hi", { max_tokens: 98 }), options)).status).toBe(200);
      expect((await stack.ask(chat("Hi", { max_tokens: 99 }), options)).error.message).toContain(
        "maximum context length",
      );
      await stack.expectAtRest();
      const sent = stack.decode.legs.map(({ body, params }) => `${body.max_tokens} ${Boolean(params)}`);
      expect(sent.sort()).toEqual(["1 true", "98 true", "99 false"]);
    },
  );

  test("fields that the prefill engine never sees are checked first", async ({ start }) => {
    const stack = await start({ connector });
    for (const fields of [
      { max_tokens: 0 },
      { max_tokens: -1 },
      { max_tokens: 2, min_tokens: 3 },
      { stop: [""] },
      { stop_token_ids: [-1] },
      { stream_options: { include_usage: true } },
    ]) {
      expect((await stack.ask(chat("Hi", fields))).error).toMatchObject({
        code: "invalid_request",
        param: Object.keys(fields).at(-1),
      });
    }
    expect(stack.legs()).toEqual([]);
  });

  test("the decode engine's status and content type are passed on", async ({ start }) => {
    const { decode, ask } = await start({ connector });
    expect((await ask(chat("Hi", { stream: true }))).headers["content-type"]).toBe(
      "text/event-stream; charset=utf-8",
    );
    decode.misbehave = () => replyWith(422, "no", { "content-type": "text/plain" });
    expect(await ask(chat())).toMatchObject({
      status: 422,
      raw: "no",
      headers: { "content-type": "text/plain" },
    });
  });

  test("engines that run another connector are named as such", async ({ start }) => {
    const { prefill, ask } = await start({ connector });
    prefill.misbehave = () => ({
      editReply: (reply) => ({ ...reply, kv_transfer_params: { remote_block_ids: [[1]] } }),
    });
    expect((await ask(chat())).error.message).toContain("--connector nixl");
  });
});

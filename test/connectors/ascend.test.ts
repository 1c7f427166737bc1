// Numbers are those of the requirements on Ascend. 1, 2, 5 and 9 are in the shared suite.

import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { ask as askAt, chat, requestTo } from "../support/client.ts";
import { until } from "../support/command.ts";
import { once, replyWith, silence, withParams } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";

describe.concurrent("ascend", () => {
  const connector = "ascend";

  test("sound parameters go on unchanged, broken ones never, and none means none", async ({ start }) => {
    const { prefill, decode, ask, proxy } = await start({ connector });
    const old = {
      remote_block_ids: [3, 4],
      remote_block_size: undefined,
      remote_request_id: undefined,
      extra: 1,
    };
    prefill.misbehave = once(withParams(old));
    decode.misbehave = once(replyWith(200, {}));
    await ask(chat());
    expect(decode.legs[0].params).toMatchObject({ remote_block_ids: [3, 4], extra: 1 });
    expect(decode.legs[0].headers["x-request-id"]).toBe(prefill.legs[0].headers["x-request-id"]);

    for (const broken of [{ remote_block_ids: [] }, { remote_engine_id: undefined }, { remote_port: null }]) {
      prefill.misbehave = () => withParams(broken);
      expect((await ask(chat())).error.code).toBe("bad_prefill_reply");
    }
    expect(decode.legs).toHaveLength(1);
    expect(new Set(prefill.legs.map(({ headers }) => headers["x-request-id"])).size).toBe(
      prefill.legs.length,
    );

    prefill.misbehave = () => withParams(null);
    expect(await ask(chat())).toMatchObject({
      text: answerTo(chat()),
      headers: { "x-pd-fallback": "prefill_stopped" },
    });
    expect(decode.legs[1].params).toBeUndefined();
    await until(() => proxy.log().some(({ msg }) => msg.includes("MooncakeConnectorV1")));
  });

  test("a recomputed answer is run again or reported, and never looks complete", async ({ start }) => {
    const { decode, ask } = await start({ connector });
    decode.misbehave = once({ recomputeAt: 4 });
    expect((await ask(chat())).text).toBe(answerTo(chat()));
    decode.misbehave = () => ({ recomputeAt: 2 });
    for (const path of [
      "/v1/chat/completions",
      "/v1/completions",
      "/v1/messages",
      "/inference/v1/generate",
    ]) {
      for (const stream of [false, true]) {
        const reply = await ask(requestTo[path]("Hi", { stream }), { path });
        expect(reply).toMatchObject({
          isComplete: false,
          error: { message: expect.stringContaining("recomputed") },
        });
        expect(reply.raw).not.toMatch(/"(finish|stop)_reason":"stop/);
      }
    }
    expect((await ask(chat("Hi", { n: 2, stream: true }))).isComplete).toBe(false);
    expect((await ask(chat("Hi", { stop: "recomputed" }))).isComplete).toBe(true);
  });

  test("an engine that answers a failed transfer with wrong text is named at start", async ({ start }) => {
    const { proxy } = await start({ connector, engine: { version: "0.18.0" } });
    await until(() => proxy.log().some(({ msg }) => msg.includes("status 200 and wrong text")));
  });
});

describe.concurrent("ascend-layerwise", () => {
  const connector = "ascend-layerwise";
  const callback = ({ headers }) => ({
    request_id: `chatcmpl-${headers["x-request-id"]}`,
    do_remote_decode: true,
    do_remote_prefill: false,
    remote_block_ids: [],
    remote_engine_id: "d",
    remote_host: "127.0.0.1",
    remote_port: 1,
    remote_cached_tokens: 0,
    future: [1],
  });

  test("only its own URL takes a callback, which needs no key and starts one prefill", async ({ start }) => {
    const { prefill, decode, ask, proxy } = await start({
      connector,
      flags: ["--api-key", "k", "--first-token-timeout", "2"],
    });
    decode.misbehave = () => silence;
    const asking = ask(chat("Hi", { stream: true }), { headers: { authorization: "Bearer k" } });
    const leg = await until(() => decode.legs[0]);
    const url = leg.params.metaserver;
    const post = async (to, body) => (await askAt(to, body, { path: "" })).status;
    expect(await post(`${proxy.url}/v1/metaserver`, callback(leg))).toBe(401);
    expect(await post(`${url}x`, callback(leg))).toBe(404);
    expect(await post(url, { ...callback(leg), request_id: "chatcmpl-other" })).toBe(404);
    expect(await post(url, { ...callback(leg), remote_cached_tokens: undefined })).toBe(400);
    expect(prefill.legs).toEqual([]);

    expect([await post(url, callback(leg)), await post(url, callback(leg))]).toEqual([200, 200]);
    const reply = await asking;
    expect(prefill.legs.map(({ params }) => params)).toEqual([callback(leg)]);
    expect(reply.error.message).toContain("VLLM_HOST_IP");
    expect(await post(url, callback(leg))).toBe(404);
    expect(JSON.stringify([reply.raw, proxy.log()])).not.toContain(url.split("/").at(-1));
  });

  test("no callback, or a failed prefill, closes the decode leg and is reported", async ({ start }) => {
    const stack = await start({ connector, flags: ["--first-token-timeout", "0.4"] });
    stack.prefill.misbehave = () => replyWith(500, {});
    expect((await stack.ask(chat())).error.message).toContain("prefill-0");
    stack.decode.misbehave = () => silence;
    expect(await stack.ask(chat())).toMatchObject({
      status: 504,
      error: { message: expect.stringContaining("--callback-url") },
    });
    await stack.expectAtRest();
  });

  test.for([
    [["--host", "0.0.0.0"], /^http:\/\/127\.0\.0\.1:\d+\/v1\/metaserver\/[\w-]{32}$/],
    [["--callback-url", "[::1]:9/pd"], /^http:\/\/\[::1\]:9\/pd\/v1\/metaserver\//],
  ])("with %j the callback URL is one that the engine can dial", async ([flags, pattern], { start }) => {
    const { decode, ask } = await start({ connector, flags });
    decode.misbehave = () => replyWith(400, {});
    await ask(chat());
    expect(decode.legs[0].params.metaserver).toMatch(pattern);
  });
});

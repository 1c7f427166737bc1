// Numbers are those of the requirements on MoRIIO. 2 is in validation, and 9 and 11 in the shared suite.

import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { chat } from "../support/client.ts";
import { startProxy, until } from "../support/command.ts";
import { replyWith, silence, withParams } from "../support/injected-faults.ts";
import { startEngine, test } from "../support/stack.ts";

const connector = "moriio";
const addressOf = ({ host, ports }) => ({
  remote_host: host,
  remote_handshake_port: ports.handshake,
  remote_notify_port: ports.notify,
});

describe.concurrent.each(["write", "read"])("MoRIIO %s", (mode) => {
  test("each leg describes the other engine, under our own id", async ({ start }) => {
    const { prefill, decode, ask } = await start({ connector, mode, decode: { host: "::1" } });
    const theirs = `___prefill_addr_host:x___decode_addr_host:y_${"a".repeat(32)}`;
    expect(
      (await ask(chat("Hi", { request_id: theirs }), { headers: { "x-request-id": theirs } })).text,
    ).toBe(answerTo(chat("Hi")));
    const [first, second] = [prefill.legs[0], decode.legs[0]];
    expect(first.params).toEqual({
      ...addressOf(decode),
      do_remote_decode: true,
      do_remote_prefill: false,
      transfer_id: expect.stringMatching(/^tx-/),
      remote_engine_id: null,
      remote_block_ids: null,
      tp_size: 1,
      remote_dp_size: 1,
    });
    const sizes = { tp_size: 1, remote_dp_size: 1, remote_dp_rank: 0 };
    expect(second.params).toMatchObject({
      ...addressOf(prefill),
      ...sizes,
      transfer_id: first.params.transfer_id,
      remote_block_ids: [[expect.any(Number)]],
    });
    expect(Object.values(second.params)).not.toContain(null);
    expect(JSON.stringify([first.headers, first.body, second.headers, second.body])).not.toContain("_addr_");
  });

  test("remote_dp_rank is the prefill's rank header, whichever rank decodes", async ({ start }) => {
    const { prefill, decode, ask } = await start({
      connector,
      mode,
      prefill: { ranks: 3 },
      decode: { ranks: 2 },
      flags: ["--policy", "round_robin"],
    });
    for (let turn = 0; turn < 6; turn++) expect((await ask(chat())).text).toBe(answerTo(chat()));
    const ranks = ({ legs }) => legs.map(({ headers }) => Number(headers["x-data-parallel-rank"]));
    expect(ranks(prefill)).toEqual([0, 1, 2, 0, 1, 2]);
    expect(ranks(decode)).toEqual([0, 1, 0, 1, 0, 1]);
    expect(decode.legs.map(({ params }) => params.remote_dp_rank)).toEqual(ranks(prefill));
  });

  test("remote_hosts goes with the ranks per node", async ({ start }) => {
    const words = (engine) => [
      ...engine.words,
      ...(engine.options.role === "decode" ? ["remote_hosts=127.0.0.1,127.0.0.2"] : []),
    ];
    const { prefill, ask } = await start({ connector, mode, decode: { ranks: 4 }, words });
    await ask(chat());
    expect(prefill.legs[0].params).toMatchObject({
      remote_hosts: ["127.0.0.1", "127.0.0.2"],
      remote_dp_size: 4,
      remote_dp_size_local: 2,
    });
  });

  test("the reply's address outranks a default", async ({ start }) => {
    const words = (engine) => (engine.options.role === "prefill" ? [engine.url] : engine.words);
    const { prefill, decode, ask } = await start({ connector, mode, words });
    expect((await ask(chat())).text).toBe(answerTo(chat()));
    expect(decode.legs[0].params).toMatchObject(addressOf(prefill));
  });

  test("a configured address outranks the reply's, and the disagreement is logged", async ({ start }) => {
    const { prefill, proxy, ask } = await start({
      connector,
      mode,
      words: (engine) => [...engine.words, "remote_host=127.0.0.1"],
    });
    prefill.misbehave = () => withParams({ remote_host: "127.0.0.9", remote_notify_port: "1" });
    expect((await ask(chat())).text).toBe(answerTo(chat()));
    await until(
      () => proxy.log().filter(({ msg }) => msg.includes("disagrees with the configured")).length === 2,
    );
  });

  test.for([
    ["balanced from outside", 1, { remote_dp_rank: 3, remote_dp_size: 8, remote_dp_size_local: 1 }],
    ["of a dense model", 2, { remote_dp_rank: 0, remote_dp_size: 1, remote_dp_size_local: 1 }],
  ])("the rank that an engine %s reports is forwarded", async ([_, ranks, reported], { start }) => {
    const { prefill, decode, ask } = await start({
      connector,
      mode,
      prefill: { ranks },
      flags: ["--policy", "round_robin"],
    });
    prefill.misbehave = () => withParams(reported);
    decode.misbehave = () => replyWith(200, { choices: [] });
    for (let turn = 0; turn < 2; turn++) expect((await ask(chat())).status).toBe(200);
    expect(decode.legs.map(({ params }) => params)).toMatchObject([reported, reported]);
  });

  test("a rank on a second node is dialled there, without remote_hosts", async ({ start }) => {
    const words = (engine) => [...engine.words, "remote_host=127.0.0.1"];
    const { prefill, decode, ask } = await start({
      connector,
      mode,
      prefill: { ranks: 2 },
      words,
      flags: ["--policy", "round_robin"],
    });
    prefill.misbehave = ({ headers }) =>
      withParams({
        remote_dp_size_local: 1,
        remote_host: `127.0.0.${8 + Number(headers["x-data-parallel-rank"])}`,
      });
    decode.misbehave = () => replyWith(200, { choices: [] });
    for (let turn = 0; turn < 2; turn++) expect((await ask(chat())).status).toBe(200);
    expect(decode.legs.map(({ params }) => params.remote_host)).toEqual(["127.0.0.1", "127.0.0.9"]);
  });

  test("a failed or malformed prefill fails the request, with no fallback", async ({ start }) => {
    const { prefill, decode, ask } = await start({ connector, mode });
    const changes = [
      null,
      { remote_host: "" },
      { remote_notify_port: "55five" },
      { remote_dp_rank: 1 },
      { transfer_id: "other" },
      { remote_dp_size: null },
    ];
    if (mode === "read")
      changes.push(
        { remote_block_ids: [] },
        { remote_block_ids: [[]] },
        { remote_block_ids: null },
        { remote_engine_id: undefined },
      );
    for (const change of changes) {
      prefill.misbehave = () => withParams(change);
      expect((await ask(chat())).error.code).toBe("bad_prefill_reply");
    }
    prefill.misbehave = () => replyWith(500, {});
    expect((await ask(chat())).error.code).toBe("engine_failed");
    expect(decode.seen).toEqual([]);
  });

  test("the wait for the first token is bounded", async ({ start }) => {
    const { decode, ask } = await start({ connector, mode, flags: ["--first-token-timeout", "0.5"] });
    decode.misbehave = () => silence;
    expect((await ask(chat("Hi", { stream: true }))).error.message).toContain("remote_notify_port");
  });
});

test("engines in read mode answer rightly behind a proxy set to write", async ({ start }) => {
  const { ask } = await start({ connector, mode: "write", engine: { mode: "read" } });
  expect((await ask(chat())).text).toBe(answerTo(chat()));
});

test("an engine gets no request until its /health passes", async ({ own }) => {
  const [prefill, decode] = await Promise.all(
    ["prefill", "decode"].map((role) => own(startEngine({ connector, role }))),
  );
  decode.healthStatus = 503;
  const proxy = await own(
    startProxy(["--connector", "MoRIIO", "--prefill", ...prefill.words, "--decode", ...decode.words]),
  );
  const reply = await fetch(`${proxy.url}/v1/chat/completions`, {
    method: "POST",
    body: JSON.stringify(chat()),
  });
  expect([reply.status, prefill.seen, decode.seen]).toEqual([503, [], []]);
});

// Numbers are those of the requirements on NIXL. 7, 8 and 12 are in the shared suite.

import { describe, expect, vi } from "vitest";
import { parseEngineAddress } from "../../src/address.ts";
import { systemClock } from "../../src/clock.ts";
import { mooncake } from "../../src/connectors/mooncake.ts";
import { nixl } from "../../src/connectors/nixl.ts";
import { warnIfUnreachable } from "../../src/fleet/advertised.ts";
import { Engine } from "../../src/fleet/engine.ts";
import { answerTo } from "../../src/simulator/model.ts";
import { chat } from "../support/client.ts";
import { once, replyWith, reset, silence, withParams } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";

describe.concurrent("NIXL", () => {
  test("the decode leg waits for the whole reply, and carries its object unchanged", async ({ start }) => {
    const { prefill, decode, ask } = await start();
    const params = `{"do_remote_prefill": true,"remote_block_ids":[[1],[]],"remote_engine_id":"e","remote_request_id":"r",
      "remote_host":"h","remote_port":"5600","tp_size":2,"future":18446744073709551615,"at":1.0}`;
    let legsBeforeEnd = -1;
    prefill.misbehave = () => ({
      respond(response) {
        response.write(`{"kv_transfer_params":${params}`);
        setTimeout(() => {
          legsBeforeEnd = decode.legs.length;
          response.end("}");
        }, 100);
      },
    });
    decode.misbehave = () => replyWith(200, {});
    await ask(chat());
    expect(legsBeforeEnd).toBe(0);
    expect(decode.legs[0].raw.toString()).toContain(params);
  });

  test("invalid or null parameters fail the attempt, and nothing reaches the decode engine", async ({
    start,
  }) => {
    const { prefill, decode, ask } = await start({ engine: { version: "0.36.0" } });
    const broken = {
      do_remote_prefill: [false, "true", undefined],
      remote_block_ids: [undefined, null, [], [[]], [1, 2], [["1"]]],
      remote_engine_id: ["", null],
      remote_request_id: [undefined, 5],
      remote_host: ["", "0.0.0.0", "192.0.2.7:5600"],
      remote_port: [0, 70000, "55five", true],
      tp_size: [undefined, 0, 1025, "1"],
    };
    for (const [key, values] of Object.entries(broken)) {
      for (const value of values) {
        prefill.misbehave = () => withParams({ [key]: value });
        const reply = await ask(chat());
        expect(reply).toMatchObject({
          status: 502,
          error: { code: "bad_prefill_reply", param: `kv_transfer_params.${key}` },
        });
        expect(reply.raw).not.toContain("192.0.2.7");
      }
    }
    prefill.misbehave = () => withParams(null);
    expect((await ask(chat())).error.message).toContain("NixlConnector");
    expect(decode.legs).toEqual([]);
  });

  test("null parameters after an early stop lead to a request without any", async ({ start }) => {
    const { prefill, decode, ask } = await start();
    prefill.misbehave = () =>
      replyWith(200, { choices: [{ finish_reason: "stop" }], kv_transfer_params: null });
    expect((await ask(chat())).text).toBe(answerTo(chat()));
    expect(decode.legs[0].body).toEqual(chat());
  });

  test("a retry starts with a new prefill, under a new id without commas", async ({ start }) => {
    const { prefill, decode, ask } = await start();
    decode.misbehave = once(reset);
    expect((await ask(chat(), { headers: { "x-request-id": "a,b" } })).text).toBe(answerTo(chat()));
    expect(new Set(decode.legs.map(({ params }) => params.remote_request_id)).size).toBe(2);
    const ids = prefill.legs.map(({ headers }) => headers["x-request-id"]);
    expect(new Set(ids).size).toBe(2);
    expect(ids.join("")).not.toContain(",");
  });

  test("parameters older than the lease are never sent", async ({ start }) => {
    // The lease is shorter than it takes to send a leg at all.
    const { decode, ask } = await start({
      flags: ["--kv-hold-timeout", "0.001"],
      prefill: { pace: { prefillMs: 1 } },
    });
    const replies = await Promise.all(Array.from({ length: 30 }, () => ask(chat())));
    expect(replies.map(({ text }) => text)).toEqual(Array(30).fill(answerTo(chat())));
    const alone = replies.filter(({ headers }) => headers["x-pd-fallback"] === "kv_expired");
    expect(alone.length).toBeGreaterThan(0);
    expect(decode.legs.filter(({ params }) => !params)).toHaveLength(alone.length);
  });

  test("the wait for the first token is bounded", async ({ start }) => {
    const { decode, ask } = await start({ flags: ["--first-token-timeout", "0.5"] });
    decode.misbehave = () => silence;
    expect((await ask(chat("Hi", { stream: true }))).error.message).toContain("VLLM_NIXL_SIDE_CHANNEL_HOST");
  });

  // These engines are never contacted.
  test.for([
    ["NIXL 10", nixl, { reported: { remote_host: "localhost" } }, "192.0.2.2", 1],
    ["NIXL 10", nixl, { reported: { remote_host: "localhost" } }, "192.0.2.1", 0],
    ["Mooncake 5", mooncake, { workerHosts: ["0.0.0.0"] }, "192.0.2.2", 1],
    ["Mooncake 5", mooncake, { workerHosts: ["192.0.2.1"] }, "192.0.2.2", 0],
  ])(
    "%s: a loopback or wildcard address is warned of once, if the peer is on another host",
    ([, connector, known, peerHost, warnings]) => {
      const logger = { warn: vi.fn() };
      const engine = (role, host) =>
        new Engine(
          { name: role, role, address: parseEngineAddress(host), settings: {} },
          { clock: systemClock, logger: { child: () => logger } },
        );
      const fleet = [engine("prefill", "192.0.2.1"), engine("decode", peerHost)];
      Object.assign(fleet[0].ranks[0], known);
      for (const _ of fleet) warnIfUnreachable(connector, fleet[0], fleet);
      expect(logger.warn).toHaveBeenCalledTimes(warnings);
    },
  );
});

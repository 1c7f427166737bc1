// Numbers are those of the requirements on P2P NCCL. 3, 6 and 7 are in the shared suite, and 8 and 9 with discovery.

import { describe, expect } from "vitest";
import { validateKvTransferParams } from "../../src/index.ts";
import { answerTo } from "../../src/simulator/model.ts";
import { chat } from "../support/client.ts";
import { runToEnd, startProxy, until } from "../support/command.ts";
import { once, replyWith, streamOf } from "../support/injected-faults.ts";
import { startEngine, test } from "../support/stack.ts";

const connector = "p2p-nccl";

describe.concurrent("P2P NCCL", () => {
  test("both legs carry the addresses in an id that no caller sets or sees", async ({ start }) => {
    const { prefill, decode, ask } = await start({ connector });
    const reply = await ask(chat("Hi", { stream: true }), { headers: { "x-request-id": "mine:1___" } });
    const id = prefill.legs[0].headers["x-request-id"];
    const addresses = `___prefill_addr_127.0.0.1:${prefill.ports.zmq}___decode_addr_127.0.0.1:${decode.ports.zmq}`;
    expect(id).toMatch(new RegExp(`^${addresses}_[0-9a-f]{32}$`));
    expect([decode.legs[0].headers["x-request-id"], decode.legs[0].params]).toEqual([id, undefined]);
    expect(new Set(reply.events.map((event) => event.id))).toEqual(
      new Set([`chatcmpl-${reply.headers["x-pd-request-id"]}`]),
    );

    for (const status of [400, 500]) {
      prefill.misbehave = ({ headers }) =>
        replyWith(status, { error: { message: `No ${headers["x-request-id"]}` } });
      expect((await ask(chat())).raw).not.toMatch(/127\.0/);
    }
  });

  test("a failed prefill never reaches the decode engine, and a retry starts over", async ({ start }) => {
    const stack = await start({ connector, decodes: 2 });
    for (const injected of [replyWith(500, {}), replyWith(200, {}), streamOf('data: {"error":"x"}\n\n')]) {
      stack.prefill.misbehave = once(injected);
      expect((await stack.ask(chat())).text).toBe(answerTo(chat()));
    }
    const ids = (engines) =>
      engines.flatMap(({ legs }) => legs.map(({ headers }) => headers["x-request-id"]));
    expect([new Set(ids(stack.prefills)).size, ids(stack.decodes).length]).toEqual([6, 3]);
    await stack.expectAtRest();
  });

  test("a decode engine that restarted during the prefill is not sent the leg that would freeze it", async ({
    start,
  }) => {
    const stack = await start({ connector, prefill: { pace: { prefillMs: 2000 } } });
    const asking = stack.ask(chat());
    await until(() => stack.decode.pinned.size === 1);
    stack.decode.kill();
    await until(async () => (await stack.proxy.metric("engine_up")) === 1);
    stack.prefill.pace.prefillMs = 0;
    await stack.decode.start();
    expect((await asking).text).toBe(answerTo(chat()));
    await stack.expectAtRest();
  });

  test("an IPv6 or missing ZMQ address is refused with its remedy", async () => {
    const { code, stderr } = await runToEnd(
      `--connector P2P-NCCL --prefill [::1]:1 remote_port=2 --decode 127.0.0.1:3`.split(" "),
    );
    expect([code, stderr]).toEqual([
      2,
      expect.stringMatching(/no IPv6.*IPv4 VLLM_HOST_IP.*\n.*remote_port is missing.*kv_port/),
    ]);
    const problemsOf = (requestId) =>
      validateKvTransferParams(null, { connector, leg: "decode", requestId }).problems;
    expect(problemsOf("___prefill_addr_2001:db8::1:2___decode_addr_h:3_ab")[0].fix).toContain("IPv4");
    for (const id of [undefined, "plain", "___prefill_addr_h:2___decode_addr_h:3_a:4"])
      expect(problemsOf(id)).toHaveLength(1);
  });

  test.for([
    ["0.15.1", "engine is out.*every P2P NCCL request hangs"],
    ["0.22.1", "VLLM_DISABLE_REQUEST_ID_RANDOMIZATION=1"],
    ["0.24.0", "no P2pNcclConnector"],
  ])("vLLM %s is diagnosed", async ([version, pattern], { own }) => {
    const { words } = await own(startEngine({ connector, role: "prefill", version }));
    const proxy = await own(
      startProxy(["--connector", connector, "--prefill", ...words, "--decode", ...words]),
    );
    await until(() => proxy.log().some(({ msg }) => new RegExp(pattern).test(msg)));
  });
});

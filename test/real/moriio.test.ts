// MoRIIO needs ROCm GPUs, so here only its parser is real.

import { execFileSync } from "node:child_process";
import { expect } from "vitest";
import { validateKvTransferParams } from "../../src/index.ts";
import { chat } from "../support/client.ts";
import { root } from "../support/command.ts";
import { test } from "../support/stack.ts";
import { environment, python } from "./engine.ts";

function parseWithVllm(legs) {
  const options = { input: JSON.stringify(legs), env: environment, encoding: "utf8" };
  return JSON.parse(
    execFileSync(python, [`${root}test/real/parse_moriio.py`], options)
      .trim()
      .split("\n")
      .at(-1),
  );
}

test.for(["write", "read"])("vLLM finds each peer in our legs in %s mode", async (mode, { start }) => {
  const stack = await start({ connector: "moriio", mode, engine: { ranks: 2 } });
  await stack.ask(chat());
  const legs = stack
    .legs()
    .map(({ headers, params }) => ({ id: `chatcmpl-${headers["x-request-id"]}-0123abcd`, params }));
  const peerIn = ({ ports }) => ({
    transfer_id: legs[0].params.transfer_id,
    remote_host: "127.0.0.1",
    remote_handshake_port: ports.handshake,
    remote_notify_port: ports.notify,
    remote_dp_size: 2,
    tp_size: 1,
  });
  expect(parseWithVllm(legs)).toMatchObject([peerIn(stack.decode), peerIn(stack.prefill)]);
});

test("no leg that the validator passes crashes vLLM's parser", () => {
  const address = { remote_host: "192.0.2.1", remote_handshake_port: 6301, remote_notify_port: "61005" };
  const blocks = { transfer_id: "tx-1", remote_engine_id: "e", remote_block_ids: [[1]] };
  const sound = [{ do_remote_decode: true }, { do_remote_prefill: true }].map((flag) => ({
    ...flag,
    ...blocks,
    ...address,
  }));
  const keys = [
    ...Object.keys(sound[0]),
    "tp_size",
    "remote_tp_size",
    "remote_hosts",
    "remote_dp_size",
    "remote_dp_size_local",
    "remote_dp_rank",
  ];
  const values = [undefined, null, "", "x", "55five", "7", 0, 1, 2, -1, 1.5, true, [], ["h"], [[1]], {}];
  const zmq = "host:192.0.2.1,handshake:6301,notify:61005";
  const ids = [zmq, "host:h,handshake:x,notify:1", "host:h"].map(
    (peer) => `___prefill_addr_${peer}___decode_addr_${peer}_${"a".repeat(32)}`,
  );
  const legs = sound.flatMap((params) =>
    keys.flatMap((key) =>
      values.flatMap((value) =>
        ["plain", ...ids].map((id) => ({
          id,
          params: JSON.parse(JSON.stringify({ ...params, [key]: value })),
        })),
      ),
    ),
  );
  const crashes = parseWithVllm(legs).map(({ crash }) => crash);
  // Only in read mode does a decode leg go through this parser.
  const passes = legs.map(({ id, params }) => {
    const leg = params.do_remote_decode ? "prefill" : "decode";
    return validateKvTransferParams(params, { connector: "moriio", leg, requestId: id, transferMode: "read" })
      .valid;
  });
  expect(crashes.filter(Boolean).length).toBeGreaterThan(500);
  expect(passes.filter(Boolean).length).toBeGreaterThan(50);
  expect(legs.filter((_, at) => passes[at] && crashes[at])).toEqual([]);
});

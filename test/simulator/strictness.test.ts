// The other tests mean something only if the simulator punishes what real engines punish.

import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { ask, askThenLeave, chat } from "../support/client.ts";
import { until } from "../support/command.ts";
import { soundLegs } from "../support/legs.ts";
import { startEngine, test } from "../support/stack.ts";

const withLeg = (kv_transfer_params, fields = {}) => chat("Hi", { kv_transfer_params, ...fields });
const moriio = (changes) => withLeg({ ...soundLegs.moriio.decode, remote_host: "127.0.0.1", ...changes });

describe.concurrent("a simulated engine", () => {
  test.for([
    ["mooncake", "decode", withLeg(soundLegs.mooncake.prefill)],
    ["nixl", "decode", withLeg({ do_remote_prefill: "false" })],
    ["nixl", "prefill", chat("Hi", { vllm_xargs: { kv_transfer_params: "x" } })],
    ["moriio", "prefill", chat()],
    ["moriio", "decode", moriio({ remote_notify_port: "55five" })],
    ["moriio", "decode", moriio({ transfer_id: undefined })],
  ])("crashes: %s %s %j", async ([connector, role, request], { own }) => {
    const engine = await own(startEngine({ connector, role }));
    await expect(ask(engine.url, request)).rejects.toThrow();
    expect(engine.crashes).toHaveLength(1);
  });

  test("hangs on a Mooncake leg with a key missing", async ({ own }) => {
    const engine = await own(startEngine({ connector: "mooncake", role: "decode" }));
    ask(engine.url, withLeg({ do_remote_prefill: true, transfer_id: "t" })).catch(() => {});
    await until(() => engine.running);
    // A later request, which has more to do, passes it.
    expect((await ask(engine.url, chat("Hi", { max_tokens: 200, ignore_eos: true }))).status).toBe(200);
    await until(() => engine.running === 1, "only the first to be left");
  });

  test("talks nonsense when a MoRIIO read has no block ids", async ({ own }) => {
    const { url } = await own(startEngine({ connector: "moriio", mode: "read", role: "decode" }));
    const { status, text } = await ask(url, moriio({ remote_block_ids: [] }));
    expect([status, text === answerTo(chat("Hi"))]).toEqual([200, false]);
  });

  test.for(["closed while queued", "refused"])(
    "crashes when a Mooncake decode leg is %s",
    async (fate, { own }) => {
      const [prefill, decode] = await Promise.all(
        ["prefill", "decode"].map((role) => own(startEngine({ connector: "mooncake", role }))),
      );
      await ask(prefill.url, withLeg(soundLegs.mooncake.prefill, { max_tokens: 1 }));
      const address = {
        remote_engine_id: prefill.engineId,
        remote_bootstrap_addr: `http://127.0.0.1:${prefill.ports.bootstrap}`,
      };
      decode.pace.queueMs = 60_000;
      const leave = askThenLeave(
        decode.url,
        withLeg({ ...soundLegs.mooncake.decode, ...address }, { max_tokens: fate === "refused" ? 1e9 : 5 }),
      );
      await until(() => decode.legs.length);
      leave();
      await until(() => decode.crashes.length);
      expect(decode.crashes[0]).toContain("no longer has");
    },
  );
});

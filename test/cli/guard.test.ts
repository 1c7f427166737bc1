import { describe, expect } from "vitest";
import { validateKvTransferParams } from "../../src/index.ts";
import { answerTo } from "../../src/simulator/model.ts";
import { ask, askThenLeave, chat, requestTo } from "../support/client.ts";
import { startProxy, until } from "../support/command.ts";
import { once, replyWith } from "../support/injected-faults.ts";
import { damagedLegs, soundLegs } from "../support/legs.ts";
import { startEngine, test } from "../support/stack.ts";
import { pathsOf, testedVariants } from "../support/variants.ts";

async function guardedPair(own, { connector, mode = "write" }) {
  const flags = ["--connector", connector, "--transfer-mode", mode];
  const [prefill, decode] = await Promise.all(
    ["prefill", "decode"].map(async (role) => {
      const engine = await own(startEngine({ connector, mode, role }));
      const guard = await own(startProxy(["guard", ...flags, "--leg", role, "--engine", engine.url]));
      await guard.ready();
      return { engine, guard, args: [`--${role}`, guard.url, ...engine.words.slice(1)] };
    }),
  );
  const router = await own(startProxy([...flags, ...prefill.args, ...decode.args]));
  await router.ready();
  return { prefill, decode, router };
}

describe.concurrent("a guard", () => {
  test.for(["p2p-nccl", "sglang"])(
    "passes a router's legs under %s, and refuses a plain request",
    async (connector, { own }) => {
      const { router, decode } = await guardedPair(own, { connector });
      expect((await ask(router.url, chat("Hi", { stream: true }))).text).toBe(answerTo(chat("Hi")));
      expect((await ask(decode.guard.url, chat())).error.param).toBe(
        connector === "sglang" ? "bootstrap_host" : "request_id",
      );
    },
  );

  test("passes the continuation of a long chat, whose parameters hold the prompt's ids", async ({ own }) => {
    const { router, decode } = await guardedPair(own, { connector: "nixl" });
    const request = chat("Long. ".repeat(15_000), { stream: true });
    decode.engine.misbehave = once({ breakAt: { token: 3, how: "reset" } });
    expect(await ask(router.url, request)).toMatchObject({ isComplete: true, text: answerTo(request) });
  });

  test("checks the parameters of each API where its engine reads them", async ({ own }) => {
    const { router, decode } = await guardedPair(own, { connector: "nixl" });
    for (const path of pathsOf("nixl")) {
      const request = requestTo[path]("Hi", { stream: true });
      expect(await ask(router.url, request, { path })).toMatchObject({
        isComplete: true,
        text: answerTo(request),
      });
    }
    const path = "/inference/v1/generate";
    const request = requestTo[path]("Hi", {
      sampling: { extra_args: { kv_transfer_params: { do_remote_prefill: true } } },
    });
    expect((await ask(decode.guard.url, request, { path })).error.code).toBe("invalid_kv_transfer_params");
  });

  test.for(testedVariants.slice(0, 7))(
    "passes a router's legs under $label, and none that crashes an engine",
    async (variant, { own }) => {
      const { router, ...sides } = await guardedPair(own, variant);
      for (const stream of [false, true])
        expect((await ask(router.url, chat("Hi", { stream }))).text).toBe(answerTo(chat("Hi")));

      for (const [leg, { engine, guard }] of Object.entries(sides)) {
        const sound = engine.legs[0].params;
        const swapped = sides[leg === "prefill" ? "decode" : "prefill"].engine.legs[0].params;
        const options = { connector: variant.connector, transferMode: variant.mode, leg };
        const malformed = [
          swapped,
          ...damagedLegs(variant.connector, leg, sound).map(({ params }) => params),
        ].filter((params) => !validateKvTransferParams(params, options).valid);
        expect(malformed[0]).toBe(swapped);
        for (const params of malformed) {
          expect((await ask(guard.url, chat("Hi", { kv_transfer_params: params }))).error.code).toBe(
            "invalid_kv_transfer_params",
          );
        }
        expect((await ask(guard.url, chat("Hi", { kv_transfer_params: sound, n: 2 }))).error.code).toBe(
          "cannot_disaggregate",
        );
        expect((await ask(guard.url, chat("Hi", { vllm_xargs: { kv_transfer_params: "x" } }))).status).toBe(
          400,
        );
        expect([engine.legs.length, engine.crashes]).toEqual([2, []]);
        expect((await ask(guard.url, chat())).status).toBe(variant.refuses ? 400 : 200);
      }
    },
  );

  test("judges a leg by its engine's release, and logs a doubt once", async ({ own }) => {
    const engine = await own(startEngine({ connector: "nixl", role: "decode", version: "0.36.0" }));
    const guard = await own(
      startProxy(["guard", "--connector", "nixl", "--leg", "decode", "--engine", engine.url]),
    );
    await guard.ready();
    engine.misbehave = () => replyWith(200, { choices: [] });
    const statusOf = async (changes) =>
      (await ask(guard.url, chat("Hi", { kv_transfer_params: { ...soundLegs.nixl.decode, ...changes } })))
        .status;
    expect([await statusOf({ remote_notify_port: 1 }), await statusOf({ remote_notify_port: 2 })]).toEqual([
      200, 200,
    ]);
    expect(await statusOf({ remote_block_ids: [1] })).toBe(400);
    await until(() => guard.log().some(({ status }) => status === 400));
    expect(
      guard.log().filter(({ msg }) => msg.includes("doubt about kv_transfer_params.remote_notify_port")),
    ).toHaveLength(1);
  });

  test("forwards a sound leg, its id and its rank unchanged, and the reply too", async ({ own }) => {
    const engine = await own(startEngine({ connector: "moriio", role: "decode" }));
    const guard = await own(
      startProxy(["guard", "--connector", "moriio", "--leg", "decode", "--engine", engine.url]),
    );
    await guard.ready();
    const idWith = (address) => `___prefill_addr_${address}___decode_addr_${address}_${"0".repeat(32)}`;
    const headers = {
      "x-request-id": idWith("host:192.0.2.1,handshake:1,notify:2"),
      "x-data-parallel-rank": "3",
    };
    const legWith = (more) =>
      ` {"messages" : [], "kv_transfer_params": {"do_remote_prefill": true, "transfer_id": "t"}${more}}\n`;
    engine.misbehave = () => replyWith(500, '{"kv_transfer_params": 1}');
    expect(await ask(guard.url, legWith(""), { headers })).toMatchObject({
      status: 500,
      raw: '{"kv_transfer_params": 1}',
    });
    expect(engine.legs).toMatchObject([{ raw: Buffer.from(legWith("")), headers }]);

    await ask(guard.url, legWith(`,"request_id":"${headers["x-request-id"]}"`));
    expect(engine.legs[1].headers["x-request-id"]).toBeUndefined();
    const malformed = idWith("host:192.0.2.1,handshake:x");
    expect((await ask(guard.url, legWith(""), { headers: { "x-request-id": malformed } })).status).toBe(400);
    expect((await ask(guard.url, legWith(`,"request_id":"${malformed}"`), { headers })).status).toBe(400);
    expect(
      (await ask(guard.url, legWith("").replace('"t"', '"t","remote_dp_rank":0.0'), { headers })).error
        .message,
    ).toContain("float");
    expect(engine.legs).toHaveLength(2);
  });

  test("keeps a queued Mooncake decode leg open when its router drops it", async ({ own }) => {
    const { router, prefill, decode } = await guardedPair(own, { connector: "mooncake" });
    decode.engine.pace.queueMs = 1500;
    askThenLeave(router.url, chat("Hi", { stream: true }));
    await until(() => decode.engine.running);
    await router.kill();
    await until(() => prefill.engine.pinned.size + decode.engine.running === 0);
    expect((await fetch(`${decode.guard.url}/health`)).status).toBe(200);
    expect(decode.engine.crashes).toEqual([]);
  });
});

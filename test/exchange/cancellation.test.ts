import { describe, expect } from "vitest";
import { askThenLeave, chat, open } from "../support/client.ts";
import { fastClock, until } from "../support/command.ts";
import { once, silence } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";
import { sequentialVariants } from "../support/variants.ts";

const long = (stream) => chat("Hi", { stream, ignore_eos: true, max_tokens: 100_000 });

describe.concurrent.each(sequentialVariants)("a caller that leaves under $label", (variant) => {
  test("in the queue or during the prefill costs no decode leg", async ({ start }) => {
    const stack = await start({
      ...variant,
      flags: ["--max-in-flight", "1"],
      prefill: { pace: { prefillMs: 60_000 } },
    });
    const leavePrefill = askThenLeave(stack.proxy.url, long(true));
    await until(() => stack.prefill.running);
    const leaveQueue = askThenLeave(stack.proxy.url, long(true));
    await until(() => stack.proxy.metric("requests_queued"));
    leaveQueue();
    await until(async () => (await stack.proxy.metric("requests_queued")) === 0);
    leavePrefill();
    await stack.expectAtRest();
    expect([stack.legs().length, await stack.proxy.metric("requests_total", "client_closed")]).toEqual([
      1, 2,
    ]);
  });

  test("between the legs has its KV released by a one-token leg", async ({ start }) => {
    // A prefill leg outlives its caller by a moment, which the slow clock makes long.
    const stack = await start({ ...variant, env: fastClock(0.05) });
    stack.prefill.core.pause();
    const leave = askThenLeave(stack.proxy.url, long(true));
    await until(() => stack.prefill.legs.length);
    leave();
    await until(() => stack.proxy.metric("requests_total", "client_closed"));
    stack.prefill.core.resume();
    await until(() => stack.decode.legs.length);
    await stack.expectAtRest();
    expect(stack.decode.legs[0].body.max_tokens).toBe(1);
    const { kv_transfer_params, ...body } = stack.decode.legs[0].body;
    expect(stack.prefill.legs[0].body).toMatchObject(body);
    expect(kv_transfer_params.do_remote_prefill).toBe(true);
  });

  test("before the first token or in mid-stream stops the generation and crashes nothing", async ({
    start,
  }) => {
    const stack = await start({ ...variant, decode: { pace: { queueMs: 700, tokenMs: 5 } } });
    const leave = askThenLeave(stack.proxy.url, long(true));
    await until(() => stack.decode.running);
    leave();
    await stack.expectAtRest();
    (await open(stack.proxy.url, long(true))).body.on("error", () => {}).destroy();
    await stack.expectAtRest();
  });
});

describe.concurrent("a Mooncake decode leg", () => {
  test("that is not streamed runs to its end", async ({ start }) => {
    const stack = await start({ connector: "mooncake", decode: { pace: { queueMs: 1000, tokenMs: 20 } } });
    const leave = askThenLeave(stack.proxy.url, chat());
    await until(() => stack.decode.running);
    leave();
    await until(() => stack.proxy.metric("engine_detached_legs"));
    await stack.expectAtRest();
  });

  test("that is left over from a dead prefill engine does not put its decode engine out", async ({
    start,
  }) => {
    const stack = await start({ connector: "mooncake", prefills: 2, flags: ["--max-detached-legs", "1"] });
    stack.decode.misbehave = () => (stack.decode.legs.length === 1 ? silence : undefined);
    const reply = stack.ask(chat());
    await until(() => stack.decode.legs.length);
    stack.prefill.kill();
    expect(await reply).toMatchObject({ status: 200, headers: { "x-pd-prefill": "prefill-1" } });
  });

  test("stays open for the whole hold of a prefill that ended after its caller left", async ({ start }) => {
    const stack = await start({
      connector: "mooncake",
      dispatch: "concurrent",
      prefill: { pace: { prefillMs: 800 } },
      flags: ["--kv-hold-timeout", "2"],
    });
    let leg = { destroyed: false };
    stack.decode.misbehave = () => ({ respond: (response) => (leg = response) });
    const askedAt = performance.now();
    const leave = askThenLeave(stack.proxy.url, chat("Hi", { stream: true, max_tokens: 5 }));
    await until(() => stack.legs().length === 2, "both legs");
    leave();
    await until(() => leg.destroyed, "the decode leg to close");
    expect(performance.now() - askedAt).toBeGreaterThan(2750);
  });

  test("that hangs sends new work to another engine, until the prefill's hold expires", async ({ start }) => {
    const flags = ["--policy", "round_robin", "--kv-hold-timeout", "4", "--max-detached-legs", "1"];
    const stack = await start({ connector: "mooncake", decodes: 2, flags });
    stack.decode.misbehave = once(silence);
    const leave = askThenLeave(stack.proxy.url, long(true));
    await until(() => stack.decode.legs.length);
    leave();
    await until(() => stack.proxy.metric("engine_detached_legs"));
    const decodeOf = async () => (await stack.ask(chat())).headers["x-pd-decode"];
    expect([await decodeOf(), await decodeOf()]).toEqual(["decode-1", "decode-1"]);
    await until(async () => (await decodeOf()) === "decode-0");
  });
});

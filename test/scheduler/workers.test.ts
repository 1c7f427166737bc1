// Several processes behind one port.

import { readFileSync } from "node:fs";
import { encode } from "@msgpack/msgpack";
import { Agent } from "undici";
import { describe, expect } from "vitest";
import { Dealer } from "zeromq";
import { answerTo } from "../../src/simulator/model.ts";
import { messageOf } from "../discovery/messages.ts";
import { startWatched } from "../discovery/support.ts";
import { ask, chat, open, read } from "../support/client.ts";
import { runToEnd, until } from "../support/command.ts";
import { configFile, startPools } from "../support/pools.ts";
import { questions, startEngine, test } from "../support/stack.ts";
import { testedVariants, variants } from "../support/variants.ts";

const two = ["--workers", "2"];
const long = (tokens) => chat("Long", { stream: true, max_tokens: tokens, ignore_eos: true });
const workersOf = ({ child: { pid } }) =>
  readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").match(/\d+/g)?.map(Number) ?? [];

/** Each new connection goes to the next worker. */
const anew = () => ({ dispatcher: new Agent({ pipelining: 0 }) });

async function expectAnswersAnew({ url }, bodies = questions(8)) {
  const replies = await Promise.all(bodies.map((body) => ask(url, body, anew())));
  expect(replies.map(({ text, error }) => error ?? text)).toEqual(bodies.map((body) => answerTo(body)));
  return replies;
}

describe("workers", () => {
  const layerwise = variants.find(({ connector }) => connector === "ascend-layerwise");
  test.for([...new Set([...testedVariants, layerwise])])(
    "serve under $label, with one log and one /metrics",
    async (variant, { start }) => {
      const stack = await start({ ...variant, prefills: 2, decodes: 2, flags: two, checksLinks: true });
      const { proxy } = stack;
      for (const reply of await expectAnswersAnew(proxy, questions(16))) await proxy.logOf(reply);
      expect(await proxy.metric("requests_total", 'route="/v1/chat/completions"')).toBe(16);
      expect(await proxy.metric("engine_up")).toBe(4);
      expect(proxy.log().filter(({ msg }) => msg === "engine is up")).toHaveLength(4);
      await stack.expectAtRest();
    },
  );

  test("take turns as one, and show as one on the status page", async ({ start }) => {
    const stack = await start({
      prefills: 3,
      flags: [...two, "--policy", "round_robin", "--admin-port", "0"],
    });
    const chosen = [];
    for (const body of questions(6))
      chosen.push((await ask(stack.proxy.url, body, anew())).headers["x-pd-prefill"]);
    expect([new Set(chosen).size, chosen.slice(3)]).toEqual([3, chosen.slice(0, 3)]);
    const { url } = stack.proxy.log().find(({ msg }) => msg === "admin listening");
    await ask(stack.proxy.url, "{", anew());
    await until(async () =>
      (await ask(url, undefined, { path: "/admin/status" })).raw.includes("invalid_json"),
    );
  });

  test("share one set of health checks, and all learn of a restart", async ({ start }) => {
    const stack = await start({ connector: "mooncake", flags: ["--workers", "3"] });
    const { prefill, proxy } = stack;
    await expectAnswersAnew(proxy);
    const afterChecks = async (count) => {
      const target = prefill.healthChecks + count;
      await until(() => prefill.healthChecks >= target, "health checks");
      return performance.now();
    };
    const settledAt = await afterChecks(8);
    // One process checks twice a second, and four would take a quarter as long.
    expect((await afterChecks(6)) - settledAt).toBeGreaterThan(2000);

    prefill.kill();
    await until(async () => (await proxy.metric("engine_up")) === 1);
    await prefill.start();
    await expectAnswersAnew(proxy);
    await stack.expectAtRest();
  });

  test("one that dies is replaced, and takes only its own requests", async ({ start }) => {
    const stack = await start({ flags: two, decode: { pace: { tokenMs: 20 } } });
    const { proxy } = stack;
    await expectAnswersAnew(proxy);
    expect(await proxy.metric("requests_total")).toBe(8);
    const streams = [];
    while (streams.length < 2) streams.push(await open(proxy.url, long(100), anew()));
    const [victim] = workersOf(proxy);
    process.kill(victim, "SIGKILL");
    const endings = await Promise.allSettled(streams.map(read));
    expect(endings.map(({ value }) => value?.isComplete === true).sort()).toEqual([false, true]);
    await until(() => workersOf(proxy).length === 2 && !workersOf(proxy).includes(victim), "a new worker");
    await expectAnswersAnew(proxy);
    expect(await proxy.metric("requests_total")).toBe(17);
    await stack.expectAtRest();
  });

  test("share the limits on requests in flight and waiting", async ({ start }) => {
    const flags = [...two, "--max-in-flight", "1", "--max-queued", "2"];
    const stack = await start({ flags, decode: { pace: { tokenMs: 20 } } });
    const { proxy } = stack;
    const first = await open(proxy.url, long(100_000), anew());
    const others = questions(4).map((body) => ask(proxy.url, body, anew()));
    await until(async () => (await proxy.metric("requests_total", 'status="429"')) === 2);
    expect([await proxy.metric("requests_queued"), stack.decode.legs.length]).toEqual([2, 1]);
    first.body.destroy();
    expect((await Promise.all(others)).map(({ status }) => status).sort()).toEqual([200, 200, 429, 429]);
    await stack.expectAtRest();
  });

  test("follow a reload, and finish their streams on SIGTERM", async ({ own }) => {
    const shapes = [{ connector: "nixl" }, { plain: 1, engine: { pace: { tokenMs: 20 } } }];
    const [before, after] = await startPools(shapes, (engine) => own(startEngine(engine)));
    const file = await own(configFile({ workers: 2, pools: [before.entry] }));
    const proxy = await own(startWatched(["--config", file.path]));
    await expectAnswersAnew(proxy);
    file.write({ workers: 2, pools: [after.entry] });
    for (const pid of [proxy.child.pid, ...workersOf(proxy)]) process.kill(pid, "SIGHUP");
    await until(async () =>
      (await expectAnswersAnew(proxy)).every(({ headers }) => headers["x-pd-pool"] === "plain"),
    );

    const streams = await Promise.all([1, 2].map(() => open(proxy.url, long(60), anew())));
    proxy.child.kill("SIGTERM");
    expect((await Promise.all(streams.map(read))).map(({ isComplete }) => isComplete)).toEqual([true, true]);
    expect(await proxy.exited).toBe(0);
    expect([proxy.said("stopping").length, proxy.said("replaced").length, proxy.stderr]).toEqual([1, 0, ""]);
  });

  test("all get the engines that register", async ({ own }) => {
    const proxy = await own(startWatched(["--connector", "moriio", "--registration-port", "0", ...two]));
    for (const role of ["prefill", "decode"]) {
      const engine = await own(startEngine({ connector: "moriio", role }));
      const socket = new Dealer({ linger: 0 });
      socket.connect(`tcp://127.0.0.1:${proxy.registrationPort}`);
      await own({ stop: () => socket.close() });
      await socket.send(encode(messageOf(engine)));
    }
    await until(async () =>
      (await Promise.all([1, 2].map(() => ask(proxy.url, undefined, { path: "/ready", ...anew() })))).every(
        ({ status }) => status === 200,
      ),
    );
    await expectAnswersAnew(proxy);
  });

  test("a port that is taken, and a wrong count, are named", async ({ start }) => {
    const { proxy, prefill, decode } = await start();
    const engines = ["--connector", "nixl", "--prefill", prefill.url, "--decode", decode.url];
    const taken = await runToEnd([...engines, ...two, "--port", new URL(proxy.url).port]);
    expect(taken).toMatchObject({ code: 2, stderr: expect.stringContaining("Choose another --port") });
    expect((await runToEnd([...engines, "--workers", "0"])).stderr).toContain("auto, or an integer from 1");
  });
});

import { writeFileSync } from "node:fs";
import { describe, expect } from "vitest";
import { chat, open, read } from "../support/client.ts";
import { startProxy, until } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";
import { expectAnswer, keepBusy, startWatched, tempFile } from "./support.ts";

const pace = { prefillMs: 10, tokenMs: 3 };

/** A proxy whose file lists `fleet`, which maps each engine to the words after its own. */
async function startFromFile(own, connector, fleet) {
  const file = tempFile("config.json");
  const write = (settings = {}) => {
    const listed = (role) =>
      [...fleet]
        .filter(([engine]) => engine.options.role === role)
        .map(([engine, words]) => `${engine.words.join(" ")} ${words}`);
    writeFileSync(
      file,
      JSON.stringify({ connector, prefill: listed("prefill"), decode: listed("decode"), ...settings }),
    );
  };
  write();
  const proxy = await own(startWatched(["--config", file]));
  await proxy.ready();
  const hangUp = async () => {
    const reloads = () => proxy.said(/^configuration (not )?reloaded/);
    const before = reloads().length;
    proxy.child.kill("SIGHUP");
    return (await until(() => reloads()[before])).msg;
  };
  const reload = (settings) => {
    write(settings);
    return hangUp();
  };
  return Object.assign(proxy, { file, hangUp, reload });
}

async function startPair(own, options = {}) {
  const [prefill, decode] = await Promise.all(
    ["prefill", "decode"].map((role) => own(startEngine({ connector: "nixl", role, ...options }))),
  );
  const fleet = new Map([
    [prefill, "name=p"],
    [decode, "name=d"],
  ]);
  return { prefill, decode, fleet, proxy: await startFromFile(own, options.connector ?? "nixl", fleet) };
}

describe.concurrent("a changing fleet", () => {
  test.for(["mooncake", "moriio", "p2p-nccl", "sglang", "ascend-layerwise"])(
    "replacing every %s engine under load, each the only one of its role, fails no request",
    async (connector, { own }) => {
      const { fleet, proxy } = await startPair(own, { connector, pace });
      const load = await own(keepBusy(proxy));
      for (const [old, words] of [...fleet]) {
        const next = await own(startEngine(old.options));
        fleet.delete(old);
        fleet.set(next, `${words}2`);
        await proxy.reload();
        await proxy.settlesOn(
          "url",
          [...fleet.keys()].map(({ url }) => url),
        );
        expect([old.running, old.pinned.size, old.crashes]).toEqual([0, 0, []]);
        old.kill();
        await until(() => next.legs.length > 8);
      }
      await load.finish();
    },
  );

  test("replacing every engine through the admin API under load fails no request", async ({ own }) => {
    const proxy = await own(startWatched(["--connector", "nixl"]));
    const add = async (role) => {
      const engine = await own(startEngine({ connector: "nixl", role, pace }));
      return { engine, ...(await proxy.post({ role, url: engine.url })).json };
    };
    const first = await Promise.all(["prefill", "prefill", "decode", "decode"].map(add));
    const load = await own(keepBusy(proxy));
    for (const { engine, name, role } of first) {
      const next = await add(role);
      await proxy.admin("DELETE", `/admin/engines/${name}`);
      await until(async () => (await proxy.engines()).every((each) => each.name !== name));
      expect([engine.running, engine.pinned.size]).toEqual([0, 0]);
      engine.kill();
      await until(() => next.engine.legs.length > 0);
    }
    await load.finish();
  });

  test("an engine whose settings change under load is swapped, and keeps one series", async ({ own }) => {
    const { prefill, fleet, proxy } = await startPair(own, { pace });
    const load = await own(keepBusy(proxy));
    fleet.set(prefill, "name=p remote_port=5601");
    await proxy.reload();
    expect(await proxy.metric("engine_up", 'engine="p"')).toBe(1);
    await proxy.settlesOn("name", ["p", "d"]);
    expect((await proxy.engines()).find(({ name }) => name === "p").settings).toEqual({ remote_port: 5601 });
    await load.finish();
  });

  test("a removed engine finishes its stream, and then its metrics go", async ({ own }) => {
    const { decode, fleet, proxy } = await startPair(own);
    decode.misbehave = () => {
      decode.misbehave = undefined;
      return { respond: (response) => response.writeHead(500).end() };
    };
    await expectAnswer(proxy);
    expect(await proxy.metric("leg_failures_total", 'engine="d"')).toBe(1);

    decode.pace.tokenMs = 100;
    const stream = await open(proxy.url, chat("Hi", { stream: true, max_tokens: 16 }));
    await proxy.admin("DELETE", "/admin/engines/d");
    expect((await proxy.engines()).at(-1)).toMatchObject({
      name: "d",
      draining: true,
      leaving: true,
      load: 1,
    });
    expect(await proxy.metric("engine_draining", 'engine="d"')).toBe(1);
    expect(await (await fetch(`${proxy.url}/ready`)).text()).toContain("d: it is draining");

    // Listed again while it is leaving, it is the same engine.
    await proxy.reload();
    expect(await proxy.engines()).toMatchObject([{ name: "p" }, { name: "d", usable: true, load: 1 }]);

    fleet.delete(decode);
    await proxy.reload();
    expect((await read(stream)).isComplete).toBe(true);
    await proxy.settlesOn("name", ["p"]);
    expect(await (await fetch(`${proxy.url}/metrics`)).text()).not.toContain('engine="d"');
  });

  test("SIGHUP applies drain, names what needs a restart, and ignores a bad file", async ({ own }) => {
    const { decode, fleet, proxy } = await startPair(own);
    const spare = await own(startEngine(decode.options));
    fleet.set(decode, "name=d drain=true").set(spare, "name=spare");
    await proxy.reload({ policy: "round_robin", api_key: "hunter2" });
    await proxy.says("Restart the proxy to apply policy, api_key");
    await until(async () => (await proxy.metric("engine_draining")) === 1);
    for (let turn = 0; turn < 3; turn++) await expectAnswer(proxy);
    expect([decode.legs.length, spare.legs.length]).toEqual([0, 3]);

    const before = await proxy.engines();
    fleet.set(decode, "name=d");
    expect(await proxy.reload({ prefill: ["127.0.0.1:1 remote_port=x"] })).toMatch(
      /line 1: prefill\[0\].*remote_port/,
    );
    expect(await proxy.reload({ connector: "moriio" })).toContain("connector has changed");
    writeFileSync(proxy.file, "prefill: [");
    expect(await proxy.hangUp()).toContain("not valid YAML");
    expect(await proxy.engines()).toEqual(before);

    await proxy.reload();
    await proxy.settlesOn("name", ["p", "d", "spare"]);
    expect(proxy.lines.join()).not.toContain("hunter2");
  });

  test("SIGHUP without a file leaves the proxy serving", async ({ own }) => {
    const demo = await own(startProxy(["demo"]));
    demo.child.kill("SIGHUP");
    await until(() => demo.log().some(({ msg }) => msg.includes("--config, and there is none")));
    await demo.ready();
  });
});

// The real routers, with a guard in front of each simulated engine.

import { execFileSync } from "node:child_process";
import { encode } from "@msgpack/msgpack";
import { describe, expect } from "vitest";
import { Dealer } from "zeromq";
import { loadSettings } from "../../src/config/load.ts";
import { settings } from "../../src/config/settings.ts";
import { answerTo } from "../../src/simulator/model.ts";
import { messageOf } from "../discovery/messages.ts";
import { ask, chat, chatPath, requestTo } from "../support/client.ts";
import { freePort, launch, startProxy, until } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";
import { venv } from "./release.ts";

const commands = {
  "vllm-router": [`${venv}/bin/vllm-router`],
  "sglang-router": [`${venv}/bin/python`, "-m", "sglang_router.launch_router"],
  SMG: [`${venv}/bin/python`, "-m", "smg.launch_router"],
};

async function guardedPair(own, { connector, mode = "write", host = "127.0.0.1", ...options }) {
  const version = connector === "sglang" ? "1.0.1" : "0.36.0";
  const start = async (role) => {
    const engine = await own(startEngine({ connector, mode, role, host, version, ...options[role] }));
    const flags = ["--connector", connector, "--transfer-mode", mode, "--host", host];
    const guard = await own(startProxy(["guard", ...flags, "--leg", role, "--engine", engine.url]));
    await guard.ready();
    return { engine, guard, url: guard.url };
  };
  const [prefill, decode] = await Promise.all([start("prefill"), start("decode")]);
  return { prefill, decode };
}

async function startRouter(own, name, flags) {
  const [port, metricsPort] = [await freePort(), await freePort()];
  const common = `--host 127.0.0.1 --port ${port} --prometheus-host 127.0.0.1 --prometheus-port ${metricsPort}
    --policy round_robin --worker-startup-check-interval 1 --health-check-interval-secs 1`.split(/\s+/);
  const run = launch([...common, ...flags], { command: commands[name] });
  await own({ kill: () => run.child.kill("SIGKILL") });
  const url = `http://127.0.0.1:${port}`;
  const isUp = () => {
    if (run.child.exitCode !== null) throw new Error(`${name} exited: ${run.stderr}`);
    return fetch(`${url}/health`).catch(() => undefined);
  };
  await until(isUp, `${name} to listen`, 60_000);
  return url;
}

const urlsOf = ({ prefill, decode }) => [
  "--prefill",
  prefill.url,
  ...prefill.engine.words.slice(1),
  "--decode",
  decode.url,
];

async function expectService(url, { prefill, decode }) {
  await until(
    async () =>
      (await ask(url, chat())).status === 200 || decode.guard.log().some(({ status }) => status === 400),
    "a first answer",
    60_000,
  );
  const before = decode.engine.legs.length;
  for (const path of [chatPath, "/v1/completions"]) {
    for (const stream of [false, true]) {
      const request = requestTo[path]("Hi", { stream, limit: 5 });
      expect(await ask(url, request, { path })).toMatchObject({ status: 200, text: answerTo(request, 5) });
    }
  }
  const movedKv = ({ params, body }) => params?.do_remote_prefill === true || body.bootstrap_room > 0;
  expect(decode.engine.legs.slice(before).map(movedKv)).toEqual([true, true, true, true]);
  for (const { engine, guard } of [prefill, decode]) {
    await until(() => engine.pinned.size === 0, "the KV to be fetched");
    expect(engine.crashes).toEqual([]);
    expect(guard.log().filter(({ status, msg }) => status === 400 || msg.includes("doubt"))).toEqual([]);
  }
}

describe("vllm-router", () => {
  test.for(["nixl", "nixl-push", "mooncake"])("serves %s", async (connector, { own }) => {
    const pair = await guardedPair(own, { connector });
    const flags = [
      "--vllm-pd-disaggregation",
      "--kv-connector",
      connector.replace("-push", ""),
      ...urlsOf(pair),
    ];
    await expectService(await startRouter(own, "vllm-router", flags), pair);
  });

  test.for(["write", "read"])("serves MoRIIO in %s mode", async (mode, { own }) => {
    const pair = await guardedPair(own, { connector: "moriio", mode });
    const address = `127.0.0.1:${await freePort()}`;
    const flags = [
      "--vllm-pd-disaggregation",
      "--kv-connector",
      "moriio",
      "--vllm-discovery-address",
      address,
    ];
    for (const { engine, url } of Object.values(pair)) {
      const socket = new Dealer({ linger: 0, sendTimeout: 0 });
      socket.connect(`tcp://${address}`);
      const message = encode({ ...messageOf(engine), http_address: new URL(url).host });
      const timer = setInterval(() => socket.send(message).catch(() => {}), 200);
      await own({
        stop() {
          clearInterval(timer);
          socket.close();
        },
      });
    }
    await expectService(await startRouter(own, "vllm-router", flags), pair);
  });
});

const onDefaultPort = { connector: "sglang", host: "127.0.89.98", prefill: { ports: { bootstrap: 8998 } } };

describe("sglang-router", () => {
  test("serves SGLang", async ({ own }) => {
    const pair = await guardedPair(own, { connector: "sglang" });
    await expectService(
      await startRouter(own, "sglang-router", ["--pd-disaggregation", ...urlsOf(pair)]),
      pair,
    );
  });

  test("serves SGLang without being told its bootstrap port", async ({ own }) => {
    const pair = await guardedPair(own, onDefaultPort);
    const flags = ["--pd-disaggregation", "--prefill", pair.prefill.url, "--decode", pair.decode.url];
    await expectService(await startRouter(own, "sglang-router", flags), pair);
    expect(pair.decode.engine.legs[0].body.bootstrap_port).toBeNull();
  });
});

test.for([
  ["sglang", { runtime_type: "sglang" }],
  ["nixl", { runtime_type: "vllm", kv_connector: "NixlConnector" }],
  ["mooncake", { runtime_type: "vllm", kv_connector: "MooncakeConnector" }],
])("SMG serves %s", async ([connector, kind], { own }) => {
  const pair = await guardedPair(own, { connector });
  const url = await startRouter(own, "SMG", ["--pd-disaggregation", "--disable-tokenizer-autoload"]);
  for (const [worker_type, { engine, guard }] of Object.entries(pair)) {
    const bootstrap_port = engine.ports.bootstrap;
    const listed =
      connector === "mooncake" &&
      bootstrap_port &&
      (await ask(`http://127.0.0.1:${bootstrap_port}`, undefined, { path: "/query" }));
    const worker = {
      ...kind,
      url: guard.url,
      worker_type,
      bootstrap_port,
      kv_engine_id: listed?.json?.[0].engine_id,
    };
    expect((await ask(url, worker, { path: "/workers" })).status).toBe(202);
  }
  await expectService(url, pair);
});

test.for(["vllm-router", "sglang-router"])(
  "each flag and policy of %s is ours, or says what to use",
  async (name) => {
    const [program, ...words] = commands[name];
    const help = execFileSync(program, [...words, "--help"], { encoding: "utf8" });
    const policies = /--policy \{(.*?)\}/.exec(help)[1].split(",");
    const lines = [
      ...help.match(/(?<=^ {2})--[\w-]+/gm).map((flag) => [flag, "round_robin"]),
      ...policies.map((policy) => ["--policy", policy]),
    ];
    const errors = await Promise.all(
      lines.map((line) => loadSettings(settings, line, {}).then(() => "", String)),
    );
    expect(lines.length).toBeGreaterThan(80);
    expect(errors.filter((error) => /is not a flag|--policy is .*not valid/.test(error))).toEqual([]);
  },
);

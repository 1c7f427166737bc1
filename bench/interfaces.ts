// npm run bench:interfaces -- [--check NAME]...
// Everything that users call besides generation, at its usual size and at ten times that.

import { execFileSync, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { audioPaths, jsonPaths, readOnlyPaths } from "../src/api/routes/others.ts";
import { SimulatedEngine } from "../src/simulator/engine.ts";
import { startWatched } from "../test/discovery/support.ts";
import { ask, chat, chatPath, open } from "../test/support/client.ts";
import { freePort, main, runToEnd, startProxy, until } from "../test/support/command.ts";
import { soundLegs } from "../test/support/legs.ts";
import { configFile } from "../test/support/pools.ts";
import { prose, samplesOf } from "./support/bodies.ts";
import { forkEngine } from "./support/engine-process.ts";
import { drive } from "./support/load.ts";
import { cpuMs } from "./support/process-tree.ts";
import { contenders, startContender } from "./support/proxies.ts";
import { seededRandom } from "./support/random.ts";
import { machine, percentile, printTable, rounded, withSpread } from "./support/report.ts";

const text = (kb: number) => prose(seededRandom(Date.now() % 100_000), 1024 * kb);
const flagsOf = (engines) => engines.flatMap(({ options, words }) => [`--${options.role}`, ...words]);

async function medianMs(times: number, work: () => Promise<unknown>): Promise<number> {
  const taken = [];
  while (taken.length < times) {
    const startedAt = performance.now();
    await work();
    taken.push(performance.now() - startedAt);
  }
  return rounded(percentile(taken, 0.5));
}

async function atBothSizes(
  name: string,
  usual: number,
  unit: string,
  measure: (size: number) => Promise<number>,
) {
  return {
    "": name,
    usual: `${usual} ${unit}`,
    "at that size": await measure(usual),
    "at ten times": await measure(10 * usual),
  };
}

async function withProxy(measure, flags = []) {
  const roles = ["prefill", "prefill", "decode", "decode"];
  const engines = await Promise.all(
    roles.map((role) => forkEngine({ connector: "nixl", role, contextLength: 1e8 })),
  );
  const words = engines.map((engine) => engine.words);
  const deployment = { connector: "nixl", prefill: words.slice(0, 2), decode: words.slice(2) };
  const proxy = await startContender(contenders["pd-proxy"], deployment, { core: 0, flags });
  return measure(proxy).finally(() => Promise.all([proxy.stop(), ...engines.map((engine) => engine.kill())]));
}

async function withFleet(size: number, measure, options = {}) {
  const engineOf = (at) =>
    new SimulatedEngine({
      connector: "nixl",
      role: at % 2 ? "decode" : "prefill",
      version: "0.23.0",
      ...options,
    });
  const engines = await Promise.all(Array.from({ length: size }, (_, at) => engineOf(at).start()));
  return measure(["--connector", options.connector ?? "nixl", ...flagsOf(engines)], engines).finally(() => {
    for (const engine of engines) engine.kill();
  });
}

async function commandMs(args: string[], input: string, code = 0): Promise<number> {
  return medianMs(5, async () => {
    if ((await runToEnd(args, { input })).code !== code)
      throw new Error(`${args[0]} did not exit with ${code}`);
  });
}

async function answered(opening: ReturnType<typeof open>) {
  const { statusCode, body } = await opening;
  const reply = await body.text();
  if (statusCode !== 200) throw new Error(`A request got ${statusCode}: ${reply.slice(0, 300)}`);
}

function formOf(kb: number) {
  const form = new FormData();
  form.append("model", "demo");
  form.append("file", new File([randomBytes(1024 * kb)], "speech.wav"));
  return new Response(form);
}

const requests = {
  "/tokenize": [200, (kb) => ({ model: "demo", prompt: text(kb) })],
  "/v1/embeddings": [200, (kb) => ({ model: "demo", input: text(kb) })],
  "/v1/rerank": [200, (kb) => ({ model: "demo", query: "q", documents: Array(kb).fill(text(1)) })],
  "/v1/messages/count_tokens": [200, (kb) => chat(text(kb))],
  "refused parameters": [400, (kb) => chat(text(kb), { kv_transfer_params: { remote_host: "0.0.0.0" } })],
  "refused JSON": [400, (kb) => JSON.stringify(chat(text(kb))).slice(0, -1)],
  "unknown model": [404, (kb) => chat(text(kb), { model: "other" })],
};

const checks = {
  routes: () =>
    withProxy(async (proxy) => {
      const rows = [];
      for (const [name, [status, make]] of Object.entries(requests)) {
        async function cpuOf(kb: number) {
          const made = make(kb);
          const body = Buffer.from(typeof made === "string" ? made : JSON.stringify(made));
          async function send() {
            const reply = await ask(proxy.url, body, name.startsWith("/") ? { path: name } : {});
            if (reply.status !== status) throw new Error(`${name} got ${reply.status}`);
          }
          await drive(send, { callers: 16, seconds: 1.5 });
          const before = proxy.cpuMs();
          const { length } = await drive(send, { callers: 16, seconds: 1.5 });
          return rounded((1000 * (proxy.cpuMs() - before)) / length);
        }
        rows.push(await atBothSizes(`${name}, µs of CPU`, 10, "KB", cpuOf));
      }
      return rows;
    }),

  async keys() {
    const engines = await Promise.all(
      ["prefill", "decode"].map((role) => forkEngine({ connector: "nixl", role, contextLength: 1e8 })),
    );
    const flags = ["--connector", "nixl", "--prefill", ...engines[0].words, "--decode", ...engines[1].words];
    const [usual, tenTimes] = [await keyCosts(flags, 100, 10), await keyCosts(flags, 1000, 100)];
    await Promise.all(engines.map((engine) => engine.kill()));
    return Object.keys(usual).map((name) => ({
      "": name,
      "100 keys, 10 KB": usual[name],
      "1,000 keys, 100 KB": tenTimes[name],
    }));
  },

  async fleet() {
    const scrape = (path: string) => (size: number) =>
      withFleet(size, async (flags) => {
        const proxy = await startProxy(flags, { checksLinks: true });
        await until(
          async () => (await proxy.metric("link_checks_total")) >= size,
          "the first checks",
          60_000,
        );
        return medianMs(20, () => ask(proxy.url, undefined, { path })).finally(proxy.kill);
      });
    const start = (size: number) =>
      withFleet(size, (flags) =>
        medianMs(5, async () => {
          const proxy = await startProxy(flags, { checksLinks: true });
          await proxy.ready().finally(proxy.kill);
        }),
      );
    return [
      await atBothSizes("/metrics, ms", 26, "engines", scrape("/metrics")),
      await atBothSizes("/v1/models, ms", 26, "engines", scrape("/v1/models")),
      await atBothSizes("From launch to ready, ms", 16, "engines", start),
      await atBothSizes("doctor, ms", 16, "engines", (size) =>
        withFleet(size, (flags) => commandMs(["doctor", ...flags], "")),
      ),
    ];
  },

  "one engine": () =>
    withProxy(
      async (proxy) => {
        const rows = [];
        for (const path of [...Object.values(jsonPaths).flat(), "/encode", ...audioPaths]) {
          const isAudio = audioPaths.includes(path);
          async function cpuOf(kb: number) {
            const made = isAudio
              ? formOf(kb)
              : new Response(JSON.stringify({ ...chat(text(kb)), documents: [] }));
            const [body, headers] = [
              Buffer.from(await made.bytes()),
              { ...Object.fromEntries(made.headers), "x-tenant": "a" },
            ];
            const send = () => answered(open(proxy.url, body, { path, headers }));
            await drive(send, { callers: 16, seconds: rows.length === 0 ? 3 : 0.3 });
            const before = proxy.cpuMs();
            const { length } = await drive(send, { callers: 16, seconds: 1 });
            return rounded((1000 * (proxy.cpuMs() - before)) / length);
          }
          rows.push(await atBothSizes(`${path}, µs of CPU`, isAudio ? 500 : 10, "KB", cpuOf));
        }
        return rows;
      },
      ["--pass-through", "/encode", "--forward-header", "x-tenant"],
    ),

  async admin() {
    const timeAll = (size: number) =>
      withFleet(
        size,
        async (flags) => {
          const proxy = await startWatched(flags);
          await until(async () => (await proxy.metric("engine_up")) === size, "the engines", 60_000);
          const [{ name }] = await proxy.engines();
          const post = (path, body) => [path, () => open(proxy.adminUrl, body, { method: "POST", path })];
          const round = [
            ...["pause", "reset_prefix_cache", "resume", "sleep", "wake_up", "start_profile"].map((route) =>
              post(`/admin/fleet/${route}`),
            ),
            ...["load", "unload"].map((act) =>
              post(`/admin/fleet/v1/${act}_lora_adapter`, { lora_name: "a" }),
            ),
            ...[true, false].map((drain) => post("/admin/drain", { name, drain })),
            ...[...readOnlyPaths, "/metrics"].map((path) => [
              path,
              () => open(proxy.url, undefined, { path }),
            ]),
          ];
          const times = {};
          for (let turn = 0; turn < 20; turn++)
            for (const [path, send] of round)
              times[path] = [...(times[path] ?? []), await medianMs(1, () => answered(send()))];
          await proxy.kill();
          return times;
        },
        { devMode: true },
      );
    const times = { 26: await timeAll(26), 260: await timeAll(260) };
    const rowOf = (path) =>
      atBothSizes(`${path}, ms`, 26, "engines", async (size) => percentile(times[size][path], 0.5));
    return Promise.all(Object.keys(times[26]).map(rowOf));
  },

  async commands() {
    const leg = (kb) => JSON.stringify(chat(text(kb), { kv_transfer_params: soundLegs.nixl.decode }));
    const line =
      "(APIServer pid=1) INFO 01-04 11:36:12 [loggers.py:123] Avg prompt throughput: 0.0 tokens/s\n";
    return [
      await atBothSizes("validate, ms", 128, "KB", (kb) =>
        commandMs(["validate", "--connector", "nixl"], leg(kb)),
      ),
      await atBothSizes("explain, ms", 10, "MB", (mb) =>
        commandMs(["explain"], line.repeat((1e6 * mb) / line.length)),
      ),
    ];
  },

  async "late engines"() {
    const ports = [await freePort(), await freePort()];
    const engines = ["prefill", "decode"].map(
      (role, at) => new SimulatedEngine({ connector: "nixl", role, ports: { http: ports[at] } }),
    );
    const proxy = await startProxy(["--connector", "nixl", ...flagsOf(engines)], { checksLinks: true });
    const waits = [];
    while (waits.length < 10) {
      await sleep(600 + 50 * waits.length);
      await Promise.all(engines.map((engine) => engine.start()));
      waits.push(await medianMs(1, proxy.ready));
      for (const engine of engines) engine.kill();
    }
    await proxy.kill();
    return [
      {
        "": "From the engines' start to ready, ms",
        median: percentile(waits, 0.5),
        longest: Math.max(...waits),
      },
    ];
  },

  "hung doctor": () =>
    withFleet(
      16,
      async (flags) => {
        const startedAt = performance.now();
        const run = await runToEnd(["doctor", ...flags], { limitMs: 60_000 });
        return [
          {
            "": "doctor on 16 engines whose links all hang",
            exit: run.code,
            seconds: rounded((performance.now() - startedAt) / 1000),
          },
        ];
      },
      { connector: "mooncake", advertisedHost: "127.0.0.9" },
    ),

  async stalls() {
    const ids = Array.from({ length: 3_300_000 }, (_, at) => (at * 7919) % 128_000);
    const bodies = {
      "1 KB chat": chat(text(1)),
      "20 MB image": JSON.parse(samplesOf("20 MB image", 1)[0].body.toString()),
      "20 MB of prose": chat(text(20 * 1024)),
      "20 MB of token ids": { prompt: ids },
    };
    const rows = [];
    for (const [name, body] of Object.entries(bodies))
      rows.push({ "Passing through": name, ...(await tokenDelays(body)) });
    return rows;
  },
};

/** Each request is a streamed chat, under the next of `count` keys. */
async function keyCosts(flags: string[], count: number, kb: number) {
  const limits = { max_in_flight: 1000, tokens_per_minute: 1e12 };
  const keys = Array.from({ length: count }, (_, at) => ({
    name: `team-${at}`,
    key: `key-${at}`,
    ...limits,
  }));
  const spent = { name: "spent", key: "key-spent", tokens_per_minute: 1 };
  const file = configFile({ api_key: "key-unnamed", keys: [...keys, spent] });
  const command = ["taskset", "-c", "0", process.execPath, main];
  const proxy = await startProxy([...flags, "--config", file.path], { command });
  await proxy.ready();
  const body = Buffer.from(JSON.stringify(chat(text(kb), { stream: true, max_tokens: 16 })));
  const sendWith = (key: string) => ask(proxy.url, body, { headers: { "x-api-key": key } });
  async function cpuOf(keyOf: (turn: number) => string, status: number, warmUpSeconds = 1.5) {
    let turn = 0;
    async function send() {
      const reply = await sendWith(keyOf(turn++));
      if (reply.status !== status) throw new Error(`A request got ${reply.status}, and not ${status}`);
    }
    await drive(send, { callers: 16, seconds: warmUpSeconds });
    const before = cpuMs([proxy.child.pid]);
    const { length } = await drive(send, { callers: 16, seconds: 3 });
    return rounded((1000 * (cpuMs([proxy.child.pid]) - before)) / length);
  }
  async function reload() {
    proxy.lines.length = 0;
    proxy.child.kill("SIGHUP");
    await until(() => proxy.lines.some((line) => line.includes("configuration reloaded")));
  }
  await sendWith(spent.key);
  const costs = {
    "A chat under --api-key, µs of CPU": await cpuOf(() => "key-unnamed", 200, 10),
    "A chat under a named key with limits, µs of CPU": await cpuOf((turn) => `key-${turn % count}`, 200, 5),
    "Refusing a wrong key, µs of CPU": await cpuOf(() => "wrong", 401),
    "Refusing a key at its limit, µs of CPU": await cpuOf(() => spent.key, 429),
    "Reloading the keys, ms": await medianMs(5, reload),
  };
  await proxy.kill();
  file.remove();
  return costs;
}

/** How late one stream's tokens come while another request passes through, ten times over. */
async function tokenDelays(request) {
  const tokenMs = 2;
  const fork = (role, model) =>
    forkEngine({ connector: "nixl", role, models: [model], contextLength: 1e8, pace: { tokenMs } });
  const [prefill, decode] = await Promise.all(
    ["prefill", "decode"].map((role) =>
      Promise.all(["demo", "large", "large"].map((model) => fork(role, model))),
    ),
  );
  // The large body's engines and its sender yield to the stream, so that only the proxy can delay it.
  for (const { pid } of [...prefill.slice(1), ...decode.slice(1)])
    execFileSync("chrt", ["--idle", "--all-tasks", "--pid", "0", String(pid)]);
  const words = (engines) => engines.map((engine) => engine.words);
  const proxy = await startContender(
    contenders["pd-proxy"],
    { connector: "nixl", prefill: words(prefill), decode: words(decode) },
    { core: 0 },
  );
  const file = `${mkdtempSync(`${tmpdir()}/body-`)}/body.json`;
  writeFileSync(file, JSON.stringify({ ...request, model: "large", max_tokens: 1 }));
  const path = request.prompt ? "/v1/completions" : chatPath;
  const sender = spawn("chrt", [
    "--idle",
    "0",
    "sh",
    "-c",
    "while read line; do curl -sf -o /dev/null -H expect: --data-binary @$0 $1; echo $?; done",
    file,
    proxy.url + path,
  ]);

  const { body } = await open(proxy.url, chat("Hi", { stream: true, ignore_eos: true, max_tokens: 1e6 }));
  let [lastAt, longest] = [performance.now(), 0];
  body
    .on("error", () => {})
    .on("data", () => {
      longest = Math.max(longest, performance.now() - lastAt - tokenMs);
      lastAt = performance.now();
    });
  await sleep(2000);
  const delays = [];
  while (delays.length < 10) {
    longest = 0;
    sender.stdin.write("\n");
    if (Number((await once(sender.stdout, "data"))[0]) !== 0) throw new Error("The large request failed.");
    delays.push(rounded(longest));
  }
  sender.stdin.end();
  rmSync(dirname(file), { recursive: true });
  await Promise.all([proxy.stop(), ...[...prefill, ...decode].map((engine) => engine.kill())]);
  return { "Longest delay in each pass, ms": withSpread(delays) };
}

const { values } = parseArgs({
  options: { check: { type: "string", multiple: true, default: Object.keys(checks) } },
});
console.log(machine());
for (const name of values.check) {
  // A measured proxy has core 0 to itself, and a command may use both.
  execFileSync("taskset", [
    "-a",
    "-p",
    "-c",
    ["routes", "keys", "one engine", "stalls"].includes(name) ? "1" : "0,1",
    String(process.pid),
  ]);
  printTable(name, await checks[name]());
}
process.exit();

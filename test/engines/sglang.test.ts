// Whole SGLang pairs on the CPU, with a small random model. Only the kernels and the transfer library are doubles.

import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { does, support } from "../../src/connectors/releases.ts";
import { parseVersion } from "../../src/connectors/versions.ts";
import { ask, chatPath, requestTo } from "../support/client.ts";
import { freePort, launch, root, startProxy, until } from "../support/command.ts";
import { venv, versionOf } from "./release.ts";

const python = `${venv}/bin/python`;
// Only a name like this may hold a colon, and before 1.0 a request for it is taken to name an adapter.
const modelOf = (release) => (release.startsWith("0.") ? "tiny" : "s3://models/tiny");
const prompt = "The keeper climbed the stairs";
const limit = 8;
const folder = mkdtempSync(`${tmpdir()}/pd-proxy-model-`);
let answer: string;

beforeAll(() => {
  const args = [`${root}test/engines/python/tiny_model.py`, folder, prompt, String(limit)];
  answer = JSON.parse(execFileSync(python, args, { encoding: "utf8", stdio: "pipe" }));
  expect(answer).toHaveLength(limit);
});
afterAll(() => rmSync(folder, { recursive: true }));

async function startServer(release, role) {
  const [port, bootstrapPort] = [await freePort(), await freePort()];
  const args =
    `--model-path ${folder} --served-model-name ${modelOf(release)} --host 127.0.0.1 --port ${port} --device cpu
    --dtype float32 --attention-backend torch_native --sampling-backend pytorch --grammar-backend none
    --max-total-tokens 1024 --max-running-requests 4 --disable-overlap-schedule --skip-server-warmup --sleep-on-idle
    --disaggregation-mode ${role} --disaggregation-bootstrap-port ${bootstrapPort}`.split(/\s+/);
  // The default backup is in memory that a GPU driver pins.
  if (!release.startsWith("0.5.10")) args.push("--disaggregation-decode-retraction-backup", "cpu_tensor");
  const env = {
    PYTHONPATH: `${venv}/releases/sglang-${release}`,
    HF_HUB_OFFLINE: "1",
    SGLANG_USE_CPU_ENGINE: "1",
    SGLANG_HOST_IP: "127.0.0.1",
    GLOO_SOCKET_IFNAME: "lo",
    OMP_NUM_THREADS: "1",
    TORCHDYNAMO_DISABLE: "1",
  };
  const run = launch([`${root}test/engines/python/sglang_server.py`, ...args], { command: [python], env });
  const url = `http://127.0.0.1:${port}`;
  return {
    flags: [`--${role}`, url, ...(role === "prefill" ? [String(bootstrapPort)] : [])],
    url,
    isUp() {
      if (run.child.exitCode !== null || run.child.signalCode)
        throw new Error(`SGLang exited: ${run.stderr.slice(-4000)}`);
      return (run.stderr + run.lines.join()).includes("ready to roll");
    },
    roomless: () => run.stderr.split("without bootstrap room").length,
    // Its other processes end with it.
    kill: () => run.child.kill("SIGKILL"),
  };
}

describe.for(support.sglang.tested.map((numbers) => versionOf("sglang", numbers)))("SGLang %s", (release) => {
  const model = modelOf(release);
  const running = {};
  beforeAll(async () => {
    running.prefill = await startServer(release, "prefill");
    running.decode = await startServer(release, "decode");
    await until(() => running.prefill.isUp() & running.decode.isUp(), "SGLang to start", 280_000);
    running.proxy = await startProxy([
      "--connector",
      "sglang",
      ...running.prefill.flags,
      ...running.decode.flags,
    ]);
    await until(async () => (await fetch(`${running.proxy.url}/ready`)).ok, "the proxy to be ready", 60_000);
  });
  afterAll(() => Promise.all(Object.values(running).map((each) => each.kill())));

  function send(path, fields = {}) {
    const greedy =
      path === "/generate"
        ? { sampling_params: { temperature: 0, max_new_tokens: limit } }
        : { temperature: 0 };
    return ask(running.proxy.url, requestTo[path](prompt, { model, limit, ...greedy, ...fields }), { path });
  }

  const needs = { "/v1/responses": "sglangResponses", "/v1/messages": "sglangMessages" };
  const paths = [chatPath, "/v1/completions", "/generate", ...Object.keys(needs)];
  const isSplit = (path) => !needs[path] || does(needs[path], parseVersion(release));

  test.for(paths.filter(isSplit))(
    "%s gives the model's own greedy answer, whole and streamed",
    async (path) => {
      // Before 1.0, Responses takes two tokens off the limit.
      const text = path === "/v1/responses" && release.startsWith("0.") ? answer.slice(0, -2) : answer;
      for (const stream of [false, true]) {
        expect(await send(path, { stream })).toMatchObject({ error: undefined, status: 200, text });
      }
    },
  );

  test.for(paths.filter((path) => !isSplit(path)))(
    "%s is refused, as the engine would drop its room",
    async (path) => {
      expect((await send(path)).error.code).toBe("cannot_disaggregate");
      const leg = requestTo[path](prompt, {
        model,
        limit,
        bootstrap_host: "127.0.0.1",
        bootstrap_port: 1,
        bootstrap_room: 1,
      });
      const before = running.prefill.roomless();
      await ask(running.prefill.url, leg, { path });
      await until(() => running.prefill.roomless() > before, "the engine to miss the room");
    },
  );

  test("a batch gets a room for each prompt", async () => {
    const { json } = await send("/v1/completions", { prompt: [prompt, prompt] });
    expect(json.choices.map(({ text }) => text)).toEqual([answer, answer]);
  });
});

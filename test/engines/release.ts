// Runs one release's own code as engines, through the programs in python/.

import { readFileSync } from "node:fs";
import { afterAll, beforeAll } from "vitest";
import { launch, root, startProxy, until } from "../support/command.ts";

export const venv = `${root}.venvs/engines`;

const installed = readFileSync(`${root}test/engines/releases.txt`, "utf8")
  .split("\n")
  .map((line) => line.split(" "));

/** The installed release of a package that has these numbers. */
export function versionOf(name, numbers): string {
  const start = new RegExp(`^${numbers.join("\\.")}(?!\\d)`);
  const found = installed.find(([each, version]) => each === name && start.test(version));
  if (!found) throw new Error(`Add ${name} ${numbers.join(".")} to test/engines/releases.txt.`);
  return found[1];
}

async function call(url, body = undefined) {
  const reply = await fetch(url, body && { method: "POST", body: JSON.stringify(body) });
  const json = await reply.json();
  if (!reply.ok) throw new Error(json.error.message);
  return json;
}

/** For the tests around it, runs `program` on these packages' releases. What it gives starts an engine. */
export function useRelease(program, releases) {
  const folders = Object.entries(releases).map(
    ([name, numbers]) => `${venv}/releases/${name}-${versionOf(name, numbers)}`,
  );
  const env = {
    PYTHONPATH: folders.join(":"),
    HF_HUB_OFFLINE: "1",
    VLLM_HOST_IP: "127.0.0.1",
    VLLM_PLUGINS: "",
    VLLM_NO_USAGE_STATS: "1",
  };
  let [run, port] = [];
  beforeAll(async () => {
    run = launch([`${root}test/engines/python/${program}.py`], { command: [`${venv}/bin/python`], env });
    const listening = () => {
      if (run.child.exitCode !== null) throw new Error(`${program} exited: ${run.stderr}`);
      return /^listening on (\d+)$/m.exec(run.lines.join("\n"))?.[1];
    };
    port = await until(listening, `${program} to start`, 280_000);
  });
  afterAll(() => run?.child.kill("SIGKILL"));
  return async (options) => {
    const started = await call(`http://127.0.0.1:${port}/engines`, options);
    const url = `http://127.0.0.1:${started.port}`;
    return {
      url,
      port: String(started.port),
      /** What its code made of the latest request. */
      last: async () => (await call(`${url}/seen`)).at(-1),
      try: (requests) => call(`${url}/try`, requests),
    };
  };
}

/** Each argument is the words after its flag. */
export async function startProxyFor(own, flags, prefill, decode) {
  const proxy = await own(startProxy([...flags, "--prefill", ...prefill, "--decode", ...decode]));
  await proxy.ready();
  return proxy;
}

/** All that a scheduler told its workers under one key, for the engine's request. */
export const told = ({ told, id }, key) => told.findLast((step) => step[key]?.[id])?.[key][id];

// Starts the proxy under test: ours or a peer.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { ask } from "../../test/support/client.ts";
import { freePort, main, root, until } from "../../test/support/command.ts";
import { cpuMs, memoryMiB, treeOf } from "./process-tree.ts";

export interface Deployment {
  readonly connector: string;
  readonly mode?: string;
  /** Each engine's URL, followed by the other words that pd-proxy takes for it. */
  readonly prefill: string[][];
  readonly decode: string[][];
  /** A file of pools, which pd-proxy takes in place of the rest. */
  readonly config?: string;
}

export interface Contender {
  (deployment: Deployment, port: number): string[] | Promise<string[]>;
  /** For a proxy that is told of its engines once it runs. It is tried until it gives true. */
  register?(deployment: Deployment, url: string): Promise<boolean>;
}

export const engineFlags = (deployment: Deployment) =>
  ["prefill", "decode"].flatMap((role) => deployment[role].flatMap((words) => [`--${role}`, ...words]));

function installed(name: string, version: string): string {
  const venv = `${root}.venvs/${name}-${version}`;
  if (!existsSync(`${venv}/bin/${name}`)) {
    execFileSync("python3", ["-m", "venv", venv]);
    execFileSync(`${venv}/bin/pip`, ["install", "--quiet", `${name}==${version}`], { stdio: "inherit" });
  }
  return `${venv}/bin/${name}`;
}

const rustRouterFlags = async (port: number) =>
  `--host 127.0.0.1 --port ${port} --prometheus-host 127.0.0.1 --prometheus-port ${await freePort()}
    --worker-startup-check-interval 1 --log-level error`.split(/\s+/);

/** Not among `contenders`, because it speaks only SGLang's protocol, whatever the deployment's connector. */
export const sglangRouter: Contender = async (deployment, port) => [
  installed("sglang-router", "0.3.2"),
  ...["launch", "--pd-disaggregation"],
  ...(await rustRouterFlags(port)),
  ...engineFlags(deployment),
];

/** It sends NIXL's parameters only to engines that are registered with their connector. */
export const smg: Contender = async (_deployment, port) => [
  installed("smg", "1.13.0"),
  ...["launch", "--pd-disaggregation", "--disable-tokenizer-autoload"],
  ...(await rustRouterFlags(port)),
];
smg.register = async (deployment, url) => {
  for (const worker_type of ["prefill", "decode"]) {
    for (const [engine] of deployment[worker_type]) {
      const worker = { url: engine, worker_type, runtime_type: "vllm", kv_connector: "NixlConnector" };
      if (!(await ask(url, worker, { path: "/workers" }).catch(() => {}))) return false;
    }
  }
  return true;
};

export const contenders: Record<string, Contender> = {
  "pd-proxy": ({ connector, mode = "write", config, ...engines }, port) => [
    ...[process.execPath, main, "--port", String(port)],
    ...(config
      ? ["--config", config]
      : ["--connector", connector, "--transfer-mode", mode, ...engineFlags(engines)]),
  ],
  "vllm-router": async (deployment, port) => [
    installed("vllm-router", "0.2.0"),
    ...["--vllm-pd-disaggregation", "--kv-connector", deployment.connector],
    ...(await rustRouterFlags(port)),
    ...engineFlags(deployment),
  ],
};

export interface StartOptions {
  readonly flags?: string[];
  readonly core?: number;
  /** The proxy is killed past this, because some peers queue without bound. */
  readonly capMiB?: number;
  /** It has started once it answers this. */
  readonly firstRequest?: { readonly path: string; readonly body: object };
}

export async function startContender(
  contender: Contender,
  deployment: Deployment,
  options: StartOptions = {},
) {
  const { flags = [], core, capMiB = 4096 } = options;
  const { path, body } = options.firstRequest ?? {
    path: "/v1/completions",
    body: { model: "demo", prompt: "ready?" },
  };
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const pin = core === undefined ? [] : ["taskset", "-c", String(core)];
  const [program, ...args] = [...pin, ...(await contender(deployment, port)), ...flags];
  const child = spawn(program, args, { stdio: ["ignore", "ignore", "inherit"], detached: true });
  const exited = once(child, "exit");
  const isRunning = () => child.exitCode === null && child.signalCode === null;
  const kill = () => isRunning() && process.kill(-child.pid, "SIGKILL");
  // The proxy has a process group of its own, so a signal to the benchmark would leave it running.
  const killFirst = (signal: NodeJS.Signals) => {
    kill();
    process.kill(process.pid, signal);
  };
  process.once("exit", kill).once("SIGINT", killFirst).once("SIGTERM", killFirst);
  if (contender.register) await until(() => contender.register(deployment, url), "its engines", 60_000);
  await until(
    async () => (await ask(url, body, { path }).catch(() => {}))?.status === 200,
    "the proxy to serve",
    60_000,
  );

  const pids = treeOf(child.pid);
  let peakMiB = 0;
  const watch = setInterval(() => {
    peakMiB = Math.max(peakMiB, memoryMiB(pids, "VmHWM"));
    if (peakMiB > capMiB) kill();
  }, 100);
  return {
    url,
    isRunning,
    cpuMs: () => cpuMs(pids),
    residentMiB: () => memoryMiB(pids, "VmRSS"),
    peakMiB: () => peakMiB,
    async stop() {
      clearInterval(watch);
      process.off("exit", kill).off("SIGINT", killFirst).off("SIGTERM", killFirst);
      kill();
      await exited;
    },
  };
}

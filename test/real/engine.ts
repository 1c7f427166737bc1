// Starts real vLLM engines on the CPU.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, openSync, readFileSync } from "node:fs";
import { freePort, metricIn, root, until } from "../support/command.ts";

export const python = `${root}.venvs/vllm/bin/python`;
export const model = "HuggingFaceTB/SmolLM2-135M-Instruct";
const logs = `${root}.venvs/logs`;

export const environment = {
  ...process.env,
  VLLM_TARGET_DEVICE: "cpu",
  VLLM_CPU_KVCACHE_SPACE: "1",
  VLLM_CPU_OMP_THREADS_BIND: "nobind",
  VLLM_NO_USAGE_STATS: "1",
  VLLM_HOST_IP: "127.0.0.1",
  VLLM_NIXL_SIDE_CHANNEL_HOST: "127.0.0.1",
  VLLM_ENABLE_RESPONSES_API_STORE: "1",
  OMP_NUM_THREADS: "1",
  GLOO_SOCKET_IFNAME: "lo",
  UCX_TLS: "tcp,self",
  UCX_NET_DEVICES: "lo",
  MC_FORCE_TCP: "1",
};

const connectors = {
  nixl: { config: { kv_connector: "NixlConnector", kv_buffer_device: "cpu" }, env: {} },
  "nixl-push": { config: { kv_connector: "NixlPushConnector", kv_buffer_device: "cpu" }, env: {} },
  moriio: { config: { kv_connector: "MoRIIOConnector" }, env: { PYTHONPATH: `${root}test/real/doubles` } },
  mooncake: {
    config: { kv_connector: "MooncakeConnector", kv_connector_extra_config: { mooncake_protocol: "tcp" } },
    env: { PYTHONPATH: `${root}test/real/shim` },
  },
};

/** `changes` may add `config`, `env` and `args`, and put the engine on another `host` at an `address`. */
export async function realEngine(connector, role, changes = {}) {
  const [port, sidePort] = [await freePort(), await freePort()];
  const { host, address = "127.0.0.1", args: moreArgs = [] } = changes;
  const url = `http://${address}:${port}`;
  const { config, env } = connectors[connector];
  const transfer = JSON.stringify({
    ...config,
    ...changes.config,
    kv_role: role === "prefill" ? "kv_producer" : "kv_consumer",
  });
  const args =
    `-m vllm.entrypoints.openai.api_server --model ${model} --host ${address} --port ${port} --enforce-eager
    --dtype float32 --max-model-len 1024 --max-num-seqs 4 --enable-prompt-tokens-details --enable-scale-out`.split(
      /\s+/,
    );
  const ports = { VLLM_NIXL_SIDE_CHANNEL_PORT: sidePort, VLLM_MOONCAKE_BOOTSTRAP_PORT: sidePort };
  const logPath = `${logs}/${connector}-${role}-${port}.log`;
  let child: ReturnType<typeof spawn>;
  const isRunning = () => child.exitCode === null && child.signalCode === null;

  return {
    url,
    logPath,
    flags: [`--${role}`, url, ...(connector === "mooncake" && role === "prefill" ? [String(sidePort)] : [])],
    async start(lastArgs = []) {
      mkdirSync(logs, { recursive: true });
      const log = openSync(logPath, "a");
      // A group of its own, so that its workers die with it.
      const options = {
        env: { ...environment, ...env, ...ports, ...changes.env },
        stdio: ["ignore", log, log],
        detached: true,
      };
      const [program, ...words] = [...(host?.enter ?? []), python, ...args, ...moreArgs, ...lastArgs];
      child = spawn(program, [...words, "--kv-transfer-config", transfer], options);
      await until(
        async () => {
          if (!isRunning()) throw new Error(`The engine exited. See ${logPath}`);
          // Mooncake's bootstrap server logs the same words earlier, before the engine lists its routes.
          if (host) return /Route: .*Application startup complete/s.test(readFileSync(logPath, "utf8"));
          return (await fetch(`${url}/health`).catch(() => undefined))?.ok;
        },
        `${connector} ${role} to start`,
        480_000,
      );
    },
    async kill() {
      if (!isRunning()) return;
      process.kill(-child.pid, "SIGKILL");
      await once(child, "exit");
    },
    /** The process that runs the scheduler and the model, apart from the HTTP server. */
    corePid: () => Number([...readFileSync(logPath, "utf8").matchAll(/EngineCore\w* pid=(\d+)/g)].at(-1)[1]),
    metric: async (name, labels = "") =>
      metricIn(await (await fetch(`${url}/metrics`)).text(), `vllm:${name}`, labels),
  };
}

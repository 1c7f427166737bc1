// Runs the built command, as users do.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export const root = fileURLToPath(new URL("../..", import.meta.url));
export const main = `${root}dist/cli/main.js`;

const cleanEnvironment = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^(PD_PROXY_|OPENAI_API_KEY)/.test(name)),
);

// A test that times out never stops what it started.
const running = new Set();
const killAll = () => {
  for (const child of running) child.kill("SIGKILL");
};
process.once("exit", killAll).once("SIGTERM", () => process.exit(143));

/** The environment in which a proxy's clock runs this many times as fast. */
export const fastClock = (speed) => ({
  CLOCK_SPEED: String(speed),
  NODE_OPTIONS: `--import=${new URL("fast-clock.mjs", import.meta.url)}`,
});

export function launch(args, { env = {}, command = [process.execPath, main], cwd = undefined } = {}) {
  const [program, ...first] = command;
  const child = spawn(program, [...first, ...args], { env: { ...cleanEnvironment, ...env }, cwd });
  const run = { child, lines: [], stderr: "", exited: once(child, "close").then(([code]) => code) };
  running.add(child);
  child.once("exit", () => running.delete(child));
  createInterface(child.stdout).on("line", (line) => run.lines.push(line));
  child.stderr.on("data", (chunk) => (run.stderr += chunk));
  return run;
}

export async function runToEnd(args, { input = "", limitMs = 20_000, ...options } = {}) {
  const run = launch(args, options);
  run.child.stdin.end(input);
  const timer = setTimeout(() => run.child.kill("SIGKILL"), limitMs);
  const code = await run.exited;
  clearTimeout(timer);
  return { code, stdout: run.lines.join("\n"), stderr: run.stderr };
}

export async function until(read, what = String(read), limitMs = 30_000) {
  const deadline = Date.now() + limitMs;
  for (;;) {
    const value = await read();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`Gave up waiting for ${what}`);
    await sleep(10);
  }
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** Sums a metric's series whose labels contain `labels`. */
export function metricIn(text, name, labels = "") {
  return text
    .split("\n")
    .filter((line) => /^[^{ ]+/.exec(line)?.[0] === name && line.includes(labels))
    .reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
}

/** The sum of the proxy's gauges of work in hand, which is 0 at rest. */
export async function workCounted(url) {
  const text = await (await fetch(`${url}/metrics`)).text();
  const gauges = [
    "engine_load",
    "engine_detached_legs",
    "requests_in_flight",
    "requests_queued",
    "held_bytes",
  ];
  return gauges.reduce((sum, gauge) => sum + Math.abs(metricIn(text, `pd_proxy_${gauge}`)), 0);
}

export async function startProxy(args, options = {}) {
  // Most tests count the legs that engines get.
  const env = { PD_PROXY_SKIP_LINK_CHECKS: String(!options.checksLinks), ...options.env };
  const run = launch([...args, "--port", "0"], { ...options, env });
  const log = () => run.lines.filter((line) => line.startsWith("{")).map((line) => JSON.parse(line));
  const { url } = await until(() => {
    if (run.child.exitCode !== null) throw new Error(`pd-proxy exited: ${run.stderr}`);
    return log().find(({ msg }) => msg === "listening");
  });
  return Object.assign(run, {
    url,
    log,
    logOf: (reply) => until(() => log().find((line) => line.request_id === reply.headers["x-pd-request-id"])),
    metric: async (name, labels = "") =>
      metricIn(await (await fetch(`${url}/metrics`)).text(), `pd_proxy_${name}`, labels),
    ready: () => until(async () => (await fetch(`${url}/ready`)).ok),
    kill() {
      run.child.kill("SIGKILL");
      return run.exited;
    },
  });
}

// A process that looks like an engine in /proc, and does nothing.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { onTestFinished } from "vitest";

export const transferConfig = (kv_connector: string, more = {}) => [
  "--kv-transfer-config",
  JSON.stringify({ kv_connector, kv_role: "kv_producer", ...more }),
];

/** Runs `python3 vllm serve ARGS`, where Python is a shell, until the test ends. */
export async function idleEngine(args: string[], { env = {}, enter = [], script = "echo; read line" } = {}) {
  const folder = mkdtempSync(`${tmpdir()}/engine-`);
  symlinkSync("/bin/bash", `${folder}/python3`);
  writeFileSync(`${folder}/vllm`, script);
  const [program, ...words] = [...enter, `${folder}/python3`, `${folder}/vllm`, "serve", "model", ...args];
  const child = spawn(program, words, { env: { PATH: process.env.PATH, ...env } });
  const closed = once(child, "close");
  onTestFinished(async () => {
    child.stdin.end();
    await closed;
    rmSync(folder, { recursive: true });
  });
  const [printed] = await once(child.stdout, "data");
  return { pid: child.pid, printed: String(printed).trim() };
}

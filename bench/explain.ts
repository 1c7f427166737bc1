// Throughput and peak memory of `pd-proxy explain`, fed through a pipe. Usage: node bench/explain.ts [GB]

import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { main } from "../test/support/command.ts";
import { cpuMs, memoryMiB } from "./support/process-tree.ts";
import { machine, printTable, rounded } from "./support/report.ts";

const bytes = Number(process.argv[2] ?? 1) * 1e9;

const ordinary = [
  '(APIServer pid=7) INFO:     192.0.2.1:50312 - "POST /v1/chat/completions HTTP/1.1" 200 OK',
  "(APIServer pid=7) INFO 01-04 11:35:37 [loggers.py:259] Engine 000: Avg prompt throughput: 812.4 tokens/s, Avg generation throughput: 96.1 tokens/s, Running: 4 reqs, Waiting: 0 reqs",
];
const fault =
  "(Worker pid=9) WARNING 01-04 11:35:38 Sending to 198.51.100.20:15100 failed (ret=-1) after 30.0 (30 descriptors, 9 bytes)";
const traceback = [
  "Traceback (most recent call last):",
  '  File "/lib/vllm/distributed/kv_transfer/kv_connector/v1/nixl/base_worker.py", line 9, in read',
  "    self.step()",
  "KeyError: 'cmpl-1'",
].map((line) => `(Worker pid=9) ERROR 01-04 11:35:38 [multiproc_executor.py:9] ${line}`);
const coloured = ordinary.map((line) => line.replace(/^\(.*?\)/, "\x1b[1;36m$&\x1b[0;0m"));
const asDocker = (line: string) =>
  JSON.stringify({ log: `${line}\n`, stream: "stdout", time: "2026-01-04T11:35:37Z" });

const logs = {
  "Ordinary lines": `${ordinary.join("\n")}\n`,
  "Coloured, in Docker's json-file": `${coloured.map(asDocker).join("\n")}\n`,
  "A fault on every line": `${fault}\n`,
  "Tracebacks through a connector": `${traceback.join("\n")}\n`,
  "One endless line": ordinary.join(" "),
  "One endless line of faults": `${fault} `,
};

async function measure(name: string, unit: string) {
  const chunk = Buffer.from(unit.repeat(Math.ceil(2 ** 20 / unit.length)));
  const child = spawn(process.execPath, [main, "explain", "--json"], { stdio: ["pipe", "pipe", "inherit"] });
  const report = text(child.stdout);
  const start = performance.now();
  for (let sent = 0; sent < bytes; sent += chunk.length) {
    if (!child.stdin.write(chunk)) await once(child.stdin, "drain");
  }
  const [cpu, peak] = [cpuMs([child.pid]), memoryMiB([child.pid], "VmHWM")];
  child.stdin.end(`${fault}\n`);
  if (!(await report).includes("decode_address_unreachable"))
    throw new Error(`${name}: the last line's fault was missed`);
  const seconds = (performance.now() - start) / 1000;
  return {
    Log: name,
    Seconds: rounded(seconds),
    "CPU seconds": rounded(cpu / 1000),
    "MB/s": rounded(bytes / 1e6 / seconds),
    "Peak RSS, MiB": rounded(peak),
  };
}

const rows = [];
for (const [name, unit] of Object.entries(logs)) rows.push(await measure(name, unit));
printTable(`explain on ${bytes / 1e9} GB; ${machine().split(";")[0]}`, rows);

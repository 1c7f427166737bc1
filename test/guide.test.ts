// Runs the guide's commands as they are written, on simulated engines and free ports.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempDisposableSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { answerTo } from "../src/simulator/model.ts";
import { freePort, main, root } from "./support/command.ts";
import { startEngine } from "./support/stack.ts";

const guide = readFileSync(`${root}docs/guide.md`, "utf8");
// The first two steps install the proxy and start vLLM.
const commands = guide.slice(guide.indexOf("## 3.")).match(/(?<=^```sh\n).*?(?=^```)/gms);

test("every command of the guide succeeds", async () => {
  const folder = mkdtempDisposableSync(`${tmpdir()}/pd-proxy-`);
  onTestFinished(() => folder.remove());
  symlinkSync(main, `${folder.path}/pd-proxy`);
  writeFileSync(`${folder.path}/decode.log`, "INFO: Application startup complete.\n");
  const [prefill, decode] = await Promise.all(
    ["prefill", "decode"].map((role) => startEngine({ connector: "nixl", role, models: ["small"] })),
  );
  for (const engine of [prefill, decode]) onTestFinished(() => engine.kill());

  const ports = {
    8000: await freePort(),
    8001: await freePort(),
    8010: prefill.ports.http,
    8020: decode.ports.http,
  };
  const script = commands.join("").replaceAll(/\b80[0-2][01]\b/g, (port) => ports[port]);
  // Without --fail, curl takes an error status for success. `sleep` stands for the engines, which the guide stops.
  const setup = 'set -e; curl() { command curl --fail "$@"; }; sleep 60 > /dev/null &';
  const shell = spawn("bash", ["-c", `${setup}\n${script}`], {
    cwd: folder.path,
    env: { PATH: `${folder.path}:${process.env.PATH}` },
    detached: true,
  });
  const endGroup = () => {
    try {
      process.kill(-shell.pid, "SIGKILL");
    } catch {
      // All have ended, as they do when the guide is followed to its end.
    }
  };
  shell.once("exit", endGroup);
  onTestFinished(endGroup);
  const [stdout, stderr, [code]] = await Promise.all([
    text(shell.stdout),
    text(shell.stderr),
    once(shell, "exit"),
  ]);

  expect(code, stdout + stderr).toBe(0);
  const request = JSON.parse(/chat\/completions.*? -d '(.*?)'/s.exec(script)[1]);
  for (const shown of [answerTo(request), "x-pd-prefill: prefill-0", "data: [DONE]", '"idle":true'])
    expect(stdout).toContain(shown);
}, 60_000);

// A log that cannot be written costs lines, and nothing else.

import { mkdtempSync, readFileSync, rmSync, truncateSync } from "node:fs";
import { tmpdir } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { ask, chat } from "../support/client.ts";
import { freePort, launch, main, metricIn, until } from "../support/command.ts";
import { test } from "../support/stack.ts";

async function serve({ start, own }, script = 'exec "$@"') {
  const { prefill, decode } = await start({});
  const port = await freePort();
  const words = `--port ${port} --connector nixl --prefill ${prefill.url} --decode ${decode.url}`;
  const run = launch(words.split(" "), { command: ["sh", "-c", script, "sh", process.execPath, main] });
  await own({ kill: () => run.child.kill("SIGKILL") });
  const url = `http://127.0.0.1:${port}`;
  await until(async () => (await fetch(`${url}/ready`).catch(() => {}))?.ok);

  async function serveUntilLinesAreDropped() {
    const headers = { "x-request-id": "x".repeat(256) };
    const dropped = async () =>
      metricIn(await (await fetch(`${url}/metrics`)).text(), "pd_proxy_log_lines_dropped_total");
    const serveSome = async () => {
      const replies = await Promise.all(Array.from({ length: 50 }, () => ask(url, chat(), { headers })));
      expect(replies.filter(({ status }) => status !== 200)).toEqual([]);
      return dropped();
    };
    await until(serveSome, "dropped lines", 50_000);
  }
  return { run, url, serveUntilLinesAreDropped };
}

test("a full disk drops lines, and the log says so once it has room", async ({ start, own }) => {
  const folder = mkdtempSync(`${tmpdir()}/pd-proxy-`);
  await own({ kill: () => rmSync(folder, { recursive: true }) });
  const file = `${folder}/log`;
  const script = `trap '' XFSZ; ulimit -f 64; exec "$@" >> ${file}`;
  const { run, url, serveUntilLinesAreDropped } = await serve({ start, own }, script);
  await serveUntilLinesAreDropped();
  // The lines that were still waiting may fill the file again.
  await until(async () => {
    truncateSync(file);
    await ask(url, chat());
    await sleep(500);
    return readFileSync(file, "utf8").includes("log lines were dropped");
  });
  run.child.kill("SIGTERM");
  expect(await run.exited).toBe(0);
});

test("a log that nobody reads drops lines, and SIGTERM still stops the proxy", { timeout: 60_000 }, async ({
  start,
  own,
}) => {
  const { run, serveUntilLinesAreDropped } = await serve({ start, own });
  run.child.stdout.pause();
  await serveUntilLinesAreDropped();
  run.child.kill("SIGTERM");
  await until(() => run.child.exitCode !== null, "the exit");
  expect(run.child.exitCode).toBe(0);
});

test("a log whose reader has gone drops lines", async ({ start, own }) => {
  const { run, serveUntilLinesAreDropped } = await serve({ start, own });
  run.child.stdout.destroy();
  await serveUntilLinesAreDropped();
  run.child.kill("SIGTERM");
  expect(await run.exited).toBe(0);
});

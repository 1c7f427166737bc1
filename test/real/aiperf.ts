// Runs NVIDIA's load generator, which test/real/install.sh installs.

import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { root, runToEnd } from "../support/command.ts";
import { model } from "./engine.ts";

/** Sends this many streamed chats at once, and gives aiperf's summary. */
export async function burstFromAiperf(url, count) {
  const folder = mkdtempSync(`${tmpdir()}/aiperf-`);
  const words = `profile --model ${model} --url ${url} --endpoint-type chat --streaming --isl 150 --osl 16
    --concurrency ${count} --request-count ${count} --num-dataset-entries ${count} --extra-inputs ignore_eos:true
    --no-gpu-telemetry --no-server-metrics --ui-type none --artifact-dir ${folder}`;
  try {
    const command = [`${root}.venvs/aiperf/bin/aiperf`];
    const { code, stdout, stderr } = await runToEnd(words.split(/\s+/), { command, limitMs: 540_000 });
    if (code !== 0) throw new Error(`aiperf failed: ${stdout}\n${stderr}`);
    return JSON.parse(readFileSync(`${folder}/profile_export_aiperf.json`, "utf8"));
  } finally {
    rmSync(folder, { recursive: true });
  }
}

// Whole vLLM engines under MoRIIOConnector. Its transport library needs ROCm GPUs, so doubles/mori stands in.

import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { ask, chatPath } from "../support/client.ts";
import { startProxy, until } from "../support/command.ts";
import { model, realEngine } from "./engine.ts";

// Long enough for several blocks, and different each time so that no prefix cache stands in for the transfer.
let stories = 0;
function request(path, fields = {}) {
  const text = `Story ${++stories}. ${"The keeper climbed the stairs and lit the lamp. ".repeat(28)}The next morning, the`;
  const prompt = path === chatPath ? { messages: [{ role: "user", content: text }] } : { prompt: text };
  return { model, ...prompt, temperature: 0, max_tokens: 12, ...fields };
}

async function moriioEngine(role, mode) {
  // An engine binds these minutes after it starts, by when an ephemeral port may have been taken.
  const [handshake_port, notify_port] = role === "prefill" ? [6301, 61005] : [7301, 62005];
  const extra = { handshake_port, notify_port, http_port: 0, read_mode: mode === "read" };
  const engine = await realEngine("moriio", role, { config: { kv_connector_extra_config: extra } });
  const ports = [`remote_handshake_port=${handshake_port}`, `remote_notify_port=${notify_port}`];
  return { ...engine, flags: [...engine.flags, ...ports] };
}

describe.each(["write", "read"])("real vLLM with MoRIIO in %s mode", (mode) => {
  const running = {};
  const flags = () => [
    "--connector",
    "moriio",
    "--transfer-mode",
    mode,
    ...running.prefill.flags,
    ...running.decode.flags,
  ];
  beforeAll(async () => {
    running.prefill = await moriioEngine("prefill", mode);
    running.decode = await moriioEngine("decode", mode);
    await Promise.all([running.prefill.start(), running.decode.start()]);
    running.proxy = await startProxy(flags());
    await running.proxy.ready();
  });
  afterAll(() => Promise.all(Object.values(running).map((each) => each.kill())));

  async function expectRightAnswer(proxy, path, fields) {
    const { prefill, decode } = running;
    const transferred = () => decode.metric("prompt_tokens_by_source_total", 'source="external_kv_transfer"');
    const [body, before] = [request(path, fields), await transferred()];
    const reply = await ask(proxy.url, body, { path, signal: AbortSignal.timeout(45_000) });
    expect(reply).toMatchObject({ isComplete: true, error: undefined });
    expect((await transferred()) - before).toBeGreaterThan(256);
    // The decode engine's cache now holds what was transferred, so it cannot be the judge.
    const own = await ask(prefill.url, body, { path });
    expect(own.text).not.toBe("");
    expect(reply.text).toBe(own.text);
  }

  test.each([
    [chatPath, false],
    [chatPath, true],
    ["/v1/completions", false],
  ])("%s with stream %s gives one engine's own greedy output, from transferred KV", (path, stream) =>
    expectRightAnswer(running.proxy, path, { stream }),
  );

  if (mode === "write") {
    test("legs that are sent at once do too", async () => {
      running.concurrent = await startProxy([...flags(), "--dispatch", "concurrent"]);
      await running.concurrent.ready();
      await expectRightAnswer(running.concurrent, "/v1/completions", {
        max_tokens: 8,
        prompt: "a b c ".repeat(100),
      });
    });
  }

  test("no KV stays pinned", async () => {
    const usage = () =>
      Promise.all([running.prefill, running.decode].map((each) => each.metric("kv_cache_usage_perc")));
    await until(async () => (await usage()).every((used) => used === 0), "KV usage of zero", 20_000);
  });
});

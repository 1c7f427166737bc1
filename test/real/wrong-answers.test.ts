// Faults that real engines hide behind status 200: expired KV, another chat template, and a paused core.

import { once } from "node:events";
import { createServer, request as forward } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { startWatched } from "../discovery/support.ts";
import { ask, askThenLeave } from "../support/client.ts";
import { runToEnd, until } from "../support/command.ts";
import { model, realEngine } from "./engine.ts";

// NIXL's default.
const leaseMs = 30_000;
const path = "/v1/completions";
const engines = {};

beforeAll(async () => {
  const env = { VLLM_SERVER_DEV_MODE: "1" };
  engines.prefill = await realEngine("nixl", "prefill", { env });
  engines.decode = await realEngine("nixl", "decode", { env });
  engines.peer = await realEngine("nixl", "decode", { env });
  await Promise.all(Object.values(engines).map((engine) => engine.start()));
});
afterAll(() => Promise.all(Object.values(engines).map((engine) => engine.kill())));

const flagsFor = (...decodes) => [
  ...["--connector", "nixl", ...engines.prefill.flags],
  ...decodes.flatMap(({ url }) => ["--decode", url]),
];

/** Resolves once each link has given a right answer. Without `/metrics` that is no proof. */
async function proxyFor(...decodes) {
  const proxy = await startWatched(flagsFor(...decodes), { checksLinks: true });
  onTestFinished(() => proxy.kill());
  const hasAnswered = ({ state, evidence }) => state === "proven" || /answer is right/.test(evidence);
  await until(() => proxy.log().filter(hasAnswered).length >= decodes.length, "checked links", 180_000);
  return proxy;
}

/** The engine behind a server that passes on everything but `/metrics`. */
async function withoutMetrics({ url }) {
  const server = createServer((request, response) => {
    if (request.url === "/metrics") return response.writeHead(404).end();
    const { method, headers } = request;
    const onward = forward(url + request.url, { method, headers, agent: false }, (reply) => {
      const { connection, ...passed } = reply.headers;
      response.writeHead(reply.statusCode, passed).flushHeaders();
      reply.pipe(response);
    });
    request.pipe(onward).on("error", () => response.destroy());
    response.on("close", () => onward.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}` };
}

function secret(name, word, fields = {}) {
  const said = `${name}'s password is ${word}.`;
  const prompt = `${said} Again, ${said} Once more, the password is`;
  return { model, prompt, temperature: 0, max_tokens: 6, ...fields };
}

/** Each stops an engine's core, and gives the way to start it again. */
const halts = {
  async paused({ url }) {
    await fetch(`${url}/pause`, { method: "POST" });
    return () => fetch(`${url}/resume`, { method: "POST" });
  },
  frozen({ corePid }) {
    process.kill(corePid(), "SIGSTOP");
    return () => process.kill(corePid(), "SIGCONT");
  },
};

async function halt(how, engine) {
  const resume = await halts[how](engine);
  onTestFinished(resume);
  return resume;
}

test.for([
  ["paused", "with"],
  ["frozen", "without"],
])(
  "a decode engine %s past the lease, %s /metrics, answers from no other caller's KV",
  async ([how, metrics]) => {
    const { prefill, decode } = engines;
    const proxy = await proxyFor(metrics === "with" ? decode : await withoutMetrics(decode));
    const resume = await halt(how, decode);
    const alices = [false, true].map((stream) =>
      ask(proxy.url, secret("Alice", "banana", { stream }), { path }),
    );
    await sleep(leaseMs + 6000);
    // The first of these takes Alice's blocks even if the proxy holds the others back.
    await Promise.all(alices.map(() => ask(prefill.url, secret("Bob", "tiger"), { path })));
    const bobs = Array.from({ length: 8 }, () => ask(proxy.url, secret("Bob", "tiger"), { path }));
    await sleep(6000);
    await resume();
    for (const { text } of await Promise.all(alices)) expect(text).toMatch(/^ banana/);
    for (const { text } of await Promise.all(bobs)) expect(text).toMatch(/^ tiger/);
  },
);

test("legs that queue past the lease on a busy decode engine without /metrics are left alone", async () => {
  const { decode } = engines;
  const proxy = await proxyFor(await withoutMetrics(decode));
  // Without /metrics, only the tokens of streams tell a full engine from a frozen one.
  const endless = { model, prompt: "Once upon a time", max_tokens: 1000, ignore_eos: true, stream: true };
  const leaves = Array.from({ length: 4 }, () => askThenLeave(proxy.url, endless, { path }));
  await until(async () => (await decode.metric("num_requests_running")) === 4, "full slots", 60_000);
  const queued = [false, true].map((stream) =>
    ask(proxy.url, secret("Carol", "banana", { stream }), { path }),
  );
  await sleep(leaseMs + 8000);
  for (const leave of leaves) leave();
  for (const reply of await Promise.all(queued)) {
    const { attempts, total_ms } = await proxy.logOf(reply);
    expect(reply.text).toMatch(/^ banana/);
    expect(attempts).toHaveLength(1);
    expect(total_ms).toBeGreaterThan(leaseMs);
  }
});

test("a paused decode engine is named, and its idle peer serves every request", async () => {
  const { decode, peer } = engines;
  const proxy = await proxyFor(decode, peer);
  const resume = await halt("paused", decode);
  const replies = [];
  for (let turn = 0; turn < 12; turn++) {
    const body = secret(`Dave ${turn}`, "banana", { stream: turn % 2 === 0 });
    replies.push(ask(proxy.url, body, { path, signal: AbortSignal.timeout(60_000) }).catch(() => ({})));
    await sleep(1000);
  }
  const served = (await Promise.all(replies)).filter(({ text }) => text?.startsWith(" banana"));
  expect(served).toHaveLength(12);
  const stalled = async () => (await proxy.engines()).filter((each) => each.stalled).map(({ url }) => url);
  expect(await stalled()).toEqual([decode.url]);
  expect(proxy.log()).toContainEqual(
    expect.objectContaining({ url: decode.url, msg: expect.stringContaining("engine is stalled") }),
  );
  await resume();
  await until(async () => (await stalled()).length === 0, "the engine's return");
});

test("a decode engine that restarts with another chat template gets no chat, and doctor names the flag", {
  timeout: 10 * 60_000,
}, async () => {
  const { prefill, decode, peer } = engines;
  const proxy = await proxyFor(decode, peer);
  await peer.kill();
  const template =
    "<|im_start|>system\nYou are a pirate of the seven seas, who speaks only of ships, parrots and buried gold, " +
    "and who ends each and every sentence with a hearty laugh.<|im_end|>\n" +
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n";
  await peer.start(["--chat-template", template]);
  await until(async () => (await proxy.metric("engine_up")) === 3, "the restarted engine");

  const chats = Array.from({ length: 6 }, (_, turn) => ({
    model,
    messages: [{ role: "user", content: `What is the capital of France? Answer in ${turn + 2} words.` }],
    temperature: 0,
    max_tokens: 8,
  }));
  const textsFrom = async ({ url }) =>
    (await Promise.all(chats.map((chat) => ask(url, chat)))).map(({ text }) => text);
  expect.soft(await textsFrom(proxy)).toEqual(await textsFrom(prefill));

  const { code, stdout } = await runToEnd(["doctor", ...flagsFor(peer)], { limitMs: 120_000 });
  expect(stdout).toMatch(/chat_templates_differ.*pirate.*--chat-template/s);
  expect(code).toBe(1);
});

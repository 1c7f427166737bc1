import { expect } from "vitest";
import { forTerminal } from "../../src/telemetry/terminal.ts";
import { chat } from "../support/client.ts";
import { once, replyWith } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";

test("a request has one log line, reply headers and metrics", async ({ start }) => {
  const { prefill, decode, proxy, ask } = await start({ connector: "moriio" });
  prefill.misbehave = once(replyWith(500, { error: { message: "quoting the prompt" } }));
  const reply = await ask(chat("Hi", { stream: true, request_id: 'mine"\n' }));
  expect(reply.headers).toMatchObject({
    "x-pd-prefill": "prefill-0",
    "x-pd-decode": "decode-0",
    "server-timing": expect.stringMatching(/^queue;dur=[\d.]+, prefill;dur=[\d.]+, decode;dur=[\d.]+$/),
  });
  const time = expect.any(Number);
  const advertised = {
    prefill: { remote_notify_port: prefill.ports.notify },
    decode: { remote_notify_port: decode.ports.notify },
  };
  expect(await proxy.logOf(reply)).toMatchObject({
    client_request_id: 'mine"\n',
    status: 200,
    outcome: "ok",
    queue_ms: time,
    first_token_ms: time,
    total_ms: time,
    attempts: [
      { transfer_id: prefill.legs[0].params.transfer_id, failure: expect.stringContaining("status 500") },
      {
        prefill: "prefill-0",
        decode: "decode-0",
        transfer_id: decode.legs[0].params.transfer_id,
        advertised,
        prefill_ms: time,
        decode_ms: time,
      },
    ],
  });
  expect(proxy.lines.filter((line) => line.includes(reply.headers["x-request-id"]))).toHaveLength(1);
  const readable = forTerminal(JSON.stringify(await proxy.logOf(reply)));
  expect(readable).toMatch(
    /200 ok \/v1\/chat\/completions \| total \d+ ms.*status 500.*prefill-0 \(127.0.0.1 \d+ \d+\) → decode-0.*\n$/,
  );
  expect(proxy.lines.join()).not.toContain("quoting the prompt");
  expect(proxy.log().find(({ engine }) => engine === "decode-0").advertised).toMatchObject(advertised.decode);

  await ask("{");
  await ask(undefined, { path: "/a-path-of-the-callers" });
  const counts = {
    'requests_total outcome="ok"': 1,
    'requests_total route="other"': 1,
    "faults_total invalid_json": 1,
    "leg_failures_total prefill-0": 1,
    retries_total: 1,
    queue_seconds_count: 1,
    prefill_seconds_count: 1,
    first_token_seconds_count: 1,
    engine_up: 2,
  };
  for (const [series, count] of Object.entries(counts))
    expect([series, await proxy.metric(...series.split(" "))]).toEqual([series, count]);
});

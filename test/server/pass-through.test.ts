// The routes that go to one engine, and those that the operator adds.

import { randomBytes } from "node:crypto";
import { describe, expect } from "vitest";
import { audioPaths, jsonPaths, readOnlyPaths } from "../../src/api/routes/others.ts";
import { sendJson } from "../../src/simulator/generate.ts";
import { transcriptOf } from "../../src/simulator/plain-routes.ts";
import { ask, chat, interpret } from "../support/client.ts";
import { runToEnd } from "../support/command.ts";
import { test } from "../support/stack.ts";

const owned = {
  kv_transfer_params: { remote_host: "192.0.2.9" },
  ec_transfer_params: {},
  request_id: "mine",
  rid: "mine",
  bootstrap_host: "192.0.2.9",
  bootstrap_room: 1,
  routed_dp_rank: 1,
  data_parallel_rank: 1,
};
const sound = randomBytes(200_000);

async function postForm({ url }, path, fields) {
  const body = new FormData();
  body.append("file", new File([sound], 'a "b"; name=c.wav', { type: "audio/wav" }));
  for (const [name, value] of fields) body.append(name, value);
  const reply = await fetch(url + path, { method: "POST", body });
  return interpret(reply.status, Object.fromEntries(reply.headers), await reply.text());
}

const fieldsOf = ({ raw, headers }) => new Response(raw, { headers }).formData();

test("each route gets the engine's own answer, and carries no parameter, id or rank to it", async ({
  start,
}) => {
  const stack = await start();
  const { decode } = stack;
  const headers = { "x-request-id": "mine", "x-data-parallel-rank": "1", "x-override-rid": "mine" };
  const sound = { ...chat(), documents: ["a"] };
  const posts = Object.values(jsonPaths).flat();
  for (const path of [...readOnlyPaths, ...posts]) {
    const body = posts.includes(path) ? sound : undefined;
    const reply = await stack.ask(body && { ...body, ...owned }, { path, headers });
    const seen = decode.seen.at(-1);
    expect([seen.path, seen.body]).toEqual([path, body]);
    expect(JSON.stringify(seen.headers)).not.toMatch(/mine|rank/);
    expect([reply.status, reply.raw], path).toEqual([200, (await ask(decode.url, body, { path })).raw]);
    const nested = body && (await stack.ask({ ...body, vllm_xargs: { kv_transfer_params: "x" } }, { path }));
    if (nested) expect(nested.status, path).toBe(400);
  }
  await stack.expectAtRest();
});

test("a route that generates goes to no engine that needs a transfer", async ({ start }) => {
  const stack = await start({ connector: "p2p-nccl" });
  const replies = [
    await stack.ask(chat(), { path: "/generative_scoring" }),
    await postForm(stack.proxy, audioPaths[0], []),
  ];
  expect(replies.map(({ error }) => error.code)).toEqual(["cannot_disaggregate", "cannot_disaggregate"]);
  expect(stack.decode.seen).toEqual([]);
});

describe("audio", () => {
  test("arrives whole and without the proxy's own fields, streamed or not", async ({ start }) => {
    const stack = await start();
    const kept = [
      ["model", "demo"],
      ["timestamp_granularities[]", "word"],
      ["timestamp_granularities[]", "segment"],
      ["vllm_xargs", '{"other": 1}'],
    ];
    const whole = await postForm(stack.proxy, audioPaths[0], [...kept, ...Object.entries(owned)]);
    expect(whole.json).toEqual({ text: transcriptOf(sound) });
    const [[, file], ...fields] = await fieldsOf(stack.decode.seen.at(-1));
    expect([file.name.endsWith(".wav"), file.type, fields]).toEqual([true, "audio/wav", kept]);
    const streamed = await postForm(stack.proxy, audioPaths[1], [["stream", "true"]]);
    expect([streamed.isComplete, streamed.events.length, streamed.text]).toEqual([
      true,
      3,
      transcriptOf(sound),
    ]);
    await stack.expectAtRest();
  });

  test("is refused with parameters, another model or a broken form", async ({ start }) => {
    const stack = await start();
    const errorFor = async (...fields) => (await postForm(stack.proxy, audioPaths[0], fields)).error;
    const escaped = '{"kv_transfer\\u005fparams": "x"}';
    expect(await errorFor(["vllm_xargs", escaped], ["vllm_xargs", "{}"])).toMatchObject({
      code: "invalid_kv_transfer_params",
      param: "vllm_xargs.kv_transfer_params",
    });
    expect((await errorFor(["vllm_xargs", '{"a": NaN}'])).param).toBe("vllm_xargs");
    expect((await errorFor(["a b", "1"])).message).toMatch(/name is "a b"/);
    expect((await errorFor(["model", "whisper"])).code).toBe("model_not_found");

    const type = "multipart/form-data; boundary=b";
    const part = '--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n1\r\n';
    for (const [contentType, body, words] of [
      ["application/json", "{}", /no boundary/],
      [type, part, /closing boundary/],
      [type, "", /closing boundary/],
      [type, "--b\r\n\r\n1\r\n--b--", /no name/],
      [type, `${part.repeat(1001)}--b--`, /over 1000 parts/],
    ]) {
      const reply = await stack.ask(body, { path: audioPaths[0], headers: { "content-type": contentType } });
      expect([reply.status, reply.error.message]).toEqual([400, expect.stringMatching(words)]);
    }
    expect(stack.decode.seen).toEqual([]);
    await stack.expectAtRest();
  });

  test("has only the names that the proxy read, where two parsers could differ", async ({ start }) => {
    const stack = await start();
    const body =
      "preamble\r\n--b\r\ncontent-disposition: form-data; name=file; filename=a.wav\r\n\r\nx\r\n" +
      '--b\r\nContent-Disposition: form-data; name="a"\r\nContent-Disposition: form-data; name="vllm_xargs"\r\n\r\n' +
      '{"kv_transfer_params": "x"}\r\n--b--\r\n--b\r\nContent-Disposition: form-data; name="rid"\r\n\r\n1\r\n--b--';
    const headers = { "content-type": 'multipart/form-data; boundary="b"' };
    expect((await stack.ask(body, { path: audioPaths[0], headers })).status).toBe(200);
    expect(String(stack.decode.seen[0].raw).match(/ name="\w+"/g)).toEqual([' name="file"', ' name="a"']);
  });
});

describe("the operator's additions", () => {
  test.for([1, 2])(
    "reach an engine, cleaned as the others are, with %i workers",
    async (workers, { start }) => {
      const flags = [
        "--pass-through",
        "/v1/custom",
        "--pass-through",
        "/tokenize",
        "--forward-header",
        "X-Tenant",
      ];
      const stack = await start({ flags: [...flags, "--workers", String(workers)] });
      const { prefill, decode } = stack;
      const headers = { "x-tenant": "blue", "x-other": "1" };
      await stack.ask(chat(), { headers });
      for (const { legs } of [prefill, decode])
        expect([legs[0].headers["x-tenant"], legs[0].headers["x-other"]]).toEqual(["blue", undefined]);

      const respond = ({ path, body, headers }) => ({
        respond: (response) => sendJson(response, 200, { path, body, tenant: headers["x-tenant"] }),
      });
      decode.onRequest = (request) => (request.path.startsWith("/v1/custom") ? respond(request) : undefined);
      const path = "/v1/custom?a=1&a=b%20c&rid=mine";
      const expected = { path: "/v1/custom?a=1&a=b+c", tenant: "blue" };
      expect((await stack.ask(undefined, { path, headers })).json).toEqual(expected);
      expect((await stack.ask({ a: 1, ...owned }, { path, headers })).json).toEqual({
        ...expected,
        body: { a: 1 },
      });
      expect((await postForm(stack.proxy, "/v1/custom", [])).status).toBe(200);
      expect(
        (await postForm(stack.proxy, "/v1/custom", [["vllm_xargs", '{"ec_transfer_params":1}']])).status,
      ).toBe(400);
      expect((await stack.ask({}, { path: "/v1/custom/more" })).status).toBe(404);
    },
  );

  test.for([
    ["--pass-through", "/pause", /administers an engine.*\/admin\/fleet\/pause/],
    ["--pass-through", "/update_weights", /administers an engine/],
    ["--pass-through", "/invocations", /hide transfer parameters/],
    ["--pass-through", "/generate", /its own way/],
    ["--pass-through", "/metrics", /its own way/],
    ["--pass-through", "/server_info", /its key/],
    ["--pass-through", "/v1/*", /Write one exact path/],
    ["--pass-through", "/v1/../pause", /Write one exact path/],
    ["--forward-header", "X-Request-Id", /an id, a rank or a peer/],
    ["--forward-header", "x_data_parallel_rank", /an id, a rank or a peer/],
    ["--forward-header", "x-override-bootstrap-host", /an id, a rank or a peer/],
    ["--forward-header", "content-length", /own connection/],
    ["--forward-header", "x-vllm-priority", /its own rules/],
    ["--forward-header", "a: b", /Write a header's name/],
  ])("are refused at start: %s %s", async ([flag, value, words]) => {
    const engines = ["--prefill", "http://127.0.0.1:1", "--decode", "http://127.0.0.1:2"];
    const { code, stderr } = await runToEnd([...engines, flag, value]);
    expect([code, stderr]).toEqual([2, expect.stringMatching(words)]);
    expect(stderr).toContain(flag);
  });
});

// Numbers are those of the requirements on vLLM's HTTP surface.

import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { chat, chatPath } from "../support/client.ts";
import { damagedLegs, peer } from "../support/legs.ts";
import { startStack } from "../support/stack.ts";

describe("on every route", () => {
  let stack: Awaited<ReturnType<typeof startStack>>;
  beforeAll(async () => {
    stack = await startStack();
  });
  beforeEach(() => stack.forget());
  afterAll(() => stack.stop());
  const seen = () => stack.engines.flatMap((engine) => engine.seen);
  const posts = [chatPath, "/v1/completions", "/tokenize", "/detokenize"];

  test("the pass-through routes work, without their query", async () => {
    expect((await stack.ask(undefined, { path: "/v1/models?x=/../start_profile" })).json.data[0].id).toBe(
      "demo",
    );
    expect((await stack.ask(undefined, { path: "/version" })).json).toEqual({ version: "simulated" });
    const { tokens } = (await stack.ask({ prompt: "hi" }, { path: "/tokenize" })).json;
    expect((await stack.ask({ tokens }, { path: "/detokenize" })).json.prompt).toBe("hi");
    expect(seen().map(({ path }) => path)).toEqual(["/version", "/tokenize", "/detokenize"]);
  });

  test.each([
    "POST /invocations",
    "POST /start_profile",
    "POST /v1/load_lora_adapter",
    "POST /v1/chat/completions/batch",
    "POST /v1/chat/completions/../../../start_profile",
    "POST /tokenize/%2e%2e/scale_elastic_ep",
    "POST /tokenize;/../sleep",
    "POST //start_profile",
    "POST /%zz",
    "GET /server_info",
    "GET /v1/chat/completions",
    "DELETE /v1/models",
    "OPTIONS /start_profile",
  ])("%s is closed", async (line) => {
    const socket = connect(new URL(stack.proxy.url).port, "127.0.0.1");
    socket.write(`${line} HTTP/1.1\r\nhost: x\r\nconnection: close\r\ncontent-length: 2\r\n\r\n{}`);
    expect(await text(socket)).toMatch(/^HTTP\/1.1 404.*"not_found"/s);
    expect(seen()).toEqual([]);
  });

  test.each([
    "",
    "[]",
    "null",
    '{"a":1}{}',
    '{"a":NaN}',
    '{"a":1,}',
    '{"a":"\n"}',
    Buffer.from('{"a":1}', "utf16le"),
    Buffer.from('{"a":"\xe9"}', "latin1"),
  ])("%j is refused", async (body) => {
    for (const path of posts) expect((await stack.ask(body, { path })).error.code).toBe("invalid_json");
    expect(seen()).toEqual([]);
  });

  test.each([
    '"vllm_xargs":{"kv_transfer_params":"x"}',
    '"vllm_xargs":{"ec_transfer_params":[1]}',
    '"vllm\\u005fxargs":{"kv_transfer\\u005fparams":1}',
    '"vllm_xargs":{"kv_transfer_params":1},"vllm_xargs":{}',
    '"sampling_params":{"extra_args":{"kv_transfer_params":{}}}',
  ])("%s is refused", async (member) => {
    for (const path of posts) {
      expect((await stack.ask(`{"prompt":"a","n":2,${member}}`, { path })).error.code).toBe(
        "invalid_kv_transfer_params",
      );
    }
    expect(seen()).toEqual([]);
  });

  test.each(posts.flatMap((path) => [1, 2].map((n) => [path, n])))(
    "%s with n = %i passes on no parameters, id or rank",
    async (path, n) => {
      const members = [
        '"kv_transfer\\u005fparams":{"smuggled":1}',
        '"kv_transfer_params":null',
        '"ec_transfer_params":{"smuggled":1}',
        '"request_id":"smuggled"',
        '"request\\u005fid":"smuggled"',
      ];
      const headers = {
        "x-request-id": "smuggled",
        "x-data-parallel-rank": "7",
        "x-other": "smuggled",
        traceparent: "kept",
      };
      const reply = await stack.ask(`{"prompt":"a","n":${n},"vllm_xargs":{"kept":1},${members}}`, {
        path,
        headers,
      });
      expect(reply.status).toBe(200);
      for (const { raw, body, headers } of seen()) {
        expect(`${raw}${JSON.stringify(headers)}`).not.toMatch(/smuggled|parallel-rank/);
        expect([body.vllm_xargs, headers.traceparent, headers["x-request-id"]]).toEqual([
          { kept: 1 },
          "kept",
          expect.stringMatching(`^${reply.headers["x-pd-request-id"]}(-2)?$`),
        ]);
      }
    },
  );

  test.each([{ n: "2" }, { n: 0 }, { stream: "true" }, { stream: 1 }, { use_beam_search: "yes" }])(
    "%j is refused",
    async (fields) => {
      expect((await stack.ask(chat("Hi", fields))).error).toMatchObject({
        code: "invalid_request",
        param: Object.keys(fields)[0],
      });
      expect(seen()).toEqual([]);
    },
  );

  test("a body is read whatever its content type says", async () => {
    for (const type of ["application/x-www-form-urlencoded", "text/plain", undefined]) {
      expect((await stack.ask(chat(), { headers: { "content-type": type } })).text).toBe(answerTo(chat()));
    }
  });
});

const naming = {
  mooncake: ({ ports, engineId }) => ({
    remote_bootstrap_addr: `http://localhost:${ports.bootstrap}`,
    remote_engine_id: engineId,
  }),
  nixl: ({ ports }) => ({ remote_host: "127.0.0.1", remote_port: ports.sideChannel }),
  moriio: ({ ports }) => ({
    ...peer,
    remote_host: "127.0.0.1",
    remote_handshake_port: `${ports.handshake}`,
    remote_notify_port: ports.notify,
  }),
};

describe.each(Object.keys(naming))("a caller's parameters under %s", (connector) => {
  let stack: Awaited<ReturnType<typeof startStack>>;
  beforeAll(async () => {
    const words = ({ words, ports }) =>
      ports.sideChannel ? [...words, `remote_port=${ports.sideChannel}`] : words;
    stack = await startStack({ connector, prefills: 2, words });
  });
  beforeEach(() => stack.forget());
  afterAll(() => stack.stop());
  const askWith = (kv_transfer_params) => stack.ask(chat("Hi", { kv_transfer_params }));

  test("choose the prefill engine that they name, and are not forwarded", async () => {
    for (const index of [1, 1, 0, 0]) {
      const reply = await askWith({ ...naming[connector](stack.prefills[index]), theirs: 1 });
      expect(reply).toMatchObject({
        text: answerTo(chat("Hi")),
        headers: { "x-pd-prefill": `prefill-${index}` },
      });
    }
    expect(stack.legs().filter(({ params }) => "theirs" in params)).toEqual([]);
  });

  test("that are malformed, ready-made or name a stranger reach no engine", async () => {
    const sound = naming[connector](stack.prefill);
    const stranger = naming[connector]({
      ports: { bootstrap: 1, sideChannel: 1, handshake: 1, notify: 2 },
      engineId: "e",
    });
    expect((await askWith(stranger)).error.code).toBe("unknown_kv_peer");
    expect((await askWith({ ...sound, do_remote_prefill: true })).error.message).toContain("pd-proxy guard");
    for (const params of [
      "text",
      5,
      [sound],
      false,
      ...damagedLegs(connector, "decode", sound).map(({ params }) => params),
    ]) {
      expect((await askWith(params)).status).toBe(400);
    }
    expect(stack.legs()).toEqual([]);
  });
});

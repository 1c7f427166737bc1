import { connect } from "node:net";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { request } from "undici";
import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { askThenLeave, chat, chatPath, open, read } from "../support/client.ts";
import { until } from "../support/command.ts";
import { silence } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";

function sendRaw({ proxy }, bytes) {
  const socket = connect(new URL(proxy.url).port, "127.0.0.1");
  socket.write(bytes);
  return socket;
}

const head = (length) => `POST ${chatPath} HTTP/1.1\r\nhost: x\r\ncontent-length: ${length}\r\n\r\n`;

function endless(contentType, piece, progress = { sent: 0 }) {
  return {
    respond(response) {
      response.writeHead(200, { "content-type": contentType });
      const pump = () => {
        do progress.sent += piece.length;
        while (response.write(piece));
      };
      response.on("drain", pump);
      pump();
    },
  };
}

describe.concurrent("limits", () => {
  test("a body past a limit of size, nesting or members gets 413", async ({ start }) => {
    const stack = await start({ flags: ["--max-body-size", "1MiB"] });
    const sized = (bytes) => JSON.stringify(chat()).padEnd(bytes);
    expect((await stack.ask(sized(2 ** 20))).status).toBe(200);
    stack.forget();
    const chunked = request(stack.proxy.url + chatPath, {
      method: "POST",
      body: Readable.from([sized(2 ** 20), " "]),
    });
    const replies = [
      await read(await chunked),
      await stack.ask(sized(2 ** 20 + 1)),
      await stack.ask(sized(2 ** 23)),
      await stack.ask(`{"a":${"[".repeat(100_000)}`),
      await stack.ask(`{${'"a":0,'.repeat(100_000)}"a":0}`),
      await stack.ask(`{${'"vllm_xargs":{},'.repeat(5)}"prompt":"a"}`),
      await stack.ask(chat("Hi", { stop: ["x".repeat(300_000)] })),
    ];
    for (const reply of replies) expect([reply.status, reply.error.code]).toEqual([413, "body_too_large"]);
    expect(stack.legs()).toEqual([]);
    await stack.expectAtRest();
  });

  test("slow, oversized or malformed HTTP is answered in the API's shape", async ({ start }) => {
    const stack = await start({ flags: ["--header-timeout", "0.3", "--upload-timeout", "1"] });
    const answers = [
      "POST / HTTP/1.1\r\n",
      `${head(100)}{`,
      `GET / HTTP/1.1\r\nx: ${"x".repeat(20_000)}`,
      "nonsense\r\n\r\n",
    ].map((bytes) => text(sendRaw(stack, bytes)));
    const codes = (await Promise.all(answers)).map(
      (answer) => JSON.parse(answer.split("\r\n\r\n")[1]).error.code,
    );
    expect(codes).toEqual(["upload_timeout", "upload_timeout", "headers_too_large", "invalid_request"]);
    await stack.expectAtRest();
  });

  test("a large body gets the room that a stalled upload held, once that ends", async ({ start }) => {
    const stack = await start({ flags: ["--max-body-size", "4MiB", "--max-held-bytes", "8MiB"] });
    const stalled = sendRaw(stack, `${head(2 ** 22)}${" ".repeat(2 ** 22 - 1)}`);
    await until(async () => (await stack.proxy.metric("held_bytes")) === 2 ** 22);
    const large = stack.ask(JSON.stringify(chat()).padEnd(2 ** 22));
    await until(async () => (await stack.proxy.metric("held_bytes")) > 2 ** 22);
    expect((await stack.ask(chat())).status).toBe(200);
    expect(stack.prefill.legs).toHaveLength(1);
    stalled.destroy();
    expect((await large).status).toBe(200);
    await stack.expectAtRest();
  });

  test("requests queue in order, time out there, and are refused past the queue", async ({ start }) => {
    const stack = await start({
      flags: ["--max-in-flight", "1", "--max-queued", "2", "--queue-timeout", "2"],
    });
    const queued = (count) => until(async () => (await stack.proxy.metric("requests_queued")) === count);
    stack.prefill.misbehave = ({ body }) => (body.messages[0].content === "stuck" ? silence : undefined);
    const leave = askThenLeave(stack.proxy.url, chat("stuck"));
    await until(() => stack.prefill.legs.length === 1);
    expect((await stack.ask(chat())).error).toMatchObject({
      code: "engine_timeout",
      message: expect.stringContaining("in the queue"),
    });
    const waiting = [];
    for (const content of ["first", "second"]) await queued(waiting.push(stack.ask(chat(content))));
    expect(await stack.ask(chat())).toMatchObject({ status: 429, headers: { "retry-after": "1" } });
    leave();
    await Promise.all(waiting);
    expect(stack.decode.legs.map(({ body }) => body.messages[0].content)).toEqual(["first", "second"]);
    await stack.expectAtRest();
  });

  test("a reader that stops holds back its own engine stream and no other", async ({ start }) => {
    const stack = await start({ flags: ["--idle-timeout", "1.5"] });
    const progress = { sent: 0 };
    const event = `data: {"choices":[{"text":"${"x".repeat(8000)}"}]}\n\n`;
    stack.decode.misbehave = ({ body }) =>
      body.stream ? endless("text/event-stream", event, progress) : undefined;
    const { body } = await open(stack.proxy.url, chat("Hi", { stream: true }));
    const stalledAt = await until(async () => {
      const { sent } = progress;
      await sleep(2000);
      return progress.sent === sent && sent;
    });
    expect((await stack.ask(chat())).text).toBe(answerTo(chat()));
    let received = 0;
    for await (const { length } of body) {
      received += length;
      if (received > 2 * stalledAt) break;
    }
    expect(received).toBeGreaterThan(2 * stalledAt);
  });

  test("pipelined requests are answered in order, and leave nothing behind when their caller goes", async ({
    start,
  }) => {
    const stack = await start({ decode: { pace: { tokenMs: 20 } } });
    const body = JSON.stringify(chat("Hi", { stream: true }));
    const requests = `${head(body.length)}${body}GET /health HTTP/1.1\r\nhost: x\r\n\r\n`.repeat(2);
    const answers = await text(
      sendRaw(stack, `${requests}GET /version HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n`),
    );
    expect(answers.match(/DONE|"ok"|simulated/g)).toEqual(["DONE", '"ok"', "DONE", '"ok"', "simulated"]);
    const leaving = sendRaw(stack, requests);
    await until(() => stack.decode.legs.length > 2);
    leaving.destroy();
    await stack.expectAtRest();
  });

  test("an endless reply or event is cut off", async ({ start }) => {
    const stack = await start({ flags: ["--max-reply-size", "1MiB"] });
    for (const [engine, type] of [
      [stack.prefill, "application/json"],
      [stack.decode, "application/json"],
      [stack.decode, "text/event-stream"],
    ]) {
      stack.forget();
      engine.misbehave = () => endless(type, "x".repeat(65_536));
      expect((await stack.ask(chat("Hi", { stream: true }))).error.message).toContain("--max-reply-size");
    }
    await until(
      async () => (await stack.proxy.metric("held_bytes")) + (await stack.proxy.metric("engine_load")) === 0,
    );
  });
});

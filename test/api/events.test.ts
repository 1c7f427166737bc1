import * as fc from "fast-check";
import { expect, test } from "vitest";
import { ByteBudget } from "../../src/api/byte-budget.ts";
import { openAi } from "../../src/api/dialect.ts";
import { EventFramer, readEvents } from "../../src/api/events.ts";
import { plainReader } from "../../src/api/replies.ts";

const reader = plainReader(openAi);

test("however a stream is cut into chunks, whole events come out, byte for byte and at once", async () => {
  const holds = (texts, ending, sizes) => {
    const events = texts.map((text) =>
      Buffer.from(`data: ${JSON.stringify(text)}${ending}${ending}`).toString("latin1"),
    );
    const stream = Buffer.from(events.join(""), "latin1");
    const budget = new ByteBudget(1e6);
    const framer = new EventFramer(budget, 1e6);
    let output = "";
    for (let at = 0, turn = 0; at < stream.length; turn++) {
      const chunk = stream.subarray(at, at + sizes[turn % sizes.length]);
      at += chunk.length;
      output += framer.push(chunk);
      expect(output).toBe(
        events.filter((_, index) => events.slice(0, index + 1).join("").length <= at).join(""),
      );
    }
    expect(budget.buffered).toBe(0);
  };
  const sizes = fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1 });
  await fc.assert(
    fc.property(fc.array(fc.string({ unit: "grapheme" })), fc.constantFrom("\n", "\r\n"), sizes, holds),
    { seed: 7, numRuns: 300 },
  );
});

test.each([
  "error",
  "[DONE]",
  '"error": {}',
  "data: [DONE]\n\n",
  '"usage":{',
  "abort",
  '"finish_reason":"abort"',
  "$&",
])("a token that reads %j is only a token", (content) => {
  const event = `data: ${JSON.stringify({ choices: [{ delta: { content } }] })}\n\n`;
  expect(readEvents(event, reader, true)).toEqual({
    text: event,
    hasData: true,
  });
});

test.each([
  '{"error": {"message": "x", "code": 500}}',
  '{"error":"x"}',
  '{"object":"error","message":"x"}',
  '{"choices":[{"finish_reason":"abort"}]}',
])("%s is an error, and what follows it is dropped", (data) => {
  const batch = readEvents(`data: {"choices":[]}\n\ndata: ${data}\n\ndata: [DONE]\n\n`, reader, true);
  expect(batch).toMatchObject({ text: 'data: {"choices":[]}\n\n', end: { message: expect.any(String) } });
});

test("parameters are removed from an event", () => {
  const { text } = readEvents('data: {"id":"a","kv_transfer_params":{"remote_host":"h"}}\n\n', reader, true);
  expect(text).toBe('data: {"id":"a"}\n\n');
});

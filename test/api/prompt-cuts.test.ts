import { expect, test } from "vitest";
import { BodyIndex } from "../../src/api/body-index.ts";
import { cutByTokens, cutByTurns } from "../../src/api/prompt-cuts.ts";

const indexOf = (json, space) => new BodyIndex(Buffer.from(JSON.stringify(json, null, space)));
const messages = Array.from({ length: 20 }, (_, at) => ({
  role: "user",
  content: [{ text: '"}],'.repeat(at) }],
}));

test.for([0, 2])("a cut by turns leaves whole leading turns, wherever it falls (indent %i)", (space) => {
  const body = indexOf({ messages }, space);
  const lengths = new Set();
  for (let rest = 100; rest < body.bytes.length; rest += 7) {
    const edits = cutByTurns(body, "messages", rest);
    const kept = edits && JSON.parse(body.edited(edits)).messages;
    if (kept) expect(kept).toEqual(messages.slice(0, kept.length));
    lengths.add(kept?.length);
  }
  expect(lengths).toEqual(new Set([undefined, ...Array.from({ length: 19 }, (_, at) => at + 1)]));
});

test.for([["text"], [[]], [[1, 2, 3]]])("%j has no turns to cut at", ([input]) => {
  expect(cutByTurns(indexOf({ input }), "input", 3)).toBeUndefined();
});

test("a prompt with media is not cut by tokens", () => {
  const content = [{ type: "image_url", image_url: { url: "https://example.com/a.png" } }];
  expect(cutByTokens(indexOf({ messages: [{ content }] }), 10)).toBeUndefined();
  expect(cutByTokens(indexOf({ messages }), 9.5)).toEqual({
    truncate_prompt_tokens: 10,
    truncation_side: "right",
  });
});

import { expect, test } from "vitest";
import { sizeOfBlocks } from "../../src/api/prompt-blocks.ts";
import { promptIn } from "./rig.ts";

const words = (topic, count = 200) => Array.from({ length: count }, (_, at) => `${topic} ${at}`).join(" ");
const user = (content) => ({ role: "user", content });
const tool = (name) => ({ type: "function", function: { description: words("does"), name } });
const image = (last) => ({
  type: "image_url",
  image_url: { url: `data:image/png;base64,${"A".repeat(99_999)}${last}` },
});

function blocksInCommon(one, other) {
  const [first, second] = [promptIn(one).blocks, promptIn(other).blocks];
  return first.filter((hash, at) => hash === second[at]).length;
}

const ids = Array.from({ length: 500 }, (_, id) => 7 * id);
const turn = [user(words("first"))];
const nextTurn = [...turn, { role: "assistant", content: "Yes." }, user(words("second"))];

test.for([
  ["messages", turn, nextTurn],
  ["input", turn, nextTurn],
  ["prompt", words("text"), words("text", 400)],
  ["text", words("text"), words("text", 400)],
  ["prompt", ids, [...ids, ...ids]],
  ["token_ids", ids, [...ids, ...ids]],
  ["input_ids", ids, [...ids, ...ids]],
])("the next turn of %s matches all of the last, in any order of members", ([key, last, next]) => {
  const shared = { model: "m", tools: [tool("a")] };
  const first = { ...shared, [key]: last, temperature: 0 };
  const second = Object.fromEntries(Object.entries({ ...shared, stream: true, [key]: next }).reverse());
  expect(blocksInCommon(first, second)).toBe(promptIn(first).blocks.length);
  expect(promptIn(second).blocks.length).toBeGreaterThan(promptIn(first).blocks.length);
});

test.for([
  [{ model: "other" }],
  [{ cache_salt: "salt" }],
  [{ tools: [tool("b")] }],
  [{ chat_template_kwargs: { thinking: true } }],
  [{ system: "Be brief." }],
  [{ instructions: "Be brief." }],
])("nothing matches after a change to %j", ([change]) => {
  const body = {
    model: "m",
    [change.instructions ? "input" : "messages"]: turn,
    ...(change.tools && { tools: [tool("a")] }),
  };
  expect(blocksInCommon(body, { ...body, ...change })).toBe(0);
});

test("an image counts as a short text, and its last byte tells it from another", () => {
  const showing = (last) => ({ messages: [...turn, user([image(last)]), user(words("after"))] });
  expect(promptIn(showing("A")).size).toBeLessThan(10_000);
  expect(blocksInCommon(showing("A"), showing("B"))).toBeLessThanOrEqual(
    promptIn({ messages: turn }).blocks.length + 1,
  );
  expect(blocksInCommon(showing("A"), showing("B"))).toBeGreaterThan(0);
});

test("a long text without quotes is not taken for an image", () => {
  expect(promptIn({ prompt: "A".repeat(100_000) }).size).toBeGreaterThan(100_000);
});

test("a change to any one byte of a text ends the match at its block", () => {
  const prompt = words("text", 100);
  const { blocks } = promptIn({ prompt });
  for (let at = 0; at < sizeOfBlocks(blocks.length) - 1; at++) {
    const shared = blocksInCommon({ prompt }, { prompt: `${prompt.slice(0, at)}#${prompt.slice(at + 1)}` });
    // The opening quote is hashed too.
    expect([sizeOfBlocks(shared) <= at + 1, at + 1 < sizeOfBlocks(shared + 1)]).toEqual([true, true]);
  }
});

test("the same value under another setting matches nothing", () => {
  expect(blocksInCommon({ cache_salt: "a", messages: turn }, { lora_path: "a", messages: turn })).toBe(0);
});

const text = (text, more = {}) => ({ type: "text", text, ...more });
const billing = (hash) =>
  `x-anthropic-billing-header: cc_version=2.1.92.${hash}; cc_entrypoint=cli; cch=${hash};`;

test.for([
  ["a block of its own", (line) => ({ system: [text(line), text(words("rules"))], messages: turn })],
  ["a chat's first line", (line) => ({ messages: [{ role: "system", content: `${line}\nRules` }, ...turn] })],
])("Claude Code's billing line as %s spoils no match", ([, bodyWith]) => {
  expect(promptIn(bodyWith(billing("a1"))).blocks).toEqual(promptIn(bodyWith(billing("b2c3"))).blocks);
  expect(blocksInCommon(bodyWith(`${billing("a")}\nOne`), bodyWith(`${billing("a")}\nTwo`))).toBe(0);
});

test("a cache_control mark changes nothing, wherever it stands", () => {
  const mark = { cache_control: { type: "ephemeral", ttl: "1h" } };
  const markedAt = (marked, withMark) => ({
    messages: Array.from({ length: 40 }, (_, at) => {
      const block = text(words("turn", at));
      return user([marked.includes(at) ? withMark(block) : block]);
    }),
  });
  const { size, blocks } = promptIn(markedAt([]));
  for (let at = 0; at < 39; at++) {
    for (const withMark of [(block) => ({ ...block, ...mark }), (block) => ({ ...mark, ...block })])
      expect(promptIn(markedAt([at, at + 1], withMark))).toMatchObject({ size, blocks });
  }
});

test("text that quotes a mark is still text", () => {
  const quoting = (type) => ({ messages: [user(`,"cache_control":{"type":"${type}"} ${words("then")}`)] });
  expect(blocksInCommon(quoting("a"), quoting("b"))).toBe(0);
});

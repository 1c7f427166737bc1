import * as fc from "fast-check";
import { expect, test } from "vitest";
import { BodyIndex } from "../../src/api/body-index.ts";

const seeded = { seed: 20270104, numRuns: 1500 };
const space = fc.constantFrom("", "", " ", "\n", "\r\n\t", "\n    ", " ".repeat(10));
const key = fc.oneof(
  fc.constantFrom("a", "stream", "kv_transfer_params", "__proto__", ""),
  fc.string({ unit: "binary" }),
);
const escapeAll = (text) =>
  `"${text.replace(/[\s\S]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)}"`;
const anyValue = fc
  .tuple(fc.jsonValue({ stringUnit: "binary" }), fc.nat(2))
  .map(([json, indent]) => JSON.stringify(json, null, indent));
const tokenIds = fc
  .tuple(
    fc.array(fc.oneof(fc.nat(120), fc.nat(200_000), fc.integer()), { minLength: 4 }),
    fc.constantFrom(",", ", "),
  )
  .map(([ids, separator]) => `[${ids.join(separator)}]`);
const base64 = fc
  .array(fc.base64String({ minLength: 200, maxLength: 400 }), { minLength: 1, maxLength: 3 })
  .map((lines) => JSON.stringify(lines.join("\n")));
const value = fc.oneof({ arbitrary: anyValue, weight: 3 }, tokenIds, base64);
const member = fc
  .tuple(space, key, fc.boolean(), space, space, value, space)
  .map(
    ([a, name, escaped, b, c, json, d]) =>
      `${a}${escaped ? escapeAll(name) : JSON.stringify(name)}${b}:${c}${json}${d}`,
  );
const object = fc
  .tuple(space, fc.array(member, { maxLength: 6 }), space)
  .map(([a, members, b]) => `${a}{${members.join(",")}${b}}${a}`);

const parsed = (index) => Object.fromEntries(index.members.map(({ key }) => [key, index.value(key)]));
const edited = (text, edits) => Buffer.concat(new BodyIndex(Buffer.from(text)).edit(edits)).toString();

function outcome(read) {
  try {
    return JSON.stringify(read());
  } catch (error) {
    if (error instanceof SyntaxError || error.code === "invalid_json") return "refused";
    throw error;
  }
}

test("finds the members that JSON.parse does, with escaped and duplicate keys", async () => {
  const agrees = (text) => {
    expect(JSON.stringify(parsed(new BodyIndex(Buffer.from(text))))).toBe(JSON.stringify(JSON.parse(text)));
  };
  await fc.assert(fc.property(object, agrees), seeded);
});

test("refuses exactly the damaged bodies that JSON.parse refuses", async () => {
  const insert = fc.constantFrom("", ...'"\\{}[],:0-+.eEu\n\x00\x1f tn/');
  const agrees = (text, position, removed, inserted) => {
    const at = position % text.length;
    const bytes = Buffer.from(text.slice(0, at) + inserted + text.slice(at + removed));
    const expected = bytes.toString().trimStart().startsWith("{")
      ? outcome(() => JSON.parse(bytes.toString()))
      : "refused";
    expect(outcome(() => parsed(new BodyIndex(bytes)))).toBe(expected);
  };
  await fc.assert(fc.property(object, fc.nat(), fc.nat(2), insert, agrees), { ...seeded, numRuns: 6000 });
});

test("bodies that are indexed in slices, at the same time, give what they give whole", async () => {
  const agrees = async (texts, sliceBytes, cut) => {
    const bodies = texts.map((text, at) => Buffer.from(at === 0 ? text.slice(0, cut) : text));
    const settled = async (index) =>
      Promise.resolve()
        .then(index)
        .then(
          ({ members }) => members,
          ({ message }) => message,
        );
    const sliced = await Promise.all(
      bodies.map((bytes) => settled(() => BodyIndex.gradually(bytes, sliceBytes))),
    );
    expect(sliced).toEqual(await Promise.all(bodies.map((bytes) => settled(() => new BodyIndex(bytes)))));
  };
  const property = fc.asyncProperty(
    fc.array(object, { minLength: 3, maxLength: 3 }),
    fc.integer({ min: 1, max: 40 }),
    fc.nat(300),
    agrees,
  );
  await fc.assert(property, { ...seeded, numRuns: 200 });
});

test("an edit drops every copy of its keys and changes nothing else", async () => {
  const agrees = (text) => {
    const { stream: _, ...expected } = { ...JSON.parse(text), kv_transfer_params: { b: 1 } };
    const result = edited(text, { stream: undefined, kv_transfer_params: { b: 1 } });
    expect(Object.entries(JSON.parse(result)).sort()).toEqual(Object.entries(expected).sort());
    expect(
      new BodyIndex(Buffer.from(result)).members.filter(({ key }) => key === "kv_transfer_params"),
    ).toHaveLength(1);
  };
  await fc.assert(fc.property(object, agrees), seeded);
});

test("every byte value is judged rightly at every position of a stride", () => {
  const paddings = Array.from({ length: 33 }, (_, size) => ["x".repeat(size), "x".repeat(256 + size)]).flat();
  for (let byte = 0; byte < 128; byte++) {
    for (const padding of ["é", "東", ...paddings]) {
      const text = `{"a":"${padding}${String.fromCharCode(byte)}n${"x".repeat(70)}"}`;
      expect(outcome(() => parsed(new BodyIndex(Buffer.from(text))))).toBe(outcome(() => JSON.parse(text)));
    }
  }
});

test("names that differ in one letter are told apart, however often they come", () => {
  const names = [..."abcdefgh"].map((_, at) => `${"abcdefgh".slice(0, at)}_${"abcdefgh".slice(at + 1)}`);
  const bytes = Buffer.from(`{${[...names, ...names].map((name) => `"${name}":1`).join()}}`);
  expect(new BodyIndex(bytes).members.map(({ key }) => key)).toEqual([...names, ...names]);
});

test("an edit inserts a Buffer as it is, in any position", () => {
  const json = Buffer.from("1.0");
  expect(edited("{}", { a: json, b: 2, c: json, d: json })).toBe('{"a":1.0,"b":2,"c":1.0,"d":1.0}');
});

test("large members are sent as slices of the original", () => {
  const bytes = Buffer.from(JSON.stringify({ prompt: "x".repeat(100_000), stream: true }));
  expect(new BodyIndex(bytes).edit({ stream: false })[0].buffer).toBe(bytes.buffer);
});

test("a byte order mark is skipped", () => {
  expect(edited('\ufeff{"a":1}', {})).toBe('{"a":1}');
});

test.each([
  ["nesting", `{"a":${"[".repeat(256)}${"]".repeat(256)}}`, "256 levels"],
  ["members", `{${'"a":1,'.repeat(10_000)}"a":1}`, "10000 members"],
])("%s past the limit is too large", (_name, text, message) => {
  expect(() => new BodyIndex(Buffer.from(text))).toThrow(message);
});

import { expect, test } from "vitest";
import { Decimal, parseParams } from "../../src/connectors/params/parse.ts";

test.for([
  ['{"a":1,"host":"192.0.2.1","id":"1e5"}', { a: 1, host: "192.0.2.1", id: "1e5" }],
  ['{"a" :\n 1.0,"b":2}', { a: new Decimal("1"), b: 2 }],
  [
    '{"a":[[1,-2E1],[true,3]]}',
    {
      a: [
        [1, new Decimal("-20")],
        [true, 3],
      ],
    },
  ],
  ['{"a":1.0,"a":1}', { a: 1 }],
  ['{"a":1,"\\u0061":1.5}', { a: new Decimal("1.5") }],
  ['{"a":"tcp://[::1.2]:5,6.0","b":7}', { a: "tcp://[::1.2]:5,6.0", b: 7 }],
])("%s has decimals where Python would read floats", ([text, expected]) => {
  expect(parseParams(Buffer.from(text))).toStrictEqual(expected);
});

test("repeats of a key count towards the limit", () => {
  expect(() => parseParams(Buffer.from(`{${'"a":1,'.repeat(64)}"a":1}`))).toThrow("64 keys");
});

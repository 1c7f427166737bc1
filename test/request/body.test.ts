import { expect, test } from "vitest";
import { BodyIndex } from "../../src/api/body-index.ts";
import { BufferedBytes } from "../../src/api/buffered-bytes.ts";
import { ByteBudget } from "../../src/api/byte-budget.ts";
import { Body } from "../../src/request/body.ts";

function uploaded() {
  const budget = new ByteBudget(1000);
  const buffer = new BufferedBytes(budget, 1000);
  buffer.append(Buffer.from('{"a":1}'));
  return { budget, buffer, body: Body.from(new BodyIndex(buffer.bytes), buffer) };
}

test("a body's memory is freed with its last share", () => {
  const { budget, body } = uploaded();
  const share = body.share();
  body.release();
  expect([budget.buffered, share.index.value("a")]).toEqual([7, 1]);
  share.release();
  expect(budget.buffered).toBe(0);
});

test.each([
  ["read", (body) => body.index],
  ["shared", (body) => body.share()],
  ["released again", (body) => body.release()],
])("a released share cannot be %s, even while another lives", (_, misuse) => {
  const { body } = uploaded();
  const other = body.share();
  body.release();
  expect(() => misuse(body)).toThrow("after its release");
  expect(other.index.value("a")).toBe(1);
});

test.each([
  ["read", (buffer) => buffer.bytes],
  ["added to", (buffer) => buffer.append(Buffer.from("x"))],
  ["released again", (buffer) => buffer.release()],
])("a released buffer cannot be %s", (_, misuse) => {
  const { buffer } = uploaded();
  buffer.release();
  expect(() => misuse(buffer)).toThrow("after its release");
});

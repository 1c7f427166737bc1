// What shapes a request's prompt, as a size and a chain of hashes. Nothing is parsed.

import type { BodyIndex } from "./body-index.ts";
import { findIgnored } from "./prompt-ignored.ts";
import { findMedia } from "./prompt-media.ts";
import { hashSample, hashSpan } from "./span-hash.ts";

// Each list fixes the order, whatever the body's own is.

/** A difference in any of these leaves two prompts nothing in common. */
const settingKeys = [
  "model",
  "cache_salt",
  "lora_path",
  "extra_key",
  "chat_template",
  "chat_template_kwargs",
  "reasoning_effort",
  "mm_processor_kwargs",
];
/** So does one in these, which also take up tokens. */
const preambleKeys = ["tools", "documents"];

/** An image counts as about a thousand tokens of text. */
const mediaSize = 4096;

/** These cover 8 MB, about two million tokens. Hashing more would only hold up other requests. */
const mostBlocks = 1000;

/** Blocks grow, so that a short prompt is matched finely and a long one needs few hashes. */
export const sizeOfBlocks = (count: number): number => 8 * count * (count + 7);

/** A span of the body. Only text can match in part. `cut` is text that goes on after a gap. */
interface Piece {
  readonly kind: "text" | "cut" | "whole" | "media";
  readonly start: number;
  readonly end: number;
  readonly size: number;
  /** Tells apart equal values under different keys. */
  readonly salt: number;
}

const piece = (kind: Piece["kind"], start: number, end: number, size = end - start, salt = 0): Piece => ({
  kind,
  start,
  end,
  size,
  salt,
});

export class Prompt {
  /** In bytes of text. */
  readonly size: number;
  readonly #body: Buffer;
  readonly #pieces: Piece[];
  #blocks: number[] | undefined;

  constructor(body: BodyIndex, promptKeys: readonly string[], dropsBillingLine: boolean) {
    this.#body = body.bytes;
    this.#pieces = piecesOf(body, promptKeys, dropsBillingLine);
    this.size = this.#pieces.reduce((sum, { size }) => sum + size, 0);
  }

  /** A hash for each whole block, of the prompt up to that block's end. Computed on first use. */
  get blocks(): readonly number[] {
    this.#blocks ??= hashBlocks(this.#body, this.#pieces);
    return this.#blocks;
  }
}

function piecesOf(body: BodyIndex, promptKeys: readonly string[], dropsBillingLine: boolean): Piece[] {
  const pieces: Piece[] = [];
  settingKeys.forEach((key, position) => {
    const member = body.member(key);
    if (member) pieces.push(piece("whole", member.valueStart, member.end, 0, position + 1));
  });
  for (const key of preambleKeys) {
    const member = body.member(key);
    if (member) pieces.push(piece("whole", member.valueStart, member.end));
  }
  for (const key of promptKeys) {
    const member = body.member(key);
    if (!member) continue;
    const { valueStart, end } = member;
    const addText = (start: number, end: number) => {
      let at = start;
      for (const [from, to] of findIgnored(body.bytes.subarray(start, end), dropsBillingLine)) {
        pieces.push(piece("cut", at, start + from));
        at = start + to;
      }
      pieces.push(piece("text", at, end));
    };
    let at = valueStart;
    for (const [from, to] of findMedia(body.bytes.subarray(valueStart, end))) {
      addText(at, valueStart + from);
      pieces.push(piece("media", valueStart + from, valueStart + to, mediaSize));
      at = valueStart + to;
    }
    // The closing bracket or quote is where the next turn goes on.
    addText(at, end - 1);
  }
  return pieces;
}

const viewOf = ({ buffer, byteOffset, length }: Buffer) => new DataView(buffer, byteOffset, length);

function hashBlocks(body: Buffer, pieces: readonly Piece[]): number[] {
  const bytes = viewOf(body);
  const blocks: number[] = [];
  let hash = 0;
  let sizeBefore = 0;
  // A hash depends on where its spans begin, so the text on both sides of a gap is hashed as one.
  const carried: Buffer[] = [];
  const withText = (hash: number, start: number, end: number) => {
    if (carried.length === 0) return hashSpan(hash, bytes, start, end);
    const joined = Buffer.concat([...carried.splice(0), body.subarray(start, end)]);
    return hashSpan(hash, viewOf(joined), 0, joined.length);
  };
  for (const { kind, start, end, size, salt } of pieces) {
    const isText = kind === "text" || kind === "cut";
    if (!isText) hash = (kind === "media" ? hashSample : hashSpan)(hash ^ salt, bytes, start, end);
    let at = isText ? start : end;
    while (sizeOfBlocks(blocks.length + 1) <= sizeBefore + size) {
      const next = isText ? start + sizeOfBlocks(blocks.length + 1) - sizeBefore : end;
      hash = withText(hash, at, next);
      at = next;
      // The count tells apart the blocks that end within one whole piece.
      if (blocks.push((hash + blocks.length) | 0) === mostBlocks) return blocks;
    }
    if (kind === "cut") carried.push(body.subarray(at, end));
    else hash = withText(hash, at, end);
    sizeBefore += size;
  }
  return blocks;
}

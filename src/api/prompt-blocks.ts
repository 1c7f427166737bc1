// What shapes a request's prompt, as a size and a chain of hashes. Nothing is parsed or copied.

import { crc32 } from "node:zlib";
import type { BodyIndex } from "./body-index.ts";
import { findMedia } from "./prompt-media.ts";

// Each list covers every API, and fixes the order whatever the body's own is.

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
const contentKeys = [
  "system",
  "instructions",
  "image_data",
  "messages",
  "input",
  "prompt",
  "text",
  "token_ids",
  "input_ids",
];

/** An image counts as about a thousand tokens of text. */
const mediaSize = 4096;

/** Blocks grow, so that a short prompt is matched finely and a long one needs few hashes. */
export const sizeOfBlocks = (count: number): number => 8 * count * (count + 7);

interface Piece {
  readonly bytes: Buffer;
  readonly size: number;
  /** Whether it can match in part, as text can. */
  readonly isDivisible: boolean;
}

const text = (bytes: Buffer): Piece => ({ bytes, size: bytes.length, isDivisible: true });
const whole = (bytes: Buffer, size: number): Piece => ({ bytes, size, isDivisible: false });

export class Prompt {
  /** In bytes of text. */
  readonly size: number;
  readonly #pieces: Piece[];
  #blocks: number[] | undefined;

  constructor(body: BodyIndex) {
    this.#pieces = piecesOf(body);
    this.size = this.#pieces.reduce((sum, { size }) => sum + size, 0);
  }

  /** A hash for each whole block, of the prompt up to that block's end. Computed on first use. */
  get blocks(): readonly number[] {
    this.#blocks ??= hashBlocks(this.#pieces);
    return this.#blocks;
  }
}

function piecesOf(body: BodyIndex): Piece[] {
  const pieces: Piece[] = [];
  for (const key of settingKeys) {
    const json = body.raw(key);
    if (json) pieces.push(whole(Buffer.from(key), 0), whole(json, 0));
  }
  for (const key of preambleKeys) {
    const json = body.raw(key);
    if (json) pieces.push(whole(json, json.length));
  }
  for (const key of contentKeys) {
    const json = body.raw(key);
    if (!json) continue;
    let at = 0;
    for (const [start, end] of findMedia(json)) {
      pieces.push(text(json.subarray(at, start)), whole(json.subarray(start, end), mediaSize));
      at = end;
    }
    // The closing bracket or quote is where the next turn goes on.
    pieces.push(text(json.subarray(at, -1)));
  }
  return pieces;
}

function hashBlocks(pieces: readonly Piece[]): number[] {
  const blocks: number[] = [];
  let hash = 0;
  let start = 0;
  for (const { bytes, size, isDivisible } of pieces) {
    let at = 0;
    while (sizeOfBlocks(blocks.length + 1) <= start + size) {
      const next = isDivisible ? sizeOfBlocks(blocks.length + 1) - start : bytes.length;
      if (next > at) hash = crc32(bytes.subarray(at, next), hash);
      at = next;
      // The count tells apart the blocks that end within one whole piece.
      blocks.push((hash + blocks.length) | 0);
    }
    if (at < bytes.length) hash = crc32(bytes.subarray(at), hash);
    start += size;
  }
  return blocks;
}

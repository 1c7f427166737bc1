// A stream's first event can hold hundreds of kilobytes of the prompt's token ids. Cutting them out of its
// chunks as they arrive spares copying and scanning them.

const key = Buffer.from('"prompt_token_ids":[');
const closingBracket = 0x5d;
const nothing = Buffer.from("null");

export class PromptIdsCutter {
  /** The bytes that it has cut. */
  length = 0;
  readonly #onIds: (pieces: Buffer[]) => void;
  #pieces: Buffer[] | undefined;

  /** `onIds` gets the JSON array. Ids whose key spans two chunks stay in the event. */
  constructor(onIds: (pieces: Buffer[]) => void) {
    this.#onIds = onIds;
  }

  /** Gives the chunk with null in the place of the ids. */
  cut(chunk: Buffer): Buffer {
    const found = this.#pieces ? 0 : chunk.indexOf(key);
    if (found < 0) return chunk;
    const start = this.#pieces ? 0 : found + key.length - 1;
    const end = chunk.indexOf(closingBracket, start) + 1;
    const piece = chunk.subarray(start, end || undefined);
    const pieces = this.#pieces ?? [];
    pieces.push(piece);
    this.length += piece.length;
    this.#pieces = end ? undefined : pieces;
    if (!end) return chunk.subarray(0, start);
    this.#onIds(pieces);
    return Buffer.concat([chunk.subarray(0, start), nothing, chunk.subarray(end)]);
  }
}

// A stream's first event can hold hundreds of kilobytes of the prompt's token ids. Cutting them out of its
// chunks as they arrive spares copying and scanning them.

const key = Buffer.from('"prompt_token_ids":[');
const closingBracket = 0x5d;
const [empty, nothing] = [Buffer.alloc(0), Buffer.from("null")];

export interface PromptIdsTaker {
  /** Whether the caller asked for the ids too, so that they stay in the event. */
  readonly showsIds: boolean;
  /** Gets the pieces of the JSON array. */
  take(json: Buffer[]): void;
}

export class PromptIdsCutter {
  /** The bytes that it has taken. */
  length = 0;
  readonly #taker: PromptIdsTaker;
  #pieces: Buffer[] | undefined;
  /** The end of what came before, in which the key may have begun. */
  #before: Buffer = empty;

  constructor(taker: PromptIdsTaker) {
    this.#taker = taker;
  }

  /** Gives the chunk with null in the place of the ids. */
  cut(chunk: Buffer): Buffer {
    const start = this.#pieces ? 0 : this.#openingIn(chunk);
    if (start < 0) return chunk;
    const end = chunk.indexOf(closingBracket, start) + 1;
    const piece = chunk.subarray(start, end || undefined);
    const pieces = this.#pieces ?? [];
    pieces.push(piece);
    this.length += piece.length;
    this.#pieces = end ? undefined : pieces;
    if (end) this.#taker.take(pieces);
    if (this.#taker.showsIds) return chunk;
    return end
      ? Buffer.concat([chunk.subarray(0, start), nothing, chunk.subarray(end)])
      : chunk.subarray(0, start);
  }

  #openingIn(chunk: Buffer): number {
    const { length } = this.#before;
    const joined = length > 0 ? Buffer.concat([this.#before, chunk]) : chunk;
    const found = joined.indexOf(key);
    this.#before = found < 0 ? joined.subarray(1 - key.length) : empty;
    return found < 0 ? -1 : found + key.length - 1 - length;
  }
}

// The simulated model's token ids, and how an engine turns them into a stream of text.

const words = (
  "the a every one quiet quick bright small prefill decode cache block token engine proxy stream " +
  "sends finds keeps moves reads holds meets frees across beside through and then café 東京 again"
).split(" ");

export const wordCount = words.length;
const firstWordId = 40_000;
// A real model's garbage all but never matches its answer, which so few words could do by chance.
const pieces = [...words.map((word) => ` ${word}`), " !!!", "</think>"];
export const [garbageId, endOfReasoningId] = [firstWordId + wordCount, firstWordId + wordCount + 1];
const firstPairId = 2 ** 16;

export const wordId = (index: number): number => firstWordId + index;
/** A token of two bytes, which need not be a whole character. */
export const pairId = (high: number, low: number): number => firstPairId + high * 256 + low;

const isPair = (id: number) => id >= firstPairId && id < 2 * firstPairId;
export const isAnswerId = (id: number): boolean => isPair(id) || id - firstWordId in pieces;

function bytesOf(id: number): Buffer {
  if (id < 256) return Buffer.of(id);
  return isPair(id) ? Buffer.of(id >> 8, id) : Buffer.from(pieces[id - firstWordId] ?? ".");
}

export const textOf = (ids: readonly number[]): string =>
  (ids.length === 1 && pieces[Number(ids[0]) - firstWordId]) || Buffer.concat(ids.map(bytesOf)).toString();

/** As in vLLM, text waits for the end of its character, and for as long as it could begin a stop string. */
export class TextStream {
  text = "";
  /** The stop string that has ended it. */
  stop: string | undefined;
  readonly #stops: readonly string[];
  readonly #heldBack: number;
  #pending: number[] = [];
  #taken = 0;

  /** `earlier` are the ids at the end of the prompt. */
  constructor(stops: readonly string[], earlier: readonly number[], holdsBack = true) {
    this.#stops = stops;
    this.#heldBack = holdsBack ? Math.max(0, ...stops.map((stop) => [...stop].length - 1)) : 0;
    // vLLM takes a prompt that ends inside a character for text that it has yet to send.
    if (textOf(earlier).endsWith("\uFFFD"))
      this.#pending = [...Buffer.from("The system prompt."), ...earlier];
  }

  push(id: number): void {
    this.#pending.push(id);
    const added = textOf(this.#pending);
    if (added.endsWith("\uFFFD")) return;
    this.#pending = [];
    this.text += added;
    this.stop = this.#stops.find((stop) => this.text.includes(stop));
    if (this.stop) this.text = this.text.slice(0, this.text.indexOf(this.stop));
  }

  /** The text that has become ready since it was last asked. */
  take(isLast = false): string {
    const rest = this.text.slice(this.#taken);
    const ready = isLast || this.#heldBack === 0 ? rest : [...rest].slice(0, -this.#heldBack).join("");
    this.#taken += ready.length;
    return ready;
  }
}

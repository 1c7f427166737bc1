// What a stream has told its caller so far, kept so that another engine can carry on. Every token passes
// through here, so events are searched and not parsed.

import { BodyIndex } from "../../api/body-index.ts";
import { type Chunk, chunksIn, envelopeOf } from "../../api/chunks.ts";
import { free } from "../../api/free.ts";
import type { JournalBudget } from "../../request/journal-budget.ts";

/** The member that a piece of text came in. */
export type Channel = "text" | "content" | "reasoning" | "reasoning_content";

// Quotes inside a string are escaped, so generated text cannot pass for these keys.
const parts =
  /"(?:(content|text|reasoning(?:_content)?)": ?"([^"\\]*(?:\\.[^"\\]*)*)"|token_ids": ?(\[[^\]]*\])|(tool_calls": ?\[\s*\{)|finish_reason": ?")/g;

const none = Buffer.alloc(0);
const keptPieces = 8;
const bytesPerId = 8;
// Room for ids is taken this many at a time.
const idsPerStep = 256;

const lengthOf = (pieces: readonly Buffer[]) => pieces.reduce((sum, { length }) => sum + length, 0);

export class Journal {
  /** The answer's token ids. */
  readonly ids: number[] = [];
  /** How many of them had come when the caller was last sent text. */
  idsAtLastText = 0;
  /** Whether the caller asked for token ids too. */
  readonly showsIds: boolean;
  /** That of the latest text. */
  channel: Channel | undefined;
  /** Whether chunks have a member for text, which on the token API they need not. */
  isTextual = false;
  hasToolCall = false;
  isFinished = false;
  /** Whether the budget has run out, after which only the caller's events matter. */
  isLost = false;
  readonly #budget: JournalBudget;
  #body: Buffer = none;
  /** The pieces of a JSON array. */
  #promptIds: Buffer[] = [];
  #opening = "";
  /** The latest pieces of text in this channel, still escaped. */
  #pieces: string[] = [];
  #bytes = 0;
  #idRoom = 0;

  constructor(budget: JournalBudget, body: readonly Buffer[], showsIds: boolean) {
    this.#budget = budget;
    this.showsIds = showsIds;
    if (!this.#take(lengthOf(body))) return;
    // A small Buffer from Node's pool would keep the whole pool alive.
    this.#body = Buffer.allocUnsafeSlow(lengthOf(body));
    body.reduce((at, piece) => at + piece.copy(this.#body, at), 0);
  }

  get hasStarted(): boolean {
    return this.#opening !== "";
  }

  /** The caller's request. */
  readBody(): BodyIndex {
    return new BodyIndex(this.#body);
  }

  /** A JSON array, if the engine reported one. */
  readPromptIds(): Buffer | undefined {
    return this.#promptIds.length > 0 ? Buffer.concat(this.#promptIds) : undefined;
  }

  notePrompt(json: Buffer[]): void {
    if (this.#take(lengthOf(json))) this.#promptIds = json;
  }

  readEnvelope(): Chunk {
    return envelopeOf(chunksIn(this.#opening)[0] ?? {});
  }

  /** The end of the text that the caller has. */
  readTail(): string {
    return JSON.parse(Buffer.from(`"${this.#pieces.join("")}"`, "latin1").toString());
  }

  /** Notes whole events, and gives them without the ids that only the proxy asked for. */
  record(events: string): string {
    let [kept, from, hasNewText] = ["", 0, false];
    parts.lastIndex = 0;
    for (let part = parts.exec(events); part; part = parts.exec(events)) {
      const [, channel, text, ids, toolCall] = part;
      if (channel) {
        this.isTextual = true;
        // Some releases send reasoning under two names.
        if (text && !(hasNewText && channel === "reasoning_content"))
          this.#noteText(channel as Channel, text);
        hasNewText ||= Boolean(text);
      } else if (ids) {
        this.#noteIds(ids);
        if (hasNewText) this.idsAtLastText = this.ids.length;
        hasNewText = false;
        if (this.showsIds) continue;
        kept += `${events.slice(from, parts.lastIndex - ids.length)}null`;
        from = parts.lastIndex;
      } else if (toolCall) this.hasToolCall = true;
      else this.isFinished = true;
    }
    kept += events.slice(from);
    if (!this.#opening && kept.includes("data:")) this.#opening = kept;
    return kept;
  }

  release(): void {
    this.#budget.give(this.#bytes);
    this.#bytes = 0;
    free(this.#body);
    this.#body = none;
    this.#opening &&= "data:";
    this.#promptIds = [];
    this.ids.length = 0;
    this.isLost = true;
  }

  #noteText(channel: Channel, text: string): void {
    if (channel !== this.channel) this.#pieces = [];
    this.channel = channel;
    if (this.#pieces.push(text) > keptPieces) this.#pieces.shift();
  }

  #noteIds(json: string): void {
    if (this.ids.length >= this.#idRoom && this.#take(idsPerStep * bytesPerId)) this.#idRoom += idsPerStep;
    if (this.isLost) return;
    const only = Number(json.slice(1, -1) || Number.NaN);
    if (only >= 0) this.ids.push(only);
    else for (const id of json.match(/\d+/g) ?? []) this.ids.push(Number(id));
  }

  #take(bytes: number): boolean {
    if (this.isLost) return false;
    if (this.#budget.take(bytes)) this.#bytes += bytes;
    else this.release();
    return !this.isLost;
  }
}

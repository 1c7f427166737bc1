// Server-sent events. Text here is latin1, one character per byte, so nothing is ever decoded.

import { BodyIndex } from "./body-index.ts";
import { BufferedBytes } from "./buffered-bytes.ts";
import type { ByteBudget } from "./byte-budget.ts";
import type { Dialect } from "./dialect.ts";
import type { EngineError } from "./engine-error.ts";
import { ifReadable, type ReplyReader, readObject } from "./replies.ts";

const newline = 0x0a;
const carriageReturn = 0x0d;

/** Passes on whole events only, so that an error event never lands in the middle of a cut one. */
export class EventFramer {
  readonly #budget: ByteBudget;
  readonly #limit: number;
  #partial: BufferedBytes | undefined;

  constructor(budget: ByteBudget, limit: number) {
    this.#budget = budget;
    this.#limit = limit;
  }

  /** The events that this chunk completes, or undefined when an event is too large to hold. */
  push(chunk: Buffer): string | undefined {
    const before = this.#partial?.bytes;
    const end = endOfLastEvent(chunk, before);
    const events = end > 0 ? this.flush() + chunk.toString("latin1", 0, end) : "";
    if (end === chunk.length) return events;
    this.#partial ??= new BufferedBytes(this.#budget, this.#limit);
    return this.#partial.append(chunk.subarray(end)) === "too large" ? undefined : events;
  }

  /** The unfinished event, while it waits for memory and no more should be pushed. */
  get waiting(): BufferedBytes | undefined {
    return this.#partial?.isWaiting ? this.#partial : undefined;
  }

  /** Gives up the unfinished event. */
  flush(): string {
    if (!this.#partial) return "";
    const text = this.#partial.bytes.toString("latin1");
    this.#partial.release();
    this.#partial = undefined;
    return text;
  }
}

function endOfLastEvent(chunk: Buffer, before: Buffer | undefined): number {
  for (let at = chunk.length - 1; at >= 0; at--) {
    if (chunk[at] !== newline) continue;
    const previous = at >= 1 ? chunk[at - 1] : before?.at(-1);
    if (previous === newline) return at + 1;
    if (previous === carriageReturn && (at >= 2 ? chunk[at - 2] : before?.at(at - 2)) === newline)
      return at + 1;
  }
  return 0;
}

export interface EventBatch {
  /** What the caller should get. */
  readonly text: string;
  /** Whether any event shows that the engine is generating. */
  readonly hasData: boolean;
  /** What ended the stream, if anything did. Later events are dropped. */
  readonly end?: "done" | "malformed" | (EngineError & { readonly json: Buffer });
}

/** What should end a stream, as a caller would name it. */
export const endingOf = ({ lastEvents }: Dialect): string => String(lastEvents?.[0] ?? "[DONE]");

/** Whether what is left at the end of a stream is a whole event that only lacks its blank line. */
export const isWholeEvent = (rest: string, { lastEvents }: Dialect): boolean =>
  lastEvents ? rest.endsWith("}") : /^data: ?\[DONE\]$/.test(rest);

const blankLine = /\n\r?\n/g;
const dataLine = /^data: ?([^\r\n]*)/m;

/** Most events hold a token and nothing else, and are not parsed. Until a stream has started, all are. */
export function readEvents(events: string, reader: ReplyReader, hasStarted: boolean): EventBatch {
  const { notable, lastEvents, openingEvents } = reader.dialect;
  const isPlain = (text: string) => !reader.editsEveryEvent && !notable.test(text);
  if (hasStarted && isPlain(events)) return { text: events, hasData: events.includes("data:") };
  let text = "";
  let hasData = false;
  for (let start = 0; start < events.length;) {
    blankLine.lastIndex = start;
    const event = events.slice(start, blankLine.test(events) ? blankLine.lastIndex : undefined);
    start += event.length;
    const data = dataLine.exec(event)?.[1];
    if (data?.trim() === "[DONE]") {
      if (lastEvents) continue;
      return { text: text + event, hasData, end: "done" };
    }
    if (!data || ((hasStarted || hasData) && isPlain(data))) {
      text += event;
      hasData ||= Boolean(data);
      continue;
    }
    const json = Buffer.from(data, "latin1");
    const { read, type } = ifReadable(() => readData(json, reader)) ?? {};
    if (!Array.isArray(read)) return { text, hasData, end: read ? { ...read, json } : "malformed" };
    text += read[0] === json ? event : event.replace(data, () => Buffer.concat(read).toString("latin1"));
    hasData ||= !openingEvents?.includes(type);
    if (lastEvents?.includes(type)) return { text, hasData, end: "done" };
  }
  return { text, hasData };
}

function readData(json: Buffer, reader: ReplyReader) {
  const reply = new BodyIndex(json);
  return { read: readObject(reply, reader), type: reply.value("type") };
}

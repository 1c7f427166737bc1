// Reads and edits an engine's JSON: a whole reply, or the data of one event.

import { Fault } from "../faults/fault.ts";
import { BodyIndex, itemsOf } from "./body-index.ts";
import type { Dialect, PrefillUsage, Usage } from "./dialect.ts";
import type { EngineError } from "./engine-error.ts";
import { errorIn } from "./engine-error.ts";

export interface PrefillReply extends PrefillUsage {
  readonly finishReason: string | undefined;
  readonly params: Buffer | undefined;
}

/** Runs a reader of engine JSON, and gives undefined where that JSON is malformed or past a limit. */
export function ifReadable<Result>(read: () => Result): Result | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof Fault) return undefined;
    throw error;
  }
}

export function readError(json: Buffer): EngineError | undefined {
  return ifReadable(() => errorIn(new BodyIndex(json)));
}

export function readPrefillReply(dialect: Dialect, reply: BodyIndex): PrefillReply {
  const { promptTokens, cachedTokens, writtenTokens } = dialect.readUsage(dialect.usageIn(reply));
  const params = reply.raw("kv_transfer_params");
  return { finishReason: dialect.finishReason(reply), promptTokens, cachedTokens, writtenTokens, params };
}

export function promptTokensIn(reply: BodyIndex, dialect: Dialect): number | undefined {
  const inner = (dialect.envelope && reply.object(dialect.envelope)) || reply;
  return dialect.readUsage(dialect.usageIn(inner)).promptTokens;
}

export function isStoppedBy({ bytes }: BodyIndex, reason: string): boolean {
  if (!bytes.includes(`"${reason}"`)) return false;
  return new RegExp(`"stop_(reason|sequence)"\\s*:\\s*"${reason}"`).test(bytes.toString("latin1"));
}

/** The JSON objects of a reply that was read whole: itself, a batch's items, or a stream's events. */
export function objectsIn(body: Buffer, contentType: string | undefined): BodyIndex[] {
  if (!contentType?.startsWith("text/event-stream")) {
    return (body[0] === 0x5b ? itemsOf("reply", body) : [body]).map((json) => new BodyIndex(json));
  }
  return objectDataIn(body.toString("latin1")).map((json) => new BodyIndex(json));
}

/** The data of each event that holds a JSON object. `events` is in latin1. */
export const objectDataIn = (events: string): Buffer[] =>
  Array.from(events.matchAll(/^data: ?(\{[^\r\n]*)/gm), ([, data = ""]) => Buffer.from(data, "latin1"));

/** How an engine's replies become the caller's. */
export interface ReplyReader {
  readonly dialect: Dialect;
  /** Whether events that hold only a token must be edited too. */
  readonly editsEveryEvent?: boolean;
  /** Gives the pieces to send, or an error that the reply amounts to. `position` is its place in a batch. */
  edit?(reply: BodyIndex, position: number | undefined): Buffer[] | EngineError;
}

export function readObject(reply: BodyIndex, reader: ReplyReader, position?: number) {
  return reader.dialect.errorIn(reply) ?? reader.edit?.(reply, position) ?? [reply.bytes];
}

/** The pieces to send to the caller, the error that the JSON reports, or undefined if it is unreadable. */
export function readReply(json: Buffer, reader: ReplyReader) {
  return ifReadable((): Buffer[] | EngineError => {
    if (!reader.dialect.listsReplies || json[0] !== 0x5b) return readObject(new BodyIndex(json), reader);
    const pieces: Buffer[] = [Buffer.from("[")];
    for (const [position, item] of objectsIn(json, undefined).entries()) {
      const read = readObject(item, reader, position);
      if (!Array.isArray(read)) return read;
      pieces.push(Buffer.from(position > 0 ? "," : ""), ...read);
    }
    return [...pieces, Buffer.from("]")];
  });
}

/** Removes transfer parameters, which hold addresses, and after a transfer reports the prefill's use of its cache. */
export function editsForCaller(reply: BodyIndex, dialect: Dialect, prefill?: Partial<PrefillUsage>) {
  const edits: Record<string, unknown> = {};
  for (const key of ["kv_transfer_params", "ec_transfer_params"]) if (reply.has(key)) edits[key] = undefined;
  const usage = prefill && (reply.value("usage") as Usage | null | undefined);
  const corrected = usage && dialect.withCacheUsage(usage, prefill);
  if (corrected) edits.usage = corrected;
  const inner = dialect.envelope && reply.object(dialect.envelope);
  if (inner) edits[dialect.envelope] = inner.edited(editsForCaller(inner, dialect, prefill));
  return edits;
}

export const edited = (reply: BodyIndex, edits: Record<string, unknown>): Buffer[] =>
  Object.keys(edits).length > 0 ? reply.edit(edits) : [reply.bytes];

/** For a reply that no transfer led to. */
export function plainReader(dialect: Dialect): ReplyReader {
  return { dialect, edit: (reply) => edited(reply, editsForCaller(reply, dialect)) };
}

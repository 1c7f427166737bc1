// Reads and edits an engine's JSON: a whole reply, or the data of one event.

import { Fault } from "../faults/fault.ts";
import { BodyIndex, itemsOf } from "./body-index.ts";
import type { Dialect, PrefillUsage, Usage } from "./dialect.ts";

/** An error that an engine reported. */
export interface EngineError {
  readonly status: number | undefined;
  readonly type: unknown;
  readonly message: string;
  /** Set where it is the proxy that found the reply wrong. Completes "The decode engine NAME …". */
  readonly finding?: string;
}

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

// Quotes inside a string are escaped, so generated text cannot match.
const abortedPattern = /"finish_reason"\s*:\s*"(abort|error)"/;

export function errorIn(reply: BodyIndex): EngineError | undefined {
  const nested = reply.value("error");
  if (nested) return describeError(typeof nested === "object" ? nested : { message: nested });
  const type = reply.value("type");
  if (type === "error" || reply.value("object") === "error") {
    return describeError({ code: reply.value("code"), type, message: reply.value("message") });
  }
  if (type === "response.failed") return describeError(reply.object("response")?.value("error") ?? {});
  // SGLang's own API.
  const finish = reply.object("meta_info")?.value("finish_reason") as Record<string, unknown> | undefined;
  if (finish?.type === "abort") return describeError({ ...finish, code: finish.status_code });
  const reason = abortedPattern.exec(reply.raw("choices")?.toString("latin1") ?? "")?.[1];
  return reason
    ? describeError({ message: `The generation ended with finish_reason ${reason}.` })
    : undefined;
}

function describeError({ code, type, message }: { code?: unknown; type?: unknown; message?: unknown }) {
  const isStatus = typeof code === "number" && Number.isInteger(code) && code >= 400 && code < 600;
  return { status: isStatus ? code : undefined, type, message: typeof message === "string" ? message : "" };
}

export function readError(json: Buffer): EngineError | undefined {
  return ifReadable(() => errorIn(new BodyIndex(json)));
}

export function readPrefillReply(dialect: Dialect, reply: BodyIndex): PrefillReply {
  const { promptTokens, cachedTokens, writtenTokens } = dialect.readUsage(usageIn(reply));
  const params = reply.raw("kv_transfer_params");
  return { finishReason: dialect.finishReason(reply), promptTokens, cachedTokens, writtenTokens, params };
}

export function promptTokensIn(reply: BodyIndex, dialect: Dialect): number | undefined {
  return dialect.readUsage(usageIn((dialect.envelope && reply.object(dialect.envelope)) || reply))
    .promptTokens;
}

function usageIn(reply: BodyIndex): Usage {
  // SGLang's own API.
  const prompt_tokens = reply.object("meta_info")?.value("prompt_tokens");
  return (reply.value("usage") ?? { prompt_tokens }) as Usage;
}

/** The JSON objects of a reply that was read whole: itself, a batch's items, or a stream's events. */
export function objectsIn(body: Buffer, contentType: string | undefined): BodyIndex[] {
  if (!contentType?.startsWith("text/event-stream")) {
    return (body[0] === 0x5b ? itemsOf("reply", body) : [body]).map((json) => new BodyIndex(json));
  }
  const events = body.toString("latin1").matchAll(/^data: ?(\{[^\r\n]*)/gm);
  return Array.from(events, ([, data = ""]) => new BodyIndex(Buffer.from(data, "latin1")));
}

/** How an engine's replies become the caller's. */
export interface ReplyReader {
  readonly dialect: Dialect;
  /** Whether events that hold only a token must be edited too. */
  readonly editsEveryEvent?: boolean;
  /** Gives the pieces to send, or an error that the reply amounts to. `position` is its place in a batch. */
  edit?(reply: BodyIndex, position: number | undefined): Buffer[] | EngineError;
}

export function readObject(reply: BodyIndex, reader: ReplyReader, position?: number) {
  return errorIn(reply) ?? reader.edit?.(reply, position) ?? [reply.bytes];
}

/** The pieces to send to the caller, the error that the JSON reports, or undefined if it is unreadable. */
export function readReply(json: Buffer, reader: ReplyReader, isBatch: boolean) {
  return ifReadable((): Buffer[] | EngineError => {
    if (!isBatch || json[0] !== 0x5b) return readObject(new BodyIndex(json), reader);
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

// Reads and edits an engine's JSON: a whole reply, or the data of one event.

import { Fault } from "../faults/fault.ts";
import { BodyIndex } from "./body-index.ts";

/** An error that an engine reported. */
export interface EngineError {
  readonly status: number | undefined;
  readonly type: unknown;
  readonly message: string;
}

interface Usage {
  readonly prompt_tokens?: unknown;
  readonly prompt_tokens_details?: { readonly cached_tokens?: unknown } | null;
}

export interface PrefillReply {
  readonly finishReason: string | undefined;
  readonly promptTokens: number | undefined;
  readonly cachedTokens: number | undefined;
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
const finishReasonPattern = /"finish_reason"\s*:\s*"(\w{1,32})"/;
const abortedPattern = /"finish_reason"\s*:\s*"(abort|error)"/;

export function errorIn(reply: BodyIndex): EngineError | undefined {
  const nested = reply.value("error");
  if (nested) return describeError(typeof nested === "object" ? nested : { message: nested });
  if (reply.value("object") === "error") {
    return describeError({
      code: reply.value("code"),
      type: reply.value("type"),
      message: reply.value("message"),
    });
  }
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

export function readPrefillReply(reply: BodyIndex): PrefillReply {
  const usage = reply.value("usage") as Usage | null | undefined;
  return {
    finishReason: finishReasonPattern.exec(reply.raw("choices")?.toString("latin1") ?? "")?.[1],
    promptTokens: asCount(usage?.prompt_tokens),
    cachedTokens: asCount(usage?.prompt_tokens_details?.cached_tokens),
    params: reply.raw("kv_transfer_params"),
  };
}

function asCount(value: unknown): number | undefined {
  return typeof value === "number" && Number.isInteger(value) && value >= 0 ? value : undefined;
}

/** Gives the pieces to send to the caller in place of a reply or an event's data. */
export type ReplyEditor = (reply: BodyIndex) => Buffer[];

/** The pieces to send to the caller, the error that the JSON reports, or undefined if it is unreadable. */
export function readReply(json: Buffer, edit: ReplyEditor | undefined): Buffer[] | EngineError | undefined {
  return ifReadable(() => {
    const reply = new BodyIndex(json);
    return errorIn(reply) ?? edit?.(reply) ?? [json];
  });
}

/**
 * Removes transfer parameters, which hold addresses. After a transfer it also reports the prefill's
 * cache hits, because the decode engine counts every transferred token as cached.
 */
export function editorForCaller(prefill?: PrefillReply): ReplyEditor {
  return (reply) => {
    const edits: Record<string, unknown> = {};
    for (const key of ["kv_transfer_params", "ec_transfer_params"])
      if (reply.has(key)) edits[key] = undefined;
    const usage = prefill && (reply.value("usage") as Usage | null | undefined);
    if (prefill && usage && (usage.prompt_tokens_details || prefill.cachedTokens !== undefined)) {
      const details = { ...usage.prompt_tokens_details, cached_tokens: prefill.cachedTokens ?? 0 };
      edits.usage = { ...usage, prompt_tokens_details: details };
    }
    return Object.keys(edits).length > 0 ? reply.edit(edits) : [reply.bytes];
  };
}

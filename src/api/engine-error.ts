// The errors that engines report, in the shapes that every API shares.

import type { BodyIndex } from "./body-index.ts";

export interface EngineError {
  readonly status: number | undefined;
  readonly type: unknown;
  readonly message: string;
  /** Set where it is the proxy that found the reply wrong. Completes "The decode engine NAME …". */
  readonly finding?: string;
}

// Quotes inside a string are escaped, so generated text cannot match these.
const abortedPattern = /"finish_reason"\s*:\s*"(abort|error)"/;
const errorPattern = /"(error"\s*:\s*[{"]|abort")/;

export function errorIn(reply: BodyIndex): EngineError | undefined {
  const nested = reply.value("error");
  if (nested) return describeError(typeof nested === "object" ? nested : { message: nested });
  const type = reply.value("type");
  if (type === "error" || reply.value("object") === "error") {
    return describeError({ code: reply.value("code"), type, message: reply.value("message") });
  }
  const reason = abortedPattern.exec(reply.raw("choices")?.toString("latin1") ?? "")?.[1];
  return reason
    ? describeError({ message: `The generation ended with finish_reason ${reason}.` })
    : undefined;
}

export function describeError({
  code,
  type,
  message,
}: {
  code?: unknown;
  type?: unknown;
  message?: unknown;
}): EngineError {
  const isStatus = typeof code === "number" && Number.isInteger(code) && code >= 400 && code < 600;
  return { status: isStatus ? code : undefined, type, message: typeof message === "string" ? message : "" };
}

/** A quick look at a part of a reply that has not been parsed. */
export const looksLikeError = (chunk: Buffer): boolean => errorPattern.test(chunk.toString("latin1"));

/** Whether vLLM's schema refused the request, so that none of its own handlers saw it. */
export const failedSchema = (status: number, error: EngineError | undefined): boolean =>
  status === 400 && error?.type === "Bad Request";

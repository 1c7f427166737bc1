// How an API words its errors, its streams and its usage.

import type { ErrorDetails } from "../faults/fault.ts";
import type { BodyIndex } from "./body-index.ts";
import { type EngineError, errorIn } from "./engine-error.ts";

export type Usage = Readonly<Record<string, unknown>>;

export interface PrefillUsage {
  readonly promptTokens: number | undefined;
  readonly cachedTokens: number | undefined;
  /** Those that were computed and added to the cache. */
  readonly writtenTokens: number | undefined;
}

export interface Dialect {
  /** Finds the events that hold more than a token. Only those are parsed. */
  readonly notable: RegExp;
  /** The types of event that end a stream, where `[DONE]` does not. */
  readonly lastEvents?: readonly unknown[];
  /** The types of event that go out before the engine has accepted the request. */
  readonly openingEvents?: readonly unknown[];
  /** Finds a sign that the engine is generating. */
  readonly token: RegExp;
  /** The member in which an event holds a whole reply. */
  readonly envelope?: string;
  /** Set where the reply to a batch is an array of replies. */
  readonly listsReplies?: true;

  errorIn(reply: BodyIndex): EngineError | undefined;
  usageIn(reply: BodyIndex): Usage;
  errorBody(error: ErrorDetails, status: number): object;
  errorEvent(error: ErrorDetails, status: number): string;
  /** In the words of chat: `length`, `stop` and so on. */
  finishReason(reply: BodyIndex): string | undefined;
  readUsage(usage: Usage): PrefillUsage;
  /** A decode engine counts every transferred token as cached, so the prefill's counts take the place of its own. */
  withCacheUsage(usage: Usage, prefill: Partial<PrefillUsage>): Usage | undefined;
}

/** Quotes inside a string are escaped, so generated text cannot pass for these keys. */
export function notableWith(...patterns: string[]): RegExp {
  const keys = [
    'error"',
    'abort"',
    'recomputed"',
    'usage"\\s*:\\s*\\{',
    '(?:kv|ec)_transfer_params"',
    '(?:prompt_)?routed_experts"\\s*:\\s*["[]',
  ];
  return new RegExp(`"(?:${[...keys, ...patterns].join("|")})|\\[DONE\\]`);
}

export function asCount(value: unknown): number | undefined {
  return typeof value === "number" && Number.isInteger(value) && value >= 0 ? value : undefined;
}

/** Reads and edits a usage that has its cache's counts in a nested object. */
export function detailedUsage(
  totalKey: string,
  writtenKey: string,
): Pick<Dialect, "readUsage" | "withCacheUsage"> {
  const detailsKey = `${totalKey}_details`;
  return {
    readUsage(usage) {
      const details = usage[detailsKey] as Usage | undefined;
      return {
        promptTokens: asCount(usage[totalKey]),
        cachedTokens: asCount(details?.cached_tokens),
        writtenTokens: asCount(details?.[writtenKey]),
      };
    },
    withCacheUsage(usage, { cachedTokens, writtenTokens }) {
      const details = usage[detailsKey] as Usage | undefined;
      if (!details && cachedTokens === undefined) return undefined;
      const cached_tokens = cachedTokens ?? 0;
      const cached_tokens_per_turn = details?.cached_tokens_per_turn ? [cached_tokens] : undefined;
      const written = writtenTokens ?? (details?.[writtenKey] && 0);
      return {
        ...usage,
        [detailsKey]: { ...details, cached_tokens, cached_tokens_per_turn, [writtenKey]: written },
      };
    },
  };
}

export const openAi: Dialect = {
  notable: notableWith(),
  token: /data:/,
  errorIn,
  usageIn: (reply) => (reply.value("usage") ?? {}) as Usage,
  errorBody: (error) => ({ error }),
  errorEvent: (error) => `data: ${JSON.stringify({ error })}\n\n`,
  finishReason(reply) {
    const choices = reply.raw("choices")?.toString("latin1") ?? "";
    // A tool parser can hide a stop behind `tool_calls`, but the stop token's id still shows.
    if (/"stop_reason"\s*:\s*\d/.test(choices)) return "stop";
    return /"finish_reason"\s*:\s*"(\w{1,32})"/.exec(choices)?.[1];
  },
  ...detailedUsage("prompt_tokens", "created_cache_tokens"),
};

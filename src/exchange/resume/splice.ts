// Makes a continuation's events read as the rest of the caller's stream, and writes those that no engine will.

import { type Choice, type Chunk, chunksIn, doneEvent, eventOf } from "../../api/chunks.ts";
import { openAi, type PrefillUsage, type Usage } from "../../api/dialect.ts";
import type { Channel } from "./journal.ts";
import { textIn } from "./seam.ts";

/** What the first segment settled for the whole stream. */
export interface StreamFacts {
  readonly envelope: Chunk;
  readonly promptTokens: number;
  /** Absent where no prefill engine counted its cache. */
  readonly cacheUsage: PrefillUsage | undefined;
  readonly isChat: boolean;
}

/** Whether the caller would see anything in this chunk. */
export function isTelling(chunk: Chunk): boolean {
  const choice = chunk.choices?.[0];
  return Boolean(textIn(chunk) || choice?.finish_reason || choice?.delta?.tool_calls?.length);
}

function usageOf({ promptTokens, cacheUsage }: StreamFacts, made: number, reported: Usage = {}): Usage {
  const usage = { prompt_tokens: promptTokens, completion_tokens: made, total_tokens: promptTokens + made };
  // Other details, such as the count of reasoning tokens, describe one segment only.
  return (
    (cacheUsage && reported.prompt_tokens_details !== null && openAi.withCacheUsage(usage, cacheUsage)) ||
    usage
  );
}

/** `made` tokens came before this segment. */
export function splice(events: string, facts: StreamFacts, made: number): string {
  let spliced = "";
  for (const chunk of chunksIn(events)) {
    const choice = chunk.choices?.[0];
    if (choice?.delta?.role && !choice.token_ids && !isTelling(chunk)) continue;
    if (choice?.delta) choice.delta.role = undefined;
    for (const holder of [chunk, choice]) if (holder?.prompt_token_ids) holder.prompt_token_ids = null;
    if (chunk.usage) chunk.usage = usageOf(facts, made + Number(chunk.usage.completion_tokens), chunk.usage);
    spliced += eventOf(Object.assign(chunk, facts.envelope, { metrics: undefined }));
  }
  return /^data: ?\[DONE\]/m.test(events) ? spliced + doneEvent : spliced;
}

/** An event with text that an engine kept back, or with the reason why the answer is over. */
export function ownEvent(
  { envelope, isChat }: StreamFacts,
  channel: Channel | undefined,
  text: string,
  finish_reason: string | null = null,
): string {
  const content = isChat ? { delta: { [channel ?? "content"]: text } } : channel && { text };
  const choice: Choice = { index: 0, ...content, finish_reason, token_ids: [] };
  return eventOf({ ...envelope, choices: [choice] });
}

export const usageEvent = (facts: StreamFacts, made: number): string =>
  eventOf({ ...facts.envelope, choices: [], usage: usageOf(facts, made) });

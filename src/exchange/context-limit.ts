// A fragile decode engine can crash when it refuses a leg whose prefill succeeded, so it is sent
// parameters only with a request that fits its context.

import { mayExpand } from "../api/prompt-media.ts";
import type { Rank } from "../fleet/engine.ts";
import type { SplitAttempt } from "./split-attempt.ts";

export function wouldRefuse(
  { pool, prefilled }: SplitAttempt,
  { engine }: Rank,
  answerTokens: number,
): boolean {
  const tokens = (prefilled?.reply.promptTokens ?? Number.NaN) + answerTokens;
  return (
    pool.connector.kv.fragile !== undefined &&
    tokens > (engine.models.contextLength ?? Number.POSITIVE_INFINITY)
  );
}

/** Judges without the prefill's count, from the fact that a token takes at least one byte. */
export function surelyFits({ body, spec, prefill, decode }: SplitAttempt): boolean {
  const bytes = body?.index.bytes;
  if (!bytes) return false;
  const most =
    bytes.length + (spec.tokenIds?.prompt?.length ?? 0) + spec.api.templateTokens + spec.tokensNeeded;
  return (
    [prefill, decode].every(({ engine }) => most <= (engine.models.contextLength ?? 0)) && !mayExpand(bytes)
  );
}

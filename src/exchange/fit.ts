// A fragile decode engine can crash when it refuses a leg whose prefill succeeded, so it is sent
// parameters only with a request that it will accept.

import type { Engine } from "../fleet/engine.ts";
import type { Pairing } from "./pairing.ts";

/** `tokens` is the prompt and the answer together. */
export function exceedsContext({ models }: Engine, tokens: number): boolean {
  return tokens > (models.contextLength ?? Number.POSITIVE_INFINITY);
}

// Keys under which a few bytes stand for many tokens, and escaped letters, which could spell such a key.
const expands =
  /"(\w*(image|audio|video|embeds)\w*|file|features|content_parts|chat_template)"\s*:|\\u00[4-7]/i;

/** Judges without the prefill's count, from the fact that a token takes at least one byte. */
export function surelyFits({ call, generation, prefill, decode }: Pairing): boolean {
  const bytes = call.upload?.body.bytes;
  if (!bytes) return false;
  const most = bytes.length + generation.api.templateTokens + generation.tokensNeeded;
  const fits = [prefill, decode].every(({ engine }) => most <= (engine.models.contextLength ?? 0));
  return fits && !expands.test(bytes.toString("latin1"));
}

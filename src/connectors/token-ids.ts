// Where each kind of server reports a stream's token ids, and takes them back as a prompt.

import { type Obstacles, sglangObstacles, vllmObstacles } from "../api/continuation.ts";
import type { GenerationApi } from "../api/generation.ts";
import { chat, completions } from "../api/routes/completions.ts";
import { tokens } from "../api/routes/tokens.ts";

export interface TokenIdSupport {
  readonly apis: readonly GenerationApi[];
  readonly obstacles: Obstacles;
  /** What waits while a stop string may be beginning: the text alone, or its ids too. */
  readonly holdsBack: "text" | "ids";
  /** The member of its reply to `/detokenize` that has the text. */
  readonly textAt: string;
}

export const vllmTokenIds: TokenIdSupport = {
  apis: [chat, completions, tokens],
  obstacles: vllmObstacles,
  holdsBack: "text",
  textAt: "prompt",
};

// A chat's ids come only once its stream is over.
export const sglangTokenIds: TokenIdSupport = {
  apis: [completions],
  obstacles: sglangObstacles,
  holdsBack: "ids",
  textAt: "text",
};

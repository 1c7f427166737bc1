// Where each kind of server reports a stream's token ids, and takes them back as a prompt.

import type { GenerationApi } from "../api/generation.ts";
import { chat, completions } from "../api/routes/completions.ts";
import { tokens } from "../api/routes/tokens.ts";

export interface TokenIdSupport {
  readonly apis: readonly GenerationApi[];
}

export const vllmTokenIds: TokenIdSupport = { apis: [chat, completions, tokens] };

// It refuses return_token_ids on a chat stream.
export const sglangTokenIds: TokenIdSupport = { apis: [] };

// A trace's prompts as text or as ids, at about one byte for each token, which keeps a replay cheap.

import { blockTokens, type PromptBlocks } from "./block-cache.ts";

const tokensPerId = 8;
const idsPerBlock = blockTokens / tokensPerId;

/** Rounds a prompt's length up, so that both forms can express it. */
export function inWholeIds({ tokens, blocks }: PromptBlocks): PromptBlocks {
  return { tokens: tokensPerId * Math.ceil(tokens / tokensPerId), blocks };
}

export function asText({ tokens, blocks }: PromptBlocks): string {
  return blocks
    .map((block) => "".padEnd(blockTokens, `${block} `))
    .join("")
    .slice(0, tokens);
}

export function asIds({ tokens, blocks }: PromptBlocks): number[] {
  const ids = new Array(tokens / tokensPerId);
  for (const [index, block] of blocks.entries())
    ids.fill(block, index * idsPerBlock, (index + 1) * idsPerBlock);
  return ids;
}

export function readPrompt(prompt: string | number[]): PromptBlocks {
  const isText = typeof prompt === "string";
  const tokens = isText ? prompt.length : prompt.length * tokensPerId;
  const idOf = (_: unknown, index: number) =>
    isText ? Number.parseInt(prompt.slice(index * blockTokens), 10) : prompt[index * idsPerBlock];
  return { tokens, blocks: Array.from({ length: Math.ceil(tokens / blockTokens) }, idOf) };
}

// What an agent sends, and what an engine answers, on each API.

import { randomUUID } from "node:crypto";
import { blockTokens } from "../ttft/block-cache.ts";
import { asIds, asText, readPrompt } from "../ttft/prompts.ts";
import type { Turn } from "./workload.ts";

// The trace does not say where messages end.
const messageTokens = 4 * blockTokens;

function conversationOf(turn: Turn) {
  const text = asText(turn);
  const messages = Array.from({ length: Math.ceil(text.length / messageTokens) }, (_, at) => ({
    role: at % 2 ? "assistant" : "user",
    content: text.slice(at * messageTokens, (at + 1) * messageTokens),
  }));
  return { model: "demo", messages, max_tokens: turn.answerTokens, stream: true };
}

const data = (json: object) => `data: ${JSON.stringify(json)}\n\n`;
const event = (type: string, fields = {}) => `event: ${type}\n${data({ type, ...fields })}`;
const chatReply = (choice: object, more = {}) => ({
  id: "chatcmpl-0",
  model: "demo",
  choices: [{ index: 0, ...choice }],
  ...more,
});
const message = { id: "msg_0", type: "message", role: "assistant", model: "demo", content: [] };

export const wires = {
  "/v1/chat/completions": {
    request: conversationOf,
    idsOf: asIds,
    readIds: readPrompt,
    whole: (prompt_tokens, cached_tokens, prompt_token_ids) =>
      chatReply(
        { message: { role: "assistant", content: "token" }, finish_reason: "length" },
        {
          prompt_token_ids,
          usage: { prompt_tokens, completion_tokens: 1, prompt_tokens_details: { cached_tokens } },
        },
      ),
    first: (_tokens, prompt_token_ids) =>
      data(chatReply({ delta: { role: "assistant", content: "token" } }, { prompt_token_ids })),
    last(prompt_tokens, completion_tokens) {
      const usage = {
        prompt_tokens,
        completion_tokens,
        prompt_tokens_details: { cached_tokens: prompt_tokens },
      };
      return `${data(chatReply({ delta: {}, finish_reason: "length" }, { usage }))}data: [DONE]\n\n`;
    },
  },
  "/v1/messages": {
    request: (turn: Turn) => ({
      // Claude Code changes this for each request, and vLLM drops it.
      system: [{ type: "text", text: `x-anthropic-billing-header: cch=${randomUUID()};` }],
      ...conversationOf(turn),
    }),
    // The proxy counts these, so there must be one for each token.
    idsOf({ tokens, blocks }) {
      const ids = new Array(tokens).fill(0);
      for (let at = 0; at < tokens; at += blockTokens) ids[at] = blocks[at / blockTokens];
      return ids;
    },
    readIds: (ids) => ({ tokens: ids.length, blocks: ids.filter((_, at) => at % blockTokens === 0) }),
    whole: (tokens, cached) => ({
      ...message,
      stop_reason: "max_tokens",
      usage: { input_tokens: tokens - cached, cache_read_input_tokens: cached, output_tokens: 1 },
    }),
    first: (tokens) =>
      event("message_start", {
        message: { ...message, usage: { input_tokens: 0, cache_read_input_tokens: tokens } },
      }) + event("content_block_delta", { index: 0, delta: { type: "text_delta", text: "token" } }),
    last: (_tokens, output_tokens) =>
      event("message_delta", { delta: { stop_reason: "max_tokens" }, usage: { output_tokens } }) +
      event("message_stop"),
  },
};

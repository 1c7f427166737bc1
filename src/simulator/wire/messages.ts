// Replies in the Messages API's format.

import type { Job } from "../job.ts";
import { internalError, namedEvent, type Output, type Wire } from "./wire.ts";

const envelope = ({ id, model }: Job) => ({ id, type: "message", role: "assistant", model });

function stop({ endsByLength }: Job, { wasRecomputed }: Output) {
  if (wasRecomputed) return { stop_reason: "stop_sequence", stop_sequence: "recomputed" };
  return { stop_reason: endsByLength ? "max_tokens" : "end_turn" };
}

const usage = ({ prompt }: Job, { cachedTokens, writtenTokens, length }: Output) => ({
  input_tokens: Math.max(0, prompt.tokens - cachedTokens - writtenTokens),
  cache_read_input_tokens: cachedTokens,
  cache_creation_input_tokens: writtenTokens,
  output_tokens: length,
});

export const messagesWire: Wire = {
  first: (job) =>
    namedEvent("message_start", {
      message: {
        ...envelope(job),
        content: [],
        usage: { input_tokens: job.prompt.tokens, output_tokens: 0 },
      },
    }) + namedEvent("content_block_start", { index: 0, content_block: { type: "text", text: "" } }),
  token: (_job, { text }) =>
    namedEvent("content_block_delta", { index: 0, delta: { type: "text_delta", text } }),
  closing: (job, output) =>
    namedEvent("content_block_stop", { index: 0 }) +
    namedEvent("message_delta", { delta: stop(job, output), usage: usage(job, output) }) +
    namedEvent("message_stop", {}),
  whole: (job, output) => ({
    ...envelope(job),
    content: [{ type: "text", text: output.text }],
    ...stop(job, output),
    usage: usage(job, output),
    kv_transfer_params: output.params ?? undefined,
  }),
  failure: namedEvent("error", { error: { type: "internal_error", message: internalError.message } }),
  refusal: ({ type, message }) => ({ type: "error", error: { type, message } }),
};

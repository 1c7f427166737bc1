// SGLang's own API. Each event repeats the text so far.

import type { Job } from "../job.ts";
import type { Json } from "../model.ts";
import { done, event, internalError, type Wire } from "./wire.ts";

function results(
  { id, body, prompt, choices, role }: Job,
  text: string,
  finish_reason: Json,
  routed_experts?: string,
): Json[] {
  return Array.from({ length: choices }, (_, index) => {
    // Only the prefill engine sees the prompt.
    const input_token_logprobs = role === "prefill" ? [[-1 - index, 1, null]] : [];
    const logprobs = body.return_logprob
      ? { input_token_logprobs, output_token_logprobs: [[-0.5, 2, null]] }
      : {};
    return {
      text,
      meta_info: { id, finish_reason, prompt_tokens: prompt.tokens, routed_experts, ...logprobs },
    };
  });
}

const finish = ({ endsByLength }: Job) => ({ type: endsByLength ? "length" : "stop" });

function events(job: Job, text: string, finishReason: Json, experts?: string): string {
  const indexed = (result: Json, index: number) => (job.isList ? { ...result, index } : result);
  return results(job, text, finishReason, experts).map(indexed).map(event).join("");
}

const abort = { type: "abort", status_code: 500, message: internalError.message };

export const sglangWire: Wire = {
  token: (job, _token, text) => events(job, text, null),
  closing: (job, { text, experts }) => events(job, text, finish(job), experts) + done,
  whole(job, { text, experts }) {
    const all = results(job, text, finish(job), experts);
    return job.isList ? all : all[0];
  },
  failure: event({ text: "", meta_info: { finish_reason: abort } }) + done,
};

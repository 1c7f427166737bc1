// vLLM's reply formats.

import type { Job, Refusal } from "./job.ts";
import { type Json, modelName } from "./model.ts";

export const errorBody = ({ status, type, message }: Refusal) => ({
  error: { message, type, param: null, code: status },
});

export const internalError: Refusal = {
  status: 500,
  type: "InternalServerError",
  message: "Internal server error",
};

export const event = (data: Json): string => `data: ${JSON.stringify(data)}\n\n`;

const callsTool = ({ body }: Job): boolean => body.tools?.length > 0 && body.tool_choice !== "none";

function finishReason(job: Job): string {
  if (callsTool(job)) return "tool_calls";
  return job.endsByLength ? "length" : "stop";
}

function envelope({ id, isChat }: Job, isChunk: boolean) {
  const object = isChat ? `chat.completion${isChunk ? ".chunk" : ""}` : "text_completion";
  return { id, object, created: Math.floor(Date.now() / 1000), model: modelName };
}

function usage({ prompt, length, choices }: Job, cachedTokens: number) {
  return {
    prompt_tokens: prompt.tokens,
    completion_tokens: length * choices,
    total_tokens: prompt.tokens + length * choices,
    prompt_tokens_details: { cached_tokens: cachedTokens },
  };
}

function toolCall({ body }: Job, args: string) {
  return {
    index: 0,
    id: "call-0",
    type: "function",
    function: { name: body.tools[0].function.name, arguments: args },
  };
}

export function wholeReply(job: Job, text: string, cachedTokens: number, params: Json): Json {
  const message = callsTool(job)
    ? { role: "assistant", content: null, tool_calls: [toolCall(job, JSON.stringify({ text }))] }
    : { role: "assistant", content: text };
  const choices = Array.from({ length: job.choices }, (_, index) => ({
    index,
    ...(job.isChat ? { message } : { text }),
    logprobs: null,
    finish_reason: finishReason(job),
  }));
  return { ...envelope(job, false), choices, usage: usage(job, cachedTokens), kv_transfer_params: params };
}

function chunk(job: Job, delta: Json, finish_reason: string | null): string {
  const content = job.isChat ? { delta } : { text: delta.content ?? "" };
  const each = (index: number) =>
    event({ ...envelope(job, true), choices: [{ index, ...content, logprobs: null, finish_reason }] });
  return Array.from({ length: job.choices }, (_, index) => each(index)).join("");
}

const argumentDelta = (text: string) => ({ tool_calls: [{ index: 0, function: { arguments: text } }] });

export function openingEvents(job: Job): string {
  if (!job.isChat) return "";
  const opening = callsTool(job) ? { tool_calls: [toolCall(job, '{"text":"')] } : { content: "" };
  return chunk(job, { role: "assistant", ...opening }, null);
}

export function tokenEvents(job: Job, token: string): string {
  return chunk(job, callsTool(job) ? argumentDelta(token) : { content: token }, null);
}

export function closingEvents(job: Job, cachedTokens: number): string {
  const last = chunk(job, callsTool(job) ? argumentDelta('"}') : {}, finishReason(job));
  const totals = { ...envelope(job, true), choices: [], usage: usage(job, cachedTokens) };
  return `${last}${job.body.stream_options?.include_usage ? event(totals) : ""}data: [DONE]\n\n`;
}

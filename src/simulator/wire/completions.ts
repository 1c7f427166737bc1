// Chat completions, completions, and vLLM's tokens API, which all answer with choices.

import type { Job } from "../job.ts";
import { firstTokenId, type Json } from "../model.ts";
import type { Step } from "../steps.ts";
import { done, errorBody, event, internalError, type Output, type Wire } from "./wire.ts";

const isChat = ({ api }: Job) => api === "chat";
const callsTool = ({ body }: Job): boolean => body.tools?.length > 0 && body.tool_choice !== "none";

function finish(job: Job, { wasRecomputed, stop }: Output) {
  if (stop) return { finish_reason: "stop", stop_reason: stop };
  if (wasRecomputed) return { finish_reason: "stop", stop_reason: "recomputed" };
  const isStopId = !job.endsByLength && job.sampling.stop_token_ids?.includes(firstTokenId);
  const reason = job.endsByLength ? "length" : "stop";
  return {
    finish_reason: callsTool(job) ? "tool_calls" : reason,
    stop_reason: isStopId ? firstTokenId : undefined,
  };
}

function envelope(job: Job, isChunk: boolean) {
  if (job.api === "tokens") return { request_id: job.id };
  const object = isChat(job) ? `chat.completion${isChunk ? ".chunk" : ""}` : "text_completion";
  return { id: job.id, object, created: job.created, model: job.model };
}

function usage({ prompt, choices }: Job, { length, cachedTokens, writtenTokens }: Output) {
  return {
    prompt_tokens: prompt.tokens,
    completion_tokens: length * choices,
    total_tokens: prompt.tokens + length * choices,
    prompt_tokens_details: { cached_tokens: cachedTokens, created_cache_tokens: writtenTokens },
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

function plain({ api, body }: Job, text: string, ids: readonly number[]) {
  if (api === "tokens") return { text, token_ids: ids };
  // The model is sure of every token.
  const tokens = text.match(/ \S+/g) ?? [];
  const top_logprobs = tokens.map((token) => ({ [token]: -0.01, " perhaps": -6 }));
  return { text, logprobs: body.logprobs ? { tokens, top_logprobs } : null };
}

function chunk(job: Job, delta: Json, step?: Step, ending: Json = { finish_reason: null }): string {
  const content = isChat(job) ? { delta } : plain(job, delta.content ?? "", step?.ids ?? []);
  const showsIds = job.api !== "tokens" && job.body.return_token_ids;
  // A chat reports its prompt beside the role, and a completion with its first token.
  const prompt_token_ids = showsIds && (isChat(job) ? !step : step?.isFirst) ? job.prompt.ids() : undefined;
  const ids = showsIds && { ...(!isChat(job) && { prompt_token_ids }), token_ids: step?.ids };
  const each = (index: number) =>
    event({
      ...envelope(job, true),
      choices: [{ index, logprobs: null, ...content, ...ending, ...ids }],
      prompt_token_ids: isChat(job) ? prompt_token_ids : undefined,
    });
  return Array.from({ length: job.choices }, (_, index) => each(index)).join("");
}

const deltaOf = ({ text, isReasoning }: Step) => (isReasoning ? { reasoning: text } : { content: text });

/** SGLang keeps its own members apart from OpenAI's. */
const sglext = ({ body }: Job, { experts }: Output) =>
  body.return_routed_experts ? { routed_experts: experts } : undefined;

const argumentDelta = (text: string) => ({ tool_calls: [{ index: 0, function: { arguments: text } }] });

export const completionsWire: Wire = {
  first(job) {
    if (!isChat(job)) return "";
    const opening = callsTool(job) ? { tool_calls: [toolCall(job, '{"text":"')] } : { content: "" };
    return chunk(job, { role: "assistant", ...opening });
  },

  token: (job, step) => chunk(job, callsTool(job) ? argumentDelta(step.text) : deltaOf(step), step),

  closing(job, output) {
    const rest = output.last.text ? deltaOf(output.last) : {};
    const last = chunk(job, callsTool(job) ? argumentDelta(`${output.last.text}"}`) : rest, output.last, {
      ...finish(job, output),
      routed_experts: job.api === "tokens" ? output.experts : undefined,
    });
    const extension =
      sglext(job, output) && event({ ...envelope(job, true), choices: [], sglext: sglext(job, output) });
    const totals = { ...envelope(job, true), choices: [], usage: usage(job, output) };
    return last + (extension ?? "") + (job.body.stream_options?.include_usage ? event(totals) : "") + done;
  },

  whole(job, output) {
    const { text, params } = output;
    const message = callsTool(job)
      ? { role: "assistant", content: null, tool_calls: [toolCall(job, JSON.stringify({ text }))] }
      : { role: "assistant", content: text };
    const promptIds = job.api !== "tokens" &&
      job.body.return_token_ids && { prompt_token_ids: job.prompt.ids() };
    const choices = Array.from({ length: job.choices }, (_, index) => ({
      index,
      logprobs: null,
      ...(isChat(job) ? { message } : { ...plain(job, text, output.ids), ...promptIds }),
      ...finish(job, output),
      routed_experts: sglext(job, output) ? undefined : output.experts,
    }));
    return {
      ...envelope(job, false),
      choices,
      ...(isChat(job) && promptIds),
      usage: usage(job, output),
      sglext: sglext(job, output),
      kv_transfer_params: params,
    };
  },

  failure: event(errorBody(internalError)) + done,
};

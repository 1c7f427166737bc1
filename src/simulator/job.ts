// A request as an engine reads it.

import { randomBytes } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import {
  firstTokenId,
  type Json,
  naturalLength,
  type Prompt,
  promptOf,
  readPrompt,
  vocabularySize,
} from "./model.ts";

export const apiAt = {
  "/v1/chat/completions": "chat",
  "/v1/completions": "completions",
  "/v1/responses": "responses",
  "/v1/messages": "messages",
  "/inference/v1/generate": "tokens",
  "/generate": "sglang",
} as const;

export type Api = (typeof apiAt)[keyof typeof apiAt];

export interface Job {
  /** The engine's request id, without its random suffix. */
  readonly id: string;
  readonly created: number;
  readonly api: Api;
  readonly role: "prefill" | "decode";
  readonly model: string;
  readonly body: Json;
  /** The sampling parameters that this API reads. */
  readonly sampling: Json;
  /** Any truthy JSON value: the engine does not check its type on every channel. */
  readonly params: Json;
  readonly rank: number;
  readonly prompt: Prompt;
  readonly isList: boolean;
  readonly choices: number;
  readonly limit: number;
  readonly length: number;
  readonly endsByLength: boolean;
}

export interface Refusal {
  readonly status: number;
  readonly type: string;
  readonly message: string;
}

function samplingOf(api: Api, body: Json): Json {
  const { temperature, ignore_eos, stop, stop_token_ids } = body;
  if (api === "chat") return { ...body, max_tokens: body.max_completion_tokens ?? body.max_tokens };
  if (api === "completions") return { ...body, max_tokens: body.max_tokens ?? 16 };
  if (api === "messages") return { temperature, max_tokens: body.max_tokens, stop: body.stop_sequences };
  if (api === "responses")
    return { temperature, ignore_eos, stop, stop_token_ids, max_tokens: body.max_output_tokens };
  const given = [body.sampling_params].flat()[0] ?? {};
  return api === "tokens" ? given : { ...given, max_tokens: given.max_new_tokens };
}

function idOf(api: Api, headers: IncomingHttpHeaders, body: Json): string {
  const random = () => randomBytes(8).toString("hex");
  if (api === "responses") return `${body.request_id ?? `resp_${random()}`}_0`;
  if (api === "sglang") return body.rid ?? random();
  const prefix = { chat: "chatcmpl", messages: "chatcmpl", completions: "cmpl", tokens: "generate-tokens" }[
    api
  ];
  return `${prefix}-${headers["x-request-id"] ?? body.request_id ?? random()}`;
}

function paramsOf(api: Api, body: Json): Json {
  if (api === "tokens") return body.sampling_params?.extra_args?.kv_transfer_params || undefined;
  const { prompt_token_ids: _ids, ...params } = body.kv_transfer_params ?? {};
  return Object.keys(params).length > 0 ? params : body.vllm_xargs?.kv_transfer_params || undefined;
}

export interface Reader {
  readonly role: Job["role"];
  readonly baseModel: string;
  /** A cap of the engine's own on every answer. */
  readonly mostTokens: number | undefined;
  readonly template: string | undefined;
  /** Whether its Responses API reads the rank header. */
  readonly pinsResponses: boolean;
}

export function readJob(api: Api, headers: IncomingHttpHeaders, body: Json, engine: Reader): Job {
  const prompt = readPrompt(body, engine.template);
  const sampling = samplingOf(api, body);
  const limit = Number(sampling.max_tokens ?? Infinity);
  const stopsAtOnce =
    (prompt.stopsAtOnce && !sampling.ignore_eos) || sampling.stop_token_ids?.includes(firstTokenId);
  const wanted =
    sampling.ignore_eos && Number.isFinite(limit) ? Infinity : naturalLength - prompt.made.length;
  const stopsAt = Math.max(stopsAtOnce ? 0 : wanted, Number(sampling.min_tokens ?? 0));
  const listed = api === "completions" || api === "sglang" ? promptOf(body) : undefined;
  const isList = Array.isArray(listed) && typeof listed[0] !== "number";
  return {
    id: idOf(api, headers, body),
    created: Math.floor(Date.now() / 1000),
    api,
    role: engine.role,
    model: body.model ?? engine.baseModel,
    body,
    sampling,
    params: paramsOf(api, body),
    rank: api === "responses" && !engine.pinsResponses ? 0 : Number(headers["x-data-parallel-rank"] ?? 0),
    prompt,
    isList,
    choices: Number(sampling.n ?? 1) * (isList ? listed.length : 1),
    limit,
    length: Math.min(limit, stopsAt, engine.mostTokens ?? Infinity),
    endsByLength: limit <= stopsAt,
  };
}

/** What fails before the handler runs, and so releases nothing. */
export function schemaRefusal(api: Api, body: Json, isSglang: boolean): Refusal | undefined {
  const isPrefill = body?.kv_transfer_params?.do_remote_decode;
  const message = [
    (!body || promptOf(body) === undefined) && "a prompt is required",
    api === "messages" && !(body?.max_tokens > 0) && "max_tokens must be positive",
    !isPrefill &&
      body?.thinking?.budget_tokens >= body?.max_tokens &&
      "budget_tokens must be less than max_tokens",
    !isSglang &&
      body?.stream_options &&
      !body.stream &&
      "Stream options can only be defined when `stream=True`.",
    [body?.stop, body?.stop_sequences].some((stops) => Array.isArray(stops) && stops.length > 4) &&
      "stop has at most 4 items",
    typeof (body?.kv_transfer_params ?? {}) !== "object" && "kv_transfer_params should be a valid dictionary",
  ].find(Boolean);
  return message ? { status: 400, type: "Bad Request", message } : undefined;
}

export const notFound = (what: string): Refusal => ({
  status: 404,
  type: "NotFoundError",
  message: `${what} does not exist.`,
});

export function handlerRefusal({ sampling, limit, prompt, rank }: Job, contextLength: number, ranks: number) {
  const message = [
    prompt.tokens + (Number.isFinite(limit) ? limit : 1) > contextLength &&
      `This model's maximum context length is ${contextLength} tokens.`,
    limit < 1 && "max_tokens must be at least 1.",
    sampling.min_tokens > limit && "min_tokens must be less than or equal to max_tokens.",
    sampling.n > 1 && sampling.temperature === 0 && "n must be 1 when using greedy sampling.",
    sampling.temperature < 0 && "temperature must be non-negative.",
    [sampling.stop].flat().includes("") && "stop cannot contain an empty string.",
    rank >= ranks && `data_parallel_rank ${rank} is out of range.`,
  ].find(Boolean);
  return message ? { status: 400, type: "BadRequestError", message } : undefined;
}

export const hasStrangeStopId = ({ sampling }: Job): boolean =>
  Array.isArray(sampling.stop_token_ids) &&
  sampling.stop_token_ids.some((id: number) => id >= vocabularySize);

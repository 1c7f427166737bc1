// A request as vLLM reads it.

import { randomBytes } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import { firstTokenId, type Json, modelName, naturalLength, type Prompt, readPrompt } from "./model.ts";

export interface Job {
  readonly id: string;
  readonly isChat: boolean;
  readonly body: Json;
  /** Any truthy JSON value: the engine does not check its type on every channel. */
  readonly params: Json;
  readonly rank: number;
  readonly prompt: Prompt;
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

export function readJob(path: string, headers: IncomingHttpHeaders, body: Json): Job {
  const isChat = path.includes("chat");
  const prompt = readPrompt(body);
  const limit = Number(
    (isChat ? (body.max_completion_tokens ?? body.max_tokens) : (body.max_tokens ?? 16)) ?? Infinity,
  );
  const stopsAtOnce = (prompt.stopsAtOnce && !body.ignore_eos) || body.stop_token_ids?.includes(firstTokenId);
  const wanted = body.ignore_eos && Number.isFinite(limit) ? Infinity : naturalLength;
  const stopsAt = Math.max(stopsAtOnce ? 0 : wanted, Number(body.min_tokens ?? 0));
  const prompts = Array.isArray(body.prompt) && typeof body.prompt[0] !== "number" ? body.prompt.length : 1;
  const topLevel =
    Object.keys(body.kv_transfer_params ?? {}).length > 0 ? body.kv_transfer_params : undefined;
  return {
    id: `${isChat ? "chatcmpl" : "cmpl"}-${headers["x-request-id"] ?? body.request_id ?? randomBytes(8).toString("hex")}`,
    isChat,
    body,
    params: topLevel ?? (body.vllm_xargs?.kv_transfer_params || undefined),
    rank: Number(headers["x-data-parallel-rank"] ?? 0),
    prompt,
    choices: Number(body.n ?? 1) * prompts,
    limit,
    length: Math.min(limit, stopsAt),
    endsByLength: limit <= stopsAt,
  };
}

/** What fails before the handler runs, and so releases nothing. */
export function schemaRefusal(body: Json): Refusal | undefined {
  const message = [
    typeof (body?.messages ?? body?.prompt) === "undefined" && "messages or prompt is required",
    body?.stream_options && !body.stream && "Stream options can only be defined when `stream=True`.",
    Array.isArray(body?.stop) && body.stop.length > 4 && "stop has at most 4 items",
    typeof (body?.kv_transfer_params ?? {}) !== "object" && "kv_transfer_params should be a valid dictionary",
  ].find(Boolean);
  return message ? { status: 400, type: "Bad Request", message } : undefined;
}

export function handlerRefusal({ body, limit, prompt, rank }: Job, contextLength: number, ranks: number) {
  if ((body.model ?? modelName) !== modelName) {
    return { status: 404, type: "NotFoundError", message: `The model \`${body.model}\` does not exist.` };
  }
  const message = [
    prompt.tokens + (Number.isFinite(limit) ? limit : 1) > contextLength &&
      `This model's maximum context length is ${contextLength} tokens.`,
    limit < 1 && "max_tokens must be at least 1.",
    body.min_tokens > limit && "min_tokens must be less than or equal to max_tokens.",
    body.temperature < 0 && "temperature must be non-negative.",
    [body.stop].flat().includes("") && "stop cannot contain an empty string.",
    rank >= ranks && `data_parallel_rank ${rank} is out of range.`,
  ].find(Boolean);
  return message ? { status: 400, type: "BadRequestError", message } : undefined;
}

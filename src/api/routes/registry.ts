// The APIs that generate.

import type { BodyIndex } from "../body-index.ts";
import type { GenerationApi } from "../generation.ts";
import { chat, completions } from "./completions.ts";
import { messages } from "./messages.ts";
import { responses } from "./responses.ts";
import { sglangGenerate } from "./sglang.ts";
import { tokens } from "./tokens.ts";

export const vllmApis: readonly GenerationApi[] = [chat, completions, responses, messages, tokens];
export const sglangApis: readonly GenerationApi[] = [chat, completions, responses, messages, sglangGenerate];
export const generationApis: readonly GenerationApi[] = [...new Set([...vllmApis, ...sglangApis])];

/** The API that a body is for, by a member that gives it away. Undefined for what is no request. */
export function apiOf(body: BodyIndex): GenerationApi | undefined {
  if (body.has("messages")) return chat;
  const named = generationApis.find(({ promptKeys }) => promptKeys.some((key) => body.has(key)));
  if (named || body.has("sampling_params")) return named ?? tokens;
  return ["model", "vllm_xargs", "kv_transfer_params"].some((key) => body.has(key)) ? completions : undefined;
}

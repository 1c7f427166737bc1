import type { GenerationApi } from "../generation.ts";
import { chat, completions } from "./completions.ts";
import { messages } from "./messages.ts";
import { responses } from "./responses.ts";
import { sglangGenerate } from "./sglang.ts";
import { tokens } from "./tokens.ts";

export const vllmApis: readonly GenerationApi[] = [chat, completions, responses, messages, tokens];
export const sglangApis: readonly GenerationApi[] = [chat, completions, responses, messages, sglangGenerate];
export const generationApis: readonly GenerationApi[] = [...new Set([...vllmApis, ...sglangApis])];

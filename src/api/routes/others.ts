// The engines' routes that need no transfer, and so go to one engine.

import { generationApis } from "./registry.ts";

/** `light` needs only an engine's front end, `pooling` runs its model once, and `generating` samples tokens. */
export type Effort = "light" | "pooling" | "generating";

/** SGLang's `/server_info` is not among them, since it shows the engine's key. */
export const readOnlyPaths = ["/version", "/tokenizer_info", "/get_model_info", "/model_info"];

export const jsonPaths: Readonly<Record<Effort, readonly string[]>> = {
  light: [
    ...["/tokenize", "/detokenize", "/v1/tokenize", "/v1/detokenize", "/v1/messages/count_tokens"],
    ...["chat/completions", "completions", "messages", "responses"].map((api) => `/v1/${api}/render`),
    ...["chat/completions", "completions"].map((api) => `/v1/${api}/derender`),
  ],
  pooling: [
    ...["/v1/embeddings", "/v2/embed", "/pooling", "/classify", "/v1/classify", "/score", "/v1/score"],
    ...["/rerank", "/v1/rerank", "/v2/rerank"],
  ],
  generating: ["/generative_scoring"],
};

export const audioPaths = ["/v1/audio/transcriptions", "/v1/audio/translations"];

/** They generate, and are served only where the operator adds them. */
export const optionalGeneratingPaths = [
  "/v1/chat/completions/batch",
  "/cohere/v2/chat",
  "/api/chat",
  "/api/generate",
];

/** With no dot segment, escape or empty segment, an engine cannot take it for another path. */
export const pathPattern = /^(?=.{2,200}$)(\/[\w-][\w.-]*)+$/;

/** These two wrap a generation, and so hide its parameters. */
export const wrapsGeneration = (path: string): boolean => ["/invocations", "/vertex_generate"].includes(path);

export const mayCarryTransfer = (path: string): boolean =>
  wrapsGeneration(path) ||
  optionalGeneratingPaths.includes(path) ||
  generationApis.some((api) => api.path === path);

// The routes that answer from their request alone.

import type { IncomingHttpHeaders, ServerResponse } from "node:http";
import { crc32 } from "node:zlib";
import { sendJson } from "./generate.ts";
import { crashIf } from "./kv/side.ts";
import { type Json, modelName, partsOf, readPrompt } from "./model.ts";
import { textOf } from "./tokenizer.ts";

type Route = (body: Json, template: string | undefined) => Json;

const tokensOf: Route = (body, template) => [
  ...Buffer.from(body.messages ? JSON.stringify(partsOf(body, template)) : String(body.prompt ?? body.input)),
];

const vectorOf = (body: Json) => Float32Array.from(Buffer.from(readPrompt(body).kv, "hex"));
const listOf = (item: Json) => ({ object: "list", data: [{ index: 0, ...item }] });

const rerank: Route = ({ documents }) => ({
  results: documents.map((_: unknown, index: number) => ({ index, relevance_score: 1 / (index + 1) })),
});

const embed: Route = (body) => {
  const vector = vectorOf(body);
  const embedding =
    body.encoding_format === "base64" ? Buffer.from(vector.buffer).toString("base64") : [...vector];
  return listOf({ object: "embedding", embedding });
};

const each = (paths: string[], route: Route) => Object.fromEntries(paths.map((path) => [path, route]));
const renderPaths = ["chat/completions", "completions", "messages", "responses"].map(
  (api) => `/v1/${api}/render`,
);

export const plainRoutes: Readonly<Record<string, Route>> = {
  ...each(["/tokenize", "/v1/tokenize"], (body, template) => ({ tokens: tokensOf(body, template) })),
  ...each(["/detokenize", "/v1/detokenize"], ({ tokens = [] }) => ({ prompt: textOf(tokens) })),
  ...each(renderPaths, (body, template) => ({ token_ids: readPrompt(body, template).ids() })),
  ...each(["/v1/chat/completions/derender", "/v1/completions/derender"], ({ generate_response }) => ({
    choices: [{ index: 0, text: textOf(generate_response?.choices[0].token_ids ?? []) }],
  })),
  "/v1/messages/count_tokens": (body, template) => ({ input_tokens: readPrompt(body, template).tokens }),
  ...each(["/v1/embeddings", "/v2/embed", "/encode"], embed),
  "/pooling": (body) => listOf({ object: "pooling", data: [...vectorOf(body)] }),
  ...each(["/classify", "/v1/classify", "/score", "/v1/score", "/generative_scoring"], (body) =>
    listOf({ score: Number(vectorOf(body)[0]) / 255 }),
  ),
  ...each(["/rerank", "/v1/rerank", "/v2/rerank"], rerank),
  "/tokenizer_info": (_body, template) => ({ tokenizer_class: "Simulated", chat_template: template ?? null }),
  ...each(["/get_model_info", "/model_info"], () => ({ model_path: modelName, is_generation: true })),
};

/** Its text shows whether the file came whole. */
export const transcriptOf = (sound: Uint8Array): string => `${sound.length} bytes, ${crc32(sound)}`;

export async function transcribe(raw: Buffer, headers: IncomingHttpHeaders, response: ServerResponse) {
  const posted = new Response(new Uint8Array(raw), {
    headers: { "content-type": headers["content-type"] ?? "" },
  });
  const form = await posted.formData().catch(() => undefined);
  const file = form?.get("file");
  if (!form || !(file instanceof File))
    return sendJson(response, 400, { error: { message: "file is missing" } });
  const extra = JSON.parse(String(form.get("vllm_xargs") || "{}"));
  crashIf(Boolean(extra.kv_transfer_params), "kv_transfer_params has no attribute 'get'");
  const text = transcriptOf(await file.bytes());
  if (form.get("stream") !== "true") return sendJson(response, 200, { text });
  response.writeHead(200, { "content-type": "text/event-stream; charset=utf-8" });
  for (const content of text.split(/(?= )/))
    response.write(
      `data: ${JSON.stringify({ object: "transcription.chunk", choices: [{ delta: { content } }] })}\n\n`,
    );
  response.end("data: [DONE]\n\n");
}

// A continuation is a request for the rest of an answer. Its prompt is the ids of the first prompt and of the
// answer so far.

import { BodyIndex, type Edits } from "./body-index.ts";
import { isTrue } from "./fields.ts";
import type { GenerationSpec, LegContent } from "./generation.ts";
import { type ChoicesLayout, choicesOf, isGreedy, samplingEdits, samplingOf, seedOf } from "./sampling.ts";

/** A token takes at least one byte of a body, and its id at most this many in a reply. */
export const mostBytesPerId = 8;

const grammar = "it follows a grammar, which would start again";
const penalties = "its penalties would forget the earlier output";
const history = "its sampling depends on the earlier output, which an engine would take for prompt";
const wholeOutput = "it asks for outputs that cannot be joined";
const media = "its prompt is more than token ids";

/** The members that rule a continuation out, when they are set to anything but null, false, 0 or empty. */
export type Obstacles = readonly (readonly [member: string, reason: string])[];

const common = {
  presence_penalty: penalties,
  frequency_penalty: penalties,
  echo: wholeOutput,
  return_routed_experts: wholeOutput,
};

export const vllmObstacles: Obstacles = Object.entries({
  ...common,
  structured_outputs: grammar,
  structural_tag: grammar,
  guided_json: grammar,
  guided_regex: grammar,
  guided_choice: grammar,
  guided_grammar: grammar,
  bad_words: history,
  logits_processors: history,
  thinking_token_budget: history,
  repetition_detection: history,
  vllm_xargs: history,
  extra_args: history,
  use_beam_search: history,
  prompt_embeds: media,
  mm_payload: media,
  features: media,
  content_parts: media,
});

export const sglangObstacles: Obstacles = Object.entries({
  ...common,
  json_schema: grammar,
  regex: grammar,
  ebnf: grammar,
  // Unlike vLLM's, it counts the output only.
  repetition_penalty: penalties,
  stop_regex: history,
  custom_logit_processor: history,
  session_params: history,
  watermark: history,
  return_hidden_states: wholeOutput,
});

const isSet = (json: Buffer | undefined) =>
  json !== undefined && !/^(false|-?0(\.0+)?|\[\s*\]|\{\s*\})$/.test(json.toString("latin1", 0, 32));

/** Completes "It was not resumed, because …". */
export function whyNoContinuation(
  body: BodyIndex,
  spec: GenerationSpec,
  layout: ChoicesLayout,
  obstacles: Obstacles,
): string | undefined {
  if (choicesOf(body, layout) * (spec.batch?.size ?? 1) > 1) return "one engine was making several choices";
  const sampling = samplingOf(body, layout);
  for (const [key, reason] of obstacles)
    if (isSet(sampling.raw(key) ?? body.raw(key))) return `${reason} (${key})`;
  if ((body.object("response_format")?.value("type") ?? "text") !== "text")
    return `${grammar} (response_format)`;
  if (!/^"(auto|none)"$/.test(body.raw("tool_choice")?.toString("latin1", 0, 8) ?? '"auto"'))
    return `${grammar} (tool_choice)`;
  if (seedOf(sampling) && !isGreedy(sampling)) return "seeded sampling would diverge (seed)";
  // The offsets of a completion's logprobs would start again.
  if (layout.idsAt === "prompt" && body.raw("logprobs")) return `${wholeOutput} (logprobs)`;
  return undefined;
}

export function limitOf(body: BodyIndex, layout: ChoicesLayout): number | undefined {
  const sampling = samplingOf(body, layout);
  const limit =
    layout.limit.fields.map((key) => sampling.value(key)).find((value) => value != null) ??
    layout.limit.fallback;
  return limit === undefined ? undefined : Number(limit);
}

export const asksForIds = (body: BodyIndex, { idsAt }: ChoicesLayout): boolean =>
  idsAt === "token_ids" || isTrue(body.value("return_token_ids"));

/** `ids` is a JSON array, whose last `made` items are the answer so far. */
export function continuationOf(body: BodyIndex, layout: ChoicesLayout, ids: Buffer, made: number): BodyIndex {
  const limit = limitOf(body, layout);
  const least = Number(samplingOf(body, layout).value("min_tokens") ?? 0);
  const edits = samplingEdits(body, layout, {
    max_tokens: limit && limit - made,
    max_completion_tokens: undefined,
    min_tokens: least > made ? least - made : undefined,
    truncate_prompt_tokens: undefined,
  });
  const prompt = layout.idsAt === "kv_transfer_params" ? {} : { [layout.idsAt]: ids };
  return new BodyIndex(body.edited({ ...edits, ...prompt }));
}

/** Adds to a leg's edits what makes vLLM report token ids, and take a chat's prompt as ids. */
export function withTokenIds(
  edits: Edits,
  layout: ChoicesLayout,
  { kind, params, tokenIds }: LegContent,
): Edits {
  if (!tokenIds || layout.idsAt === "token_ids") return edits;
  if (kind === "answer") Object.assign(edits, { return_token_ids: true });
  if (!tokenIds.prompt || layout.idsAt !== "kv_transfer_params") return edits;
  return withPromptIds(edits, params, tokenIds.prompt);
}

/** Makes vLLM take these ids in the place of a chat's messages. */
export function withPromptIds(edits: Edits, params: unknown, ids: Buffer): Edits {
  const own = new BodyIndex(Buffer.isBuffer(params) ? params : Buffer.from(JSON.stringify(params ?? {})));
  return { ...edits, kv_transfer_params: own.edited({ prompt_token_ids: ids }) };
}

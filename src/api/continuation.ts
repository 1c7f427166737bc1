// A continuation is a request for the rest of an answer. Its prompt is the ids of the first prompt and of the
// answer so far.

import { BodyIndex, type Edits } from "./body-index.ts";
import { isTrue } from "./fields.ts";
import type { GenerationSpec, LegContent } from "./generation.ts";
import { type ChoicesLayout, isGreedy, samplingEdits, samplingOf, seedOf } from "./sampling.ts";

const grammar = "it follows a grammar, which would start again";
const penalties = "its penalties would forget the earlier output";
const history = "its sampling depends on the earlier output, which an engine would take for prompt";
const wholeOutput = "it asks for outputs that cannot be joined";
const media = "its prompt is more than token ids";

/** The members that rule a continuation out, when they are set to anything but null, false, 0 or empty. */
const obstacles = Object.entries({
  structured_outputs: grammar,
  structural_tag: grammar,
  guided_json: grammar,
  guided_regex: grammar,
  guided_choice: grammar,
  guided_grammar: grammar,
  presence_penalty: penalties,
  frequency_penalty: penalties,
  bad_words: history,
  logits_processors: history,
  thinking_token_budget: history,
  repetition_detection: history,
  vllm_xargs: history,
  extra_args: history,
  use_beam_search: history,
  echo: wholeOutput,
  return_routed_experts: wholeOutput,
  prompt_embeds: media,
  mm_payload: media,
  features: media,
  content_parts: media,
});

const isSet = (json: Buffer | undefined) =>
  json !== undefined && !/^(false|-?0(\.0+)?|\[\s*\]|\{\s*\})$/.test(json.toString("latin1", 0, 32));

/** Completes "It was not resumed, because …". */
export function whyNoContinuation(body: BodyIndex, spec: GenerationSpec): string | undefined {
  const { layout, path } = spec.api;
  if (!layout) return `engines give no token ids on ${path}`;
  const sampling = samplingOf(body, layout);
  if (Number(sampling.value("n") ?? 1) > 1 || (spec.batch?.size ?? 1) > 1)
    return "one engine was making several choices";
  for (const [key, reason] of obstacles)
    if (isSet(sampling.raw(key) ?? body.raw(key))) return `${reason} (${key})`;
  if ((body.object("response_format")?.value("type") ?? "text") !== "text")
    return `${grammar} (response_format)`;
  if (!/^"(auto|none)"$/.test(body.raw("tool_choice")?.toString("latin1", 0, 8) ?? '"auto"'))
    return `${grammar} (tool_choice)`;
  if (seedOf(sampling) && !isGreedy(sampling)) return "seeded sampling would diverge (seed)";
  // The offsets of a completion's logprobs would start again.
  if (layout.idsAt === "prompt" && body.raw("logprobs")) return `${wholeOutput} (logprobs)`;
  if (layout.idsAt === "token_ids" && limitOf(body, layout) === undefined)
    return "it leaves its token limit to the engine (max_tokens)";
  return undefined;
}

export function limitOf(body: BodyIndex, layout: ChoicesLayout): number | undefined {
  const sampling = samplingOf(body, layout);
  const newer = layout.idsAt === "kv_transfer_params" ? sampling.value("max_completion_tokens") : undefined;
  const limit = newer ?? sampling.value("max_tokens") ?? layout.defaultLimit;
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
  const own = new BodyIndex(Buffer.isBuffer(params) ? params : Buffer.from(JSON.stringify(params ?? {})));
  return { ...edits, kv_transfer_params: own.edited({ prompt_token_ids: tokenIds.prompt }) };
}

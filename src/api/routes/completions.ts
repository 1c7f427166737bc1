// OpenAI's chat completions and completions.

import { type BodyIndex, itemsOf, nesting } from "../body-index.ts";
import { openAi } from "../dialect.ts";
import * as fields from "../fields.ts";
import type { GenerationApi, LegContent, ParsedRequest, UnsplittableReason } from "../generation.ts";
import { withParams } from "../smuggling.ts";

const names = [
  "n",
  "stream",
  "use_beam_search",
  "echo",
  "ignore_eos",
  "max_tokens",
  "max_completion_tokens",
  "min_tokens",
  "truncate_prompt_tokens",
  "stop",
  "stop_token_ids",
  "stream_options",
] as const;

const chatLimit: fields.Limit = { fields: ["max_completion_tokens", "max_tokens"] };
const completionLimit: fields.Limit = { fields: ["max_tokens"], fallback: 16 };

const echoed: UnsplittableReason = { reason: "prompt_logprobs", field: "echo", got: true };

function read(
  body: BodyIndex,
  values: fields.Fields,
  limit: fields.Limit,
  needsEcho?: boolean,
): ParsedRequest {
  const tokensNeeded = fields.tokensNeeded(values, limit);
  return {
    stream: values.stream === true,
    tokensNeeded,
    stops: fields.stopsOf(values),
    hasStopIds: fields.hasStopIds(values),
    needsRoutedExperts: body.value("return_routed_experts") === true,
    unsplittable: fields.unsplittableSampling(body, values) ?? (needsEcho ? echoed : undefined),
  };
}

function editsWith(limits: object) {
  return (_body: BodyIndex, { kind, params, stopIds }: LegContent) =>
    kind === "answer"
      ? withParams(params)
      : Object.assign(withParams(params), fields.notStreamed, fields.oneToken(stopIds), limits);
}

export const chat: GenerationApi = {
  path: "/v1/chat/completions",
  dialect: openAi,
  lengthFinish: "sure",
  templateTokens: 1024,
  promptKeys: ["messages"],
  cuts: ["turns", "tokens"],
  layout: { idsAt: "kv_transfer_params", limit: chatLimit },
  isChat: true,
  read(body) {
    const values = fields.readFields(body, names);
    return read(body, values, chatLimit, values.echo);
  },
  edits: editsWith({ max_completion_tokens: 1 }),
};

/** How many prompts a list holds. One prompt of numbers is itself `ownDepth` arrays deep, and no list. */
export function listedPrompts(field: string, json: Buffer | undefined, ownDepth = 1): number | undefined {
  if (!json) return undefined;
  const { depth, holdsText } = nesting(json);
  return depth > (holdsText ? 0 : ownDepth) ? itemsOf(field, json).length : undefined;
}

export const completions: GenerationApi = {
  path: "/v1/completions",
  dialect: openAi,
  lengthFinish: "sure",
  templateTokens: 8,
  promptKeys: ["prompt"],
  cuts: ["tokens"],
  layout: { idsAt: "prompt", limit: completionLimit },
  read(body) {
    const values = fields.readFields(body, names);
    const { echo, max_tokens } = values;
    const needsEcho = echo && (Boolean(body.raw("logprobs")) || Number(max_tokens) === 0);
    const parsed = read(body, values, { ...completionLimit, mayBeZero: echo }, needsEcho);
    const [prompt, embeds] = [body.raw("prompt"), body.raw("prompt_embeds")];
    const listed = listedPrompts("prompt", prompt);
    // An empty string or list is two bytes long.
    const size = embeds
      ? (listed ?? Number((prompt?.length ?? 0) > 2)) + (listedPrompts("prompt_embeds", embeds) ?? 1)
      : listed;
    return size === undefined ? parsed : { ...parsed, batch: { field: "prompt", size } };
  },
  edits: editsWith({}),
};

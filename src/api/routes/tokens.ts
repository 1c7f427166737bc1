// vLLM's tokens-in, tokens-out API.

import { problem } from "../../faults/problem.ts";
import { BodyIndex } from "../body-index.ts";
import { openAi } from "../dialect.ts";
import * as fields from "../fields.ts";
import type { GenerationApi } from "../generation.ts";
import { withParams } from "../smuggling.ts";

const names = [
  "n",
  "max_tokens",
  "min_tokens",
  "ignore_eos",
  "truncate_prompt_tokens",
  "stop",
  "stop_token_ids",
] as const;
const within = "sampling_params.";
const limit: fields.Limit = { fields: ["max_tokens"] };

function objectAt(holder: BodyIndex, key: string, path: string): BodyIndex {
  const object = holder.object(key);
  if (!object && holder.raw(key)) {
    fields.refuse([problem(path, holder.value(key), "a JSON object", { fix: "Send an object." })]);
  }
  return object ?? BodyIndex.empty;
}

const samplingOf = (body: BodyIndex) => objectAt(body, "sampling_params", "sampling_params");
const extraArgsOf = (sampling: BodyIndex) => objectAt(sampling, "extra_args", `${within}extra_args`);

export const tokens: GenerationApi = {
  path: "/inference/v1/generate",
  dialect: openAi,
  lengthFinish: "sure",
  templateTokens: 0,
  promptKeys: ["token_ids"],
  layout: { idsAt: "token_ids", samplingAt: "sampling_params", limit },
  refusalKeepsKv: true,
  read(body) {
    const sampling = samplingOf(body);
    extraArgsOf(sampling);
    const values = fields.readFields(sampling, names, within);
    return {
      stream: fields.readFields(body, ["stream", "stream_options"]).stream === true,
      tokensNeeded: fields.tokensNeeded(values, limit, within),
      stops: fields.stopsOf(values),
      hasStopIds: fields.hasStopIds(values),
      unsplittable: fields.unsplittableSampling(sampling, values, within),
    };
  },
  edits(body, { kind, params, stopIds }) {
    const edits = withParams(params);
    if (kind === "answer" && params === undefined) return edits;
    const sampling = samplingOf(body);
    const inner: Record<string, unknown> = kind === "answer" ? {} : { ...fields.oneToken(stopIds) };
    // Older Python front ends read only this copy, and the Rust one only the top-level one.
    if (params !== undefined) inner.extra_args = extraArgsOf(sampling).edited({ kv_transfer_params: params });
    edits.sampling_params = sampling.edited(inner);
    return kind === "answer" ? edits : Object.assign(edits, fields.notStreamed);
  },
  nestedParams: (body) => extraArgsOf(samplingOf(body)).raw("kv_transfer_params"),
};

// The reasons not to split a request that several connectors share.

import type { GenerationApi, ParsedRequest, UnsplittableReason } from "../api/generation.ts";
import { messages } from "../api/routes/messages.ts";
import { responses } from "../api/routes/responses.ts";
import type { Does } from "./releases.ts";

export const unsafeRoute = ({ path }: GenerationApi): UnsplittableReason => ({
  reason: "unsafe_route",
  field: "route",
  got: path,
});

/** vLLM reads one set of parameters for all the prompts of a request. */
export function severalAnswers({ unsplittable, batch }: ParsedRequest): UnsplittableReason | undefined {
  const hasSeveral = batch !== undefined && batch.size > 1;
  return (
    unsplittable ?? (hasSeveral ? { reason: "several_prompts", field: batch.field, got: "[…]" } : undefined)
  );
}

/** For the connectors whose legs have `kv_transfer_params`. */
export function unsplittableInVllm(api: GenerationApi, request: ParsedRequest, enginesDo: Does) {
  const dropsParams = (api === responses || api === messages) && !enginesDo("splitsEveryApi");
  return dropsParams ? unsafeRoute(api) : severalAnswers(request);
}

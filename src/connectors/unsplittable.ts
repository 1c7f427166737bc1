// The reasons not to split a request that several connectors share.

import type { GenerationApi, ParsedRequest, UnsplittableReason } from "../api/generation.ts";

export const unsafeRoute = ({ path }: GenerationApi): UnsplittableReason => ({
  reason: "unsafe_route",
  field: "route",
  got: path,
});

/** vLLM reads one set of parameters for all the prompts of a request. */
export function unsplittableInVllm(
  _api: GenerationApi,
  { unsplittable, batch }: ParsedRequest,
): UnsplittableReason | undefined {
  const hasSeveral = batch !== undefined && batch.size > 1;
  return (
    unsplittable ?? (hasSeveral ? { reason: "several_prompts", field: batch.field, got: "[…]" } : undefined)
  );
}

// The ways in which a body can carry parameters or a request id to an engine.

import { Fault } from "../faults/fault.ts";
import { problem, shorten } from "../faults/problem.ts";
import type { BodyIndex, Edits } from "./body-index.ts";

/** Puts the proxy's own parameters in the place of the top-level members that no caller may set. */
export function withParams(params: unknown): Record<string, unknown> {
  return { kv_transfer_params: params, ec_transfer_params: undefined, request_id: undefined };
}

export const withoutOwnedMembers: Edits = withParams(undefined);

const paramKeys = ["kv_transfer_params", "ec_transfer_params"];

/**
 * Refuses parameters in the places from which vLLM copies them with no type check. `isLeg` spares the place
 * in which a leg to `/inference/v1/generate` has its own.
 */
export function refuseNestedParams(body: BodyIndex, isLeg = false): void {
  for (const holder of body.objects("vllm_xargs")) refuseParamsIn("vllm_xargs", holder, paramKeys);
  for (const sampling of body.objects("sampling_params")) {
    for (const holder of sampling.objects("extra_args")) {
      refuseParamsIn("sampling_params.extra_args", holder, paramKeys.slice(isLeg ? 1 : 0));
    }
  }
}

function refuseParamsIn(path: string, holder: BodyIndex, keys: readonly string[]): void {
  const problems = keys
    .filter((key) => holder.has(key))
    .map((key) => {
      const got = shorten(holder.raw(key)?.toString("utf8", 0, 1024) ?? "null");
      const advice = { is: "which an engine would read unchecked", fix: `Remove ${key} from ${path}.` };
      return problem(`${path}.${key}`, got, "no such key", advice);
    });
  if (problems.length > 0) throw Fault.from("invalid_kv_transfer_params", problems);
}

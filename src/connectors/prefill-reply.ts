// Checks of a prefill's reply that several connectors share.

import { asCount } from "../api/dialect.ts";
import type { PrefillReply } from "../api/replies.ts";
import { type Problem, problem } from "../faults/problem.ts";
import type { BlockCount, Handoff } from "./connector.ts";
import type { Params } from "./params/parse.ts";

export const invalid = (...problems: Problem[]): Handoff => ({ kind: "invalid", problems });

/** With EOS ignored and the stops removed, a parser that reports `tool_calls` is covering a length finish. */
export function endedByLength({ finishReason }: PrefillReply): boolean {
  return finishReason === "length" || finishReason === "tool_calls";
}

export function wrongFinish({ finishReason }: PrefillReply): Problem {
  return problem("choices[0].finish_reason", finishReason, '"length"', {
    fix: "The engine keeps KV only after a length finish. Check that nothing before it drops ignore_eos.",
  });
}

export function missingParams(params: unknown, engineConnector: string): Problem {
  return problem("kv_transfer_params", params, "an object that says where the KV is", {
    fix: `Start the prefill engine with ${engineConnector} in --kv-transfer-config, or set --connector to what it runs.`,
  });
}

/** Groups are never added up: only the longest, which is full attention's, covers the whole prompt. */
export function countBlocks(params: Params, promptTokens: number | undefined): BlockCount {
  const ids = Array.isArray(params.remote_block_ids) ? params.remote_block_ids : [];
  const longest = Array.isArray(ids[0])
    ? ids.reduce((most, { length }) => Math.max(most, length), 0)
    : ids.length;
  // Under context parallelism one id stands for a block on each rank.
  const spread = [params.dcp_size, params.remote_dcp_size, params.remote_pcp_size].some(
    (size) => Number(size) > 1,
  );
  const counted = asCount(params.remote_num_tokens);
  const reported = params.remote_block_size;
  const sizes = (Array.isArray(reported) ? reported : [reported])
    .map(asCount)
    .filter((size) => size !== undefined);
  return {
    ids: spread ? 0 : longest,
    // With Mamba layers the prefill leaves the last token out.
    leastTokens: counted ?? (promptTokens && promptTokens - 1),
    mostTokens: counted ?? promptTokens,
    size: sizes.length > 0 ? sizes.reduce((a, b) => Math.min(a, b)) : undefined,
  };
}

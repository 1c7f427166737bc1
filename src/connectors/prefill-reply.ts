// Checks of a prefill's reply that several connectors share.

import type { PrefillReply } from "../api/replies.ts";
import { type Problem, problem } from "../faults/problem.ts";
import type { Handoff } from "./connector.ts";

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

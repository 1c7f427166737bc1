// Sends a pair its legs, in the order that the connector needs.

import { engineFailed, type Failure } from "../failure.ts";
import { comparePrompts, readsIdsAlike, rendersAlike } from "../same-prompt.ts";
import type { SplitAttempt } from "../split-attempt.ts";
import { canOverlap, concurrently } from "./concurrent.ts";
import { decodeFirst } from "./decode-first.ts";
import { alone } from "./plain.ts";
import { sequentially } from "./sequential.ts";

export async function split(attempt: SplitAttempt): Promise<Failure | undefined> {
  const failure = !rendersAlike(attempt, attempt.decode.engine) && (await comparePrompts(attempt));
  if (failure) return failure;
  const { order, kv } = attempt.pool.connector;
  if (!readsIdsAlike(attempt)) {
    const problem = "runs another release than other engines of its pool, and may ignore a prompt's ids";
    return kv.servesAlone
      ? alone(attempt, attempt.spec)
      : engineFailed(attempt.prefill.engine, problem, "refused");
  }
  switch (order.kind) {
    case "plain":
      return alone(attempt, attempt.spec);
    case "decode first":
      return decodeFirst(attempt, order);
    case "concurrent":
      return concurrently(attempt, order.params(attempt));
    case "sequential": {
      const params = order.concurrentParams && canOverlap(attempt) && order.concurrentParams(attempt);
      return params ? concurrently(attempt, params) : sequentially(attempt, order);
    }
  }
}

// Both legs at once.

import type { BothParams } from "../../connectors/connector.ts";
import { surelyFits } from "../context-limit.ts";
import type { Failure } from "../failure.ts";
import type { SplitAttempt } from "../split-attempt.ts";
import { Overlap } from "./overlap.ts";

export async function concurrently(attempt: SplitAttempt, params: BothParams): Promise<Failure | undefined> {
  const overlap = new Overlap(attempt);
  overlap.sendPrefill(params.prefill);
  const failure = await overlap.sendDecode(params.decode);
  const { request, pool, prefill, prefilled } = attempt;
  if (failure?.engine && pool.connector.kv.fragile && !prefilled) {
    pool.strandedAt.set(prefill.engine, [...strandedOn(attempt), request.services.clock.now()]);
  }
  return failure;
}

/** Whether a sequential connector's legs may overlap, when nothing can check the prefill before the decode. */
export function canOverlap(attempt: SplitAttempt): boolean {
  const { pool, spec, failover } = attempt;
  const { fragile } = pool.connector.kv;
  if (!pool.options.overlapsLegs || !failover || failover.hasFailed || (spec.hasStopIds && fragile))
    return false;
  const hasRoom = strandedOn(attempt).length < (fragile?.mostStranded ?? Number.POSITIVE_INFINITY);
  return spec.api.lengthFinish === "sure" && surelyFits(attempt) && hasRoom;
}

function strandedOn({ request, pool, prefill, transfer }: SplitAttempt): number[] {
  const since = request.services.clock.now() - transfer.hold.ms;
  return pool.strandedAt.get(prefill.engine)?.filter((at) => at > since) ?? [];
}

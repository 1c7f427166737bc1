// The routine that every request to an engine follows: wait for a place, then attempt until one succeeds.

import type { Call } from "./call.ts";
import { Failover, type Needs } from "./failover.ts";
import type { Failure } from "./failure.ts";
import { waitForDiagnosis, waitForEngine } from "./outage.ts";
import { waitForPlace } from "./queue.ts";

/** Makes one attempt. It resolves to nothing once the caller has the whole answer. */
export type Attempt = (call: Call, failover: Failover) => Promise<Failure | undefined>;

export interface Plan extends Needs {
  readonly attempt: Attempt;
  /** For a guard: one attempt, and the engine's errors as they are. */
  readonly transparent?: boolean;
}

export async function exchange(call: Call, plan: Plan): Promise<void> {
  const { admission } = call.services;
  call.record.queue_ms = 0;
  if (!admission.tryEnter() && !(await waitForPlace(call))) return;
  try {
    const failover = new Failover(call.services, plan);
    let last: Failure | undefined;
    while (!call.stopped) {
      const attempts = call.record.attempts.length;
      const startedAt = performance.now();
      const failure = await plan.attempt(call, failover);
      if (!failure) return;
      const attempt = call.record.attempts[attempts];
      // When no engine is left to try, the failure that led there says more.
      if (attempt || !last) last = failure;
      if (attempt) attempt.failure = failure.summary;
      failover.note(failure);
      if (call.committed || call.isLastAttempt || plan.transparent) break;
      if (!(await isWorthRetrying(call, failover, failure, startedAt))) break;
    }
    if (last) call.fail(plan.transparent && last.reply ? { ...last, fault: undefined } : last);
  } finally {
    admission.leave();
  }
}

async function isWorthRetrying(
  call: Call,
  failover: Failover,
  failure: Failure,
  startedAt: number,
): Promise<boolean> {
  if (failure.kind === "unplaced") return waitForEngine(call, failover);
  const allowed = failover.allowsRetry(failure);
  // Retries after an engine's outage multiply nothing, so they need no budget.
  return allowed === "over budget" ? waitForDiagnosis(call, startedAt) : allowed;
}

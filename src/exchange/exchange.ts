// The routine that every request to an engine follows: wait for a place, then attempt until one succeeds.

import { Fault } from "../faults/fault.ts";
import { type Call, msSince } from "./call.ts";
import { Failover, type Needs } from "./failover.ts";
import type { Failure } from "./failure.ts";

/** Makes one attempt. It resolves to nothing once the caller has the whole answer. */
export type Attempt = (call: Call, failover: Failover) => Promise<Failure | undefined>;

export interface Plan extends Needs {
  readonly attempt: Attempt;
  /** For a guard: one attempt, and the engine's errors as they are. */
  readonly transparent?: boolean;
}

export function queueFull(): Fault {
  return new Fault(
    "overloaded",
    "Too many requests are waiting (--max-in-flight, --max-queued). Retry shortly.",
  );
}

export async function exchange(call: Call, plan: Plan): Promise<void> {
  const { admission } = call.services;
  const queuedAt = performance.now();
  const isAdmitted = admission.tryEnter() || (await waitInQueue(call));
  call.record.queue_ms = msSince(queuedAt);
  if (!isAdmitted) return;
  try {
    const failover = new Failover(call.services, plan);
    let last: Failure | undefined;
    while (!call.stopped) {
      const attempts = call.record.attempts.length;
      const failure = await plan.attempt(call, failover);
      if (!failure) return;
      const attempt = call.record.attempts[attempts];
      // When no engine is left to try, the failure that led there says more.
      if (attempt || !last) last = failure;
      if (attempt) attempt.failure = failure.summary;
      failover.note(failure);
      if (call.committed || plan.transparent || !failover.allowsRetry(failure)) break;
    }
    if (last) call.fail(plan.transparent && last.reply ? { ...last, fault: undefined } : last);
  } finally {
    admission.leave();
  }
}

function waitInQueue(call: Call): Promise<boolean> {
  const { admission, deadlines } = call.services;
  if (admission.isFull) throw queueFull();
  if (call.stopped) return Promise.resolve(false);
  return new Promise((resolve) => {
    const leave = (isAdmitted: boolean) => {
      clearTimeout(timer);
      admission.withdraw(onTurn);
      call.waitingOn = undefined;
      resolve(isAdmitted);
    };
    const onTurn = () => leave(true);
    const giveUp = () => {
      const fix = "Add engines, or raise --max-in-flight or --queue-timeout.";
      call.stop(
        new Fault("engine_timeout", `The request waited ${deadlines.queue / 1000} s in the queue. ${fix}`),
      );
    };
    const timer = Number.isFinite(deadlines.queue) ? setTimeout(giveUp, deadlines.queue) : undefined;
    call.waitingOn = { stage: "in the queue", interrupt: () => leave(false) };
    admission.enqueue(onTurn);
  });
}

// The waits before an engine is asked: for admission, for an engine to resume or come back, and for a prefill
// engine to have room. They share --queue-timeout and --max-queued.

import { Fault } from "../faults/fault.ts";
import { waitingOf } from "../placement/admission.ts";
import { Ticket } from "../placement/ticket.ts";
import type { Request } from "./request.ts";

/**
 * Gives the ticket's result, or nothing if the request stops first. At --queue-timeout the request fails with
 * `fix` or, without one, only stops waiting.
 */
export async function waitInQueue<Result>(request: Request, ticket: Ticket<Result>, fix?: string) {
  if (ticket.isSettled) return ticket.result;
  const { queuedMs = 0 } = request;
  const { clock, admission, deadlines } = request.services;
  const startedAt = clock.now() - queuedMs;
  const result = new Promise<Result | undefined>((resolve) => {
    ticket.onSettled = resolve;
  });
  const interrupt = () => ticket.withdraw();
  const settled = request.await({ stage: "in the queue", isQueue: true, interrupt }, result);
  const late = `The request waited ${deadlines.queue / 1000} s in the queue. Add engines, or ${fix}.`;
  const giveUp = () => (fix ? request.stop(new Fault("engine_timeout", late)) : interrupt());
  const cancelTimer =
    Number.isFinite(deadlines.queue) && clock.after(Math.max(0, deadlines.queue - queuedMs), giveUp);
  const refuse = () =>
    request.stop(new Fault("overloaded", "Too many requests are waiting (--max-queued). Retry shortly."));
  let dequeue: (() => void) | undefined;
  ticket.whenWaiting(() => {
    dequeue = admission.enqueue({ ...waitingOf(request), refuse });
  });
  try {
    return await settled;
  } finally {
    if (cancelTimer) cancelTimer();
    dequeue?.();
    request.queuedMs = clock.now() - startedAt;
  }
}

export async function waitUntil(
  request: Request,
  isOver: (now: number) => boolean,
  fix?: string,
): Promise<void> {
  const { watchdog } = request.services;
  const ticket = new Ticket<true>();
  const watch = watchdog.add({ review: (now) => isOver(now) && ticket.settle(true) });
  await waitInQueue(request, ticket, fix).finally(() => watchdog.delete(watch));
}

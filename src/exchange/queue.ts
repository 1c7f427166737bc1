// The waits before an engine is asked: for a place in flight, for a paused decode engine to resume, and for a
// prefill engine to have room. They share --queue-timeout and --max-queued.

import { Fault } from "../faults/fault.ts";
import type { Rank } from "../fleet/engine.ts";
import type { Booking } from "../scheduler/prefill-queue.ts";
import type { Job, Wishes } from "../scheduler/wishes.ts";
import { type Call, msSince } from "./call.ts";

export function queueFull(): Fault {
  return new Fault(
    "overloaded",
    "Too many requests are waiting (--max-in-flight, --max-queued). Retry shortly.",
  );
}

/** Whether the call got a place, which it must then leave. */
export function waitForPlace(call: Call): Promise<boolean> {
  const { admission } = call.services;
  if (admission.isFull) throw queueFull();
  if (call.stopped) return Promise.resolve(false);
  return new Promise((resolve) => {
    const onTurn = () => leave(true);
    const leave = startWaiting<boolean>(
      call,
      "raise --max-in-flight or --queue-timeout",
      false,
      (isAdmitted) => {
        admission.withdraw(onTurn);
        resolve(isAdmitted);
      },
    );
    admission.enqueue(onTurn);
  });
}

/** Resolves once `isPaused` is false, or the call has stopped. */
export function waitWhilePaused(call: Call, isPaused: () => boolean): Promise<void> {
  const { admission, watchdog } = call.services;
  admission.paused++;
  return new Promise((resolve) => {
    const watch = watchdog.add({ review: () => isPaused() || end(undefined) });
    const end = startWaiting(call, "resume the decode engines, which are paused or frozen", undefined, () => {
      admission.paused--;
      watchdog.delete(watch);
      resolve();
    });
    if (admission.isOverfull) call.stop(queueFull());
  });
}

export interface Booked {
  readonly rank: Rank;
  readonly booking: Booking;
}

/**
 * Gives nothing if no engine is left or the call has stopped. It is a promise only if the call is held, so
 * that otherwise no other request chooses before this one's leg is counted.
 */
export function bookPrefill(
  call: Call,
  job: Job,
  wishes: Wishes,
): Booked | undefined | Promise<Booked | undefined> {
  const { scheduler, admission } = call.services;
  let turn: { rank: Rank | undefined } | undefined;
  let onTurn = (rank: Rank | undefined) => {
    turn = { rank };
  };
  const booking = scheduler.bookPrefill(job, wishes, (rank) => onTurn(rank));
  if (turn) return turn.rank && { rank: turn.rank, booking };
  if (admission.isOverfull) {
    booking.end();
    throw queueFull();
  }
  return new Promise((resolve) => {
    onTurn = startWaiting<Rank | undefined>(call, "raise --queue-timeout", undefined, (rank) => {
      if (!rank) booking.end();
      resolve(rank && { rank, booking });
    });
  });
}

/** Gives the function that ends the wait. If the call stops first, the wait ends with `ifStopped`. */
function startWaiting<Result>(call: Call, fix: string, ifStopped: Result, onEnd: (result: Result) => void) {
  const { record, services } = call;
  const limitMs = services.deadlines.queue;
  const startedAt = performance.now();
  const waitedMs = record.queue_ms ?? 0;
  const giveUp = () => {
    const now = performance.now();
    // The wait starts again when paused engines resume, unless the operator has bounded it.
    const leftMs =
      Math.min(services.fleet.pausedAt + limitMs, startedAt - waitedMs + services.deadlines.paused) - now;
    const message = `The request waited ${limitMs / 1000} s in the queue. Add engines, or ${fix}.`;
    if (leftMs > 1) timer = setTimeout(giveUp, leftMs);
    else call.stop(new Fault("engine_timeout", message));
  };
  let timer = Number.isFinite(limitMs) ? setTimeout(giveUp, Math.max(0, limitMs - waitedMs)) : undefined;
  const end = (result: Result) => {
    clearTimeout(timer);
    call.waitingOn = undefined;
    record.queue_ms = msSince(startedAt - waitedMs);
    onEnd(result);
  };
  call.waitingOn = { stage: "in the queue", interrupt: () => end(ifStopped) };
  return end;
}

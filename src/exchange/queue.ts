// The waits before an engine is asked: for a place in flight, for an engine to resume or come back, and for a
// prefill engine to have room. They share --queue-timeout and --max-queued.

import { Fault } from "../faults/fault.ts";
import type { Rank } from "../fleet/engine.ts";
import type { Booking } from "../scheduler/prefill-queue.ts";
import type { Job, Wishes } from "../scheduler/wishes.ts";
import { type Call, msSince } from "./call.ts";

/** Resolves to whether the call got a place, which it must then leave. */
export async function waitForPlace(call: Call): Promise<boolean> {
  const { admission } = call.services;
  const isAdmitted = await wait<true>(call, "raise --max-in-flight or --queue-timeout", (end) => {
    const waiter = { ...standingOf(call), onTurn: () => end(true) };
    admission.awaitPlace(waiter);
    return (hasPlace) => hasPlace || admission.withdraw(waiter);
  });
  return isAdmitted === true;
}

/**
 * Resolves once `isOver` holds or the call has stopped. At --queue-timeout the call fails with `fix` or, without
 * one, only stops waiting.
 */
export function waitUntil(call: Call, isOver: (now: number) => boolean, fix?: string): Promise<unknown> {
  const { watchdog } = call.services;
  return wait<true>(call, fix, (end) => {
    const watch = watchdog.add({ review: (now) => isOver(now) && end(true) });
    return () => watchdog.delete(watch);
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
  let turn: { rank: Rank | undefined } | undefined;
  let onTurn = (rank: Rank | undefined) => {
    turn = { rank };
  };
  const booking = call.services.scheduler.bookPrefill(job, wishes, (rank) => onTurn(rank));
  if (turn) return turn.rank && { rank: turn.rank, booking };
  return wait<Booked>(call, "raise --queue-timeout", (end) => {
    onTurn = (rank) => end(rank && { rank, booking });
    return (booked) => booked || booking.end();
  });
}

const standingOf = ({ priority, arrivedAt }: Call) => ({ priority, arrivedAt, dueAt: arrivedAt });

/** `begin` is given the function that ends the wait, and gives one that cleans up however it ends. */
function wait<Result>(
  call: Call,
  fix: string | undefined,
  begin: (end: (result?: Result) => void) => (result?: Result) => unknown,
): Promise<Result | undefined> {
  const { record, services } = call;
  const limitMs = services.deadlines.queue;
  const startedAt = performance.now() - (record.queue_ms ?? 0);
  return new Promise((resolve) => {
    const end = (result?: Result) => {
      clearTimeout(timer);
      services.admission.dequeue(queued);
      call.waitingOn = undefined;
      record.queue_ms = msSince(startedAt);
      cleanUp(result);
      resolve(result);
    };
    const giveUp = () => {
      const message = `The request waited ${limitMs / 1000} s in the queue. Add engines, or ${fix}.`;
      if (fix) call.stop(new Fault("engine_timeout", message));
      else end();
    };
    const leftMs = Math.max(0, limitMs - (record.queue_ms ?? 0));
    const timer = Number.isFinite(limitMs) ? setTimeout(giveUp, leftMs) : undefined;
    const queued = { ...standingOf(call), refuse: () => call.stop(queueFull()) };
    const cleanUp = begin(end);
    call.waitingOn = { stage: "in the queue", isQueue: true, interrupt: () => end() };
    services.admission.enqueue(queued);
    if (call.stopped) call.waitingOn?.interrupt(call.stopped);
  });
}

function queueFull(): Fault {
  return new Fault("overloaded", "Too many requests are waiting (--max-queued). Retry shortly.");
}

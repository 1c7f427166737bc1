// Bounds the requests in flight, and those that wait for anything. The most urgent go first and are refused last.

import { Ticket } from "./ticket.ts";
import { type Waiting, WaitingList } from "./waiting-list.ts";

/** A request, as a queue sees it. */
export type Applicant = Omit<Waiting, "dueAt">;

export function waitingOf({ priority, arrivedAt, tenant, tokens }: Applicant): Waiting {
  return { priority, arrivedAt, dueAt: arrivedAt, tenant, tokens };
}

export interface Queued extends Waiting {
  /** Called when requests with a better right to wait fill the queue. */
  refuse(): void;
}

export type Admitter = Pick<Admission, "inFlight" | "queued" | "enqueue" | "enter" | "leave">;

export class Admission {
  inFlight = 0;
  readonly #maxInFlight: number;
  readonly #maxQueued: number;
  readonly #queued = new WaitingList<Queued>();
  readonly #outside = new WaitingList<Waiting & { readonly ticket: Ticket<true> }>();

  constructor(maxInFlight: number, maxQueued: number) {
    this.#maxInFlight = maxInFlight;
    this.#maxQueued = maxQueued;
  }

  /** Requests that wait for admission or for an engine. */
  get queued(): number {
    return this.#queued.size;
  }

  /** Counts a request as waiting, until it calls the function that this gives. */
  enqueue(waiter: Queued): () => void {
    this.#queued.add(waiter);
    if (this.queued > this.#maxQueued) this.#queued.takeLast()?.refuse();
    return () => this.#queued.remove(waiter);
  }

  /** A request whose ticket settles as true must `leave`. */
  enter(applicant: Applicant): Ticket<true> {
    const ticket = new Ticket<true>();
    if (this.inFlight < this.#maxInFlight) {
      this.inFlight++;
      return ticket.settle(true);
    }
    const waiter = { ...waitingOf(applicant), ticket };
    this.#outside.add(waiter);
    ticket.onWithdrawn = () => this.#outside.remove(waiter);
    return ticket;
  }

  leave(): void {
    const next = this.#outside.takeFirst();
    if (next) next.ticket.settle(true);
    else this.inFlight--;
  }
}

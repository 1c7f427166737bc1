// One limit on the requests in flight, and one on those that wait, for all workers together. The primary process
// keeps both. Where the first is large, each worker also has some places of its own, which cost no message.

import type { Clock } from "../clock.ts";
import { Admission, type Admitter, type Applicant, type Queued, waitingOf } from "../placement/admission.ts";
import { Ticket } from "../placement/ticket.ts";
import { type Waiting, WaitingList } from "../placement/waiting-list.ts";
import type { Channel } from "../scheduler/channel.ts";

// Below this, a limit is kept whole, so that one busy worker can use all of it.
const leastDivided = 1000;

/** Processes share no clock, so it has an age in place of a time. */
type Sent = Omit<Applicant, "arrivedAt"> & { readonly ageMs: number };

type ToPrimary =
  | [kind: "enter", id: number, applicant: Sent]
  | [kind: "enqueue", id: number, applicant: Sent]
  | [kind: "withdraw", id: number]
  | [kind: "leave"];
type ToWorker =
  [kind: "admitted", id: number] | [kind: "outside", id: number] | [kind: "refused", id: number];

export const ownPlacesOf = (maxInFlight: number, workers: number): number =>
  maxInFlight < leastDivided ? 0 : Math.floor(maxInFlight / 2 / workers);

/** A worker's side. */
export class SharedAdmission implements Admitter {
  inFlight = 0;
  readonly #clock: Clock;
  readonly #channel: Channel;
  readonly #ownPlaces: number;
  readonly #asking = new Map<number, Waiting & { readonly id: number; readonly ticket: Ticket<true> }>();
  readonly #inOrder = new WaitingList<Waiting & { readonly id: number }>();
  readonly #queued = new Map<number, Queued>();
  #lastId = 0;

  constructor(clock: Clock, channel: Channel, ownPlaces: number) {
    this.#clock = clock;
    this.#channel = channel;
    this.#ownPlaces = ownPlaces;
    channel.on<ToWorker>({
      admitted: ([, id]) => {
        const ticket = this.#take(id);
        // The primary's count must stay that of the requests beyond this worker's own places.
        if (!ticket || this.inFlight < this.#ownPlaces) this.#send(["leave"]);
        if (ticket) this.#admit(ticket);
      },
      outside: ([, id]) => this.#asking.get(id)?.ticket.startWaiting(),
      refused: ([, id]) => this.#queued.get(id)?.refuse(),
    });
  }

  get queued(): number {
    return this.#queued.size;
  }

  enqueue(waiter: Queued): () => void {
    const id = ++this.#lastId;
    this.#queued.set(id, waiter);
    this.#send(["enqueue", id, this.#toSend(waiter)]);
    return () => {
      this.#queued.delete(id);
      this.#send(["withdraw", id]);
    };
  }

  enter(applicant: Applicant): Ticket<true> {
    const ticket = new Ticket<true>(false);
    if (this.inFlight < this.#ownPlaces) return this.#admit(ticket);
    const waiter = { ...waitingOf(applicant), id: ++this.#lastId, ticket };
    this.#asking.set(waiter.id, waiter);
    this.#inOrder.add(waiter);
    ticket.onWithdrawn = () => this.#withdraw(waiter.id);
    this.#send(["enter", waiter.id, this.#toSend(waiter)]);
    return ticket;
  }

  leave(): void {
    const isLent = this.inFlight-- > this.#ownPlaces;
    const next = isLent ? undefined : this.#inOrder.takeFirst();
    if (isLent) this.#send(["leave"]);
    else if (next) this.#admit(this.#withdraw(next.id) as Ticket<true>);
  }

  #admit(ticket: Ticket<true>): Ticket<true> {
    this.inFlight++;
    return ticket.settle(true);
  }

  #withdraw(id: number): Ticket<true> | undefined {
    this.#send(["withdraw", id]);
    return this.#take(id);
  }

  #take(id: number): Ticket<true> | undefined {
    const waiter = this.#asking.get(id);
    this.#asking.delete(id);
    if (waiter) this.#inOrder.remove(waiter);
    return waiter?.ticket;
  }

  #toSend({ priority, arrivedAt, tenant, tokens }: Applicant): Sent {
    return { priority, tenant, tokens, ageMs: this.#clock.now() - arrivedAt };
  }

  #send(message: ToPrimary): void {
    this.#channel.send(message);
  }
}

/** The primary's side. */
export class AdmissionLender {
  readonly #clock: Clock;
  readonly #admission: Admission;

  constructor(clock: Clock, maxInFlight: number, maxQueued: number, workers: number) {
    this.#clock = clock;
    this.#admission = new Admission(maxInFlight - workers * ownPlacesOf(maxInFlight, workers), maxQueued);
  }

  get queued(): number {
    return this.#admission.queued;
  }

  /** Gives the function that takes back all that the worker has. */
  serve(channel: Channel): () => void {
    const admission = this.#admission;
    const withdrawals = new Map<number, () => void>();
    const answer = (message: ToWorker) => channel.send(message);
    const received = (sent: Sent) => waitingOf({ ...sent, arrivedAt: this.#clock.now() - sent.ageMs });
    let places = 0;
    channel.on<ToPrimary>({
      enter: ([, id, sent]) => {
        const ticket = admission.enter(received(sent));
        const onSettled = (isAdmitted: true | undefined) => {
          withdrawals.delete(id);
          if (!isAdmitted) return;
          places++;
          answer(["admitted", id]);
        };
        if (ticket.isSettled) return onSettled(ticket.result);
        ticket.onSettled = onSettled;
        withdrawals.set(id, () => ticket.withdraw());
        answer(["outside", id]);
      },
      enqueue: ([, id, sent]) => {
        const refuse = () => answer(["refused", id]);
        withdrawals.set(id, admission.enqueue({ ...received(sent), refuse }));
      },
      withdraw: ([, id]) => {
        withdrawals.get(id)?.();
        withdrawals.delete(id);
      },
      leave: () => {
        places--;
        admission.leave();
      },
    });
    return () => {
      for (const withdraw of withdrawals.values()) withdraw();
      for (; places > 0; places--) admission.leave();
    };
  }
}

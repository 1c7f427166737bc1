// Bounds the requests in flight, and those that wait for anything. The most urgent go first and are refused last.

import { type Waiting, WaitingList } from "./waiting-list.ts";

export interface Queued extends Waiting {
  /** Called when more urgent or earlier requests fill the queue. */
  refuse(): void;
}

export interface PlaceWaiter extends Waiting {
  /** Called once it holds a place, which it must `leave`. */
  onTurn(): void;
}

export class Admission {
  readonly #maxInFlight: number;
  readonly #maxQueued: number;
  readonly #queued = new WaitingList<Queued>();
  readonly #unplaced = new WaitingList<PlaceWaiter>();
  #inFlight = 0;

  constructor(maxInFlight: number, maxQueued: number) {
    this.#maxInFlight = maxInFlight;
    this.#maxQueued = maxQueued;
  }

  get inFlight(): number {
    return this.#inFlight;
  }

  /** Requests that wait for a place or for an engine. */
  get queued(): number {
    return this.#queued.inOrder.length;
  }

  /** Counts a request as waiting, until it calls `dequeue`. */
  enqueue(waiter: Queued): void {
    this.#queued.add(waiter);
    if (this.queued > this.#maxQueued) this.#queued.inOrder.at(-1)?.refuse();
  }

  dequeue(waiter: Queued): void {
    this.#queued.remove(waiter);
  }

  tryEnter(): boolean {
    if (this.#inFlight >= this.#maxInFlight) return false;
    this.#inFlight++;
    return true;
  }

  awaitPlace(waiter: PlaceWaiter): void {
    this.#unplaced.add(waiter);
  }

  withdraw(waiter: PlaceWaiter): void {
    this.#unplaced.remove(waiter);
  }

  leave(): void {
    const next = this.#unplaced.inOrder.shift();
    if (next) next.onTurn();
    else this.#inFlight--;
  }
}

// Has a scheduler in another process choose the ranks of one pool, and chooses them here while there is none.
// The scheduler only advises. Every lease is this process's own, so losing the scheduler loses nothing.

import type { Clock } from "../clock.ts";
import type { RankId } from "../fleet/engine.ts";
import type { LocalPlacer } from "./local-placer.ts";
import type { FromScheduler, LeaseId, SchedulerLine } from "./messages.ts";
import type { Demand, Forecast, Lease, Placer, PromptPrefix, Slice, Work } from "./placer.ts";
import { RecentPrefixes } from "./recent-prefixes.ts";
import { type LeaseReporter, ReportedLease } from "./reported-lease.ts";
import { Ticket } from "./ticket.ts";

const prefixesPerMessage = 200;
// One count serves every pool, since they share a line.
let lastId = 0;

interface Waiter {
  readonly id: LeaseId;
  readonly demand: Demand;
  readonly since: number;
  readonly ticket: Ticket<Lease>;
  /** Set while it waits in this process's own queue. */
  local: Ticket<Lease> | undefined;
}

const needsScheduler = ({ want, work }: Demand) =>
  work !== undefined && (want === "pair" || want === "plain");

export class SharedPlacer implements Placer, LeaseReporter {
  line: SchedulerLine | undefined;
  readonly #pool: string;
  readonly #local: LocalPlacer;
  readonly #clock: Clock;
  readonly #waiters = new Map<LeaseId, Waiter>();
  readonly #leases = new Map<LeaseId, ReportedLease>();
  readonly #recent = new RecentPrefixes();

  constructor(pool: string, local: LocalPlacer, clock: Clock) {
    this.#pool = pool;
    this.#local = local;
    this.#clock = clock;
  }

  get usesPrefixes(): boolean {
    return this.#local.usesPrefixes;
  }

  place(demand: Demand): Ticket<Lease> {
    const ticket = new Ticket<Lease>(false);
    const waiter = { id: ++lastId, demand, since: this.#clock.now(), ticket, local: undefined };
    this.#waiters.set(waiter.id, waiter);
    ticket.onWithdrawn = () => this.#withdraw(waiter);
    if (this.line && needsScheduler(demand)) this.#ask(this.line, waiter);
    else this.#placeHere(waiter);
    return ticket;
  }

  claim(decode: RankId, prefill?: RankId, work?: Work): Lease {
    return this.#hold(++lastId, this.#local.claim(decode, prefill, work), work);
  }

  remember(rank: RankId, prompt: PromptPrefix): void {
    this.#local.remember(rank, prompt);
  }

  forecast(demand: Demand): Forecast | undefined {
    return this.#local.forecast(demand);
  }

  /** Tells a scheduler of the open leases and recent prefixes, and hands it the queue. */
  follow(line: SchedulerLine): void {
    this.line = line;
    const news = this.#recent
      .takeNewsFor(line.schedulerId, this.#clock.now())
      .filter(([rank, , ageMs]) => this.#local.mayHaveKept(rank, ageMs));
    for (let at = 0; at < news.length; at += prefixesPerMessage)
      line.send(["prefixes", this.#pool, news.slice(at, at + prefixesPerMessage)], false);
    for (const lease of this.#leases.values()) lease.introduce(line, this.#pool);
    // From the back, so that a withdrawal lets fewer of the others start here.
    for (const waiter of [...this.#waiters.values()].reverse()) {
      if (!waiter.local || waiter.ticket.isSettled) continue;
      this.#leaveLocalQueue(waiter);
      this.#ask(line, waiter);
    }
  }

  /** The scheduler is gone. Whatever waited for it is placed here. */
  unfollow(): void {
    this.line = undefined;
    for (const waiter of [...this.#waiters.values()]) if (!waiter.local) this.#placeHere(waiter);
  }

  /** False if the answer is not for this pool, or its demand has been withdrawn. */
  take(answer: FromScheduler): boolean {
    const waiter = this.#waiters.get(answer[1]);
    if (!waiter || waiter.local) return false;
    if (answer[0] === "queued") waiter.ticket.startWaiting();
    else if (answer[0] === "declined") this.#placeHere(waiter);
    else this.#accept(waiter, answer[2], answer[3] ?? undefined, answer[4] ?? undefined);
    return true;
  }

  prefilled(rank: RankId, { prompt }: Work): void {
    this.#recent.add({ rank, prompt, at: this.#clock.now(), toldTo: this.line?.schedulerId });
  }

  ended(id: LeaseId): void {
    this.#leases.delete(id);
  }

  #ask(line: SchedulerLine, waiter: Waiter): void {
    // What another front end can use means nothing to the next scheduler, and is checked when the answer comes.
    line.send(["place", waiter.id, this.#pool, { ...this.#demandOf(waiter), standing: undefined }], true);
  }

  #accept(waiter: Waiter, decode: RankId, prefill: RankId | undefined, slice: Slice | undefined): void {
    const { id, demand, ticket } = waiter;
    const own = this.#local.accept(demand, decode, prefill, slice);
    if (!own) {
      this.line?.send(["end", id], true);
      this.#placeHere(waiter);
      return;
    }
    if (own.decode !== decode) this.line?.send(["moveTo", id, own.decode], false);
    this.#waiters.delete(id);
    ticket.settle(this.#track(id, own, demand.work));
  }

  #placeHere(waiter: Waiter): void {
    const { id, demand, ticket } = waiter;
    const finish = (own: Lease | undefined) => {
      this.#waiters.delete(id);
      ticket.settle(own && this.#hold(id, own, demand.work));
    };
    const local = this.#local.place(this.#demandOf(waiter));
    if (local.isSettled) finish(local.result);
    else {
      local.onSettled = finish;
      waiter.local = local;
      ticket.startWaiting();
    }
  }

  #withdraw(waiter: Waiter): void {
    this.#waiters.delete(waiter.id);
    if (waiter.local) this.#leaveLocalQueue(waiter);
    else this.line?.send(["end", waiter.id], true);
  }

  #leaveLocalQueue(waiter: Waiter): void {
    const local = waiter.local as Ticket<Lease>;
    waiter.local = local.onSettled = undefined;
    local.withdraw();
  }

  /** A waiter keeps its age when it changes queues. */
  #demandOf({ demand, since }: Waiter): Demand {
    const waitedMs = Math.floor(this.#clock.now() - since);
    return waitedMs > 0 ? { ...demand, waitedMs: waitedMs + (demand.waitedMs ?? 0) } : demand;
  }

  #hold(id: LeaseId, own: Lease, work: Work | undefined): Lease {
    const lease = this.#track(id, own, work);
    if (this.line) lease.introduce(this.line, this.#pool);
    return lease;
  }

  #track(id: LeaseId, own: Lease, work: Work | undefined): ReportedLease {
    const lease = new ReportedLease(id, own, work, this);
    this.#leases.set(id, lease);
    return lease;
  }
}

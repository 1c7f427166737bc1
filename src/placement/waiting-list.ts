// Waiters by priority, then by how little each tenant has had for its weight, and then by the time that each is
// due. This is start-time fair queueing, so a tenant earns nothing by being idle.

import type { Tenant } from "./tenant.ts";

export interface Waiting {
  readonly arrivedAt: number;
  /** From this time on, no later arrival of the same priority and tenant goes before it. */
  readonly dueAt: number;
  priority: number;
  /** Those without one are a tenant together. */
  readonly tenant: Tenant | undefined;
  /** What its turn is expected to cost. */
  readonly tokens: number;
}

/** One tenant's waiters. */
interface Lane<Waiter> {
  readonly inOrder: Waiter[];
  weight: number;
  /** In tokens over weight, as is the list's own level. */
  level: number;
}

/** How far a walk has come along one lane. */
interface Cursor<Waiter> {
  readonly lane: Lane<Waiter>;
  position: number;
  level: number;
  waiter: Waiter;
}

const promoted = Number.NEGATIVE_INFINITY;
// A tenant that was passed while it waited, for its priority or its engine, makes up no more than this.
const mostOwedTokens = 65_536;

const soonerFirst = (a: Cursor<Waiting>, b: Cursor<Waiting>) =>
  a.waiter.priority - b.waiter.priority || a.level - b.level || a.waiter.dueAt - b.waiter.dueAt;

/** The position of the first item for which `isPast` holds, as it must for all later ones. */
function bisect<Item>(items: readonly Item[], isPast: (item: Item) => boolean): number {
  let low = 0;
  let high = items.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isPast(items[middle] as Item)) high = middle;
    else low = middle + 1;
  }
  return low;
}

export class WaitingList<Waiter extends Waiting> {
  size = 0;
  readonly #lanes = new Map<string | undefined, Lane<Waiter>>();
  /** The lanes that have waiters. */
  readonly #busy: Lane<Waiter>[] = [];
  /** The highest at which a turn has begun. */
  #level = 0;
  #mayPromote = true;

  /** Whether others wait, and none of this one's tenant. */
  hasOnlyOthersThan(waiter: Waiter): boolean {
    return this.size > 0 && this.#laneOf(waiter).inOrder.length === 0;
  }

  /** Gives its position among its tenant's waiters. */
  add(waiter: Waiter): number {
    const { priority, dueAt, tenant } = waiter;
    const lane = this.#laneOf(waiter);
    lane.weight = tenant?.weight ?? 1;
    if (lane.inOrder.length === 0) {
      lane.level = Math.max(lane.level, this.#level);
      this.#busy.push(lane);
    }
    const position = bisect(lane.inOrder, (other) => (priority - other.priority || dueAt - other.dueAt) < 0);
    lane.inOrder.splice(position, 0, waiter);
    this.size++;
    return position;
  }

  remove(waiter: Waiter): void {
    const lane = this.#laneOf(waiter);
    const position = lane.inOrder.indexOf(waiter);
    this.#mayPromote = waiter.priority !== promoted;
    if (position < 0) return;
    lane.inOrder.splice(position, 1);
    this.size--;
    if (lane.inOrder.length === 0) this.#busy.splice(this.#busy.indexOf(lane), 1);
  }

  /** Charges its tenant for a turn that begins now. */
  charge(waiter: Waiter, tokens = waiter.tokens): void {
    const lane = this.#laneOf(waiter);
    const level = Math.max(lane.level, this.#level - mostOwedTokens / lane.weight);
    this.#level = Math.max(this.#level, level);
    lane.level = level + tokens / lane.weight;
  }

  /** For a turn that took this many tokens more than was charged. */
  correct(waiter: Waiter, tokens: number): void {
    const lane = this.#laneOf(waiter);
    lane.level += tokens / lane.weight;
  }

  /**
   * Visits waiters in the order of their turns, until `visit` gives false. It may remove the one that it is given.
   * One that stays is counted as if it had had its turn.
   */
  walk(visit: (waiter: Waiter) => boolean): void {
    const cursors = this.#busy
      .map((lane) => ({ lane, position: 0, level: lane.level, waiter: lane.inOrder[0] as Waiter }))
      .sort((a, b) => soonerFirst(b, a));
    for (let cursor = cursors.pop(); cursor;) {
      const { lane } = cursor;
      const { level } = lane;
      const waiter = lane.inOrder[cursor.position];
      if (waiter && !visit(waiter)) return;
      if (waiter && lane.inOrder[cursor.position] === waiter) {
        cursor.position++;
        cursor.level += waiter.tokens / lane.weight;
      } else cursor.level += lane.level - level;
      const next = lane.inOrder[cursor.position];
      if (next && cursors.length === 0) continue;
      if (next) WaitingList.#reinsert(cursors, cursor, next);
      cursor = cursors.pop();
    }
  }

  /** Removes the waiter whose turn it is, and charges for it. */
  takeFirst(): Waiter | undefined {
    if (this.size === 0) return undefined;
    let first: Waiter | undefined;
    this.walk((waiter) => {
      first = waiter;
      return false;
    });
    this.remove(first as Waiter);
    this.charge(first as Waiter);
    return first;
  }

  /** Removes the last of the least urgent waiters, from the tenant that has the most waiting for its weight. */
  takeLast(): Waiter | undefined {
    const lastOf = ({ inOrder }: Lane<Waiter>) => inOrder.at(-1) as Waiter;
    const loadOf = ({ inOrder, weight }: Lane<Waiter>) => inOrder.length / weight;
    if (this.size === 0) return undefined;
    const lane = this.#busy.reduce((worst, each) =>
      (lastOf(each).priority - lastOf(worst).priority || loadOf(each) - loadOf(worst)) >= 0 ? each : worst,
    );
    const last = lastOf(lane);
    this.remove(last);
    return last;
  }

  /** Moves to the front a waiter that higher priorities have kept waiting, unless the last one to leave was so moved. */
  promoteOneFromBefore(time: number): void {
    const first = Math.min(...this.#busy.map(({ inOrder }) => (inOrder[0] as Waiter).priority));
    if (!this.#mayPromote || first === promoted) return;
    let oldest: Waiter | undefined;
    for (const { inOrder } of this.#busy)
      for (const waiter of inOrder)
        if (waiter.priority > first && waiter.arrivedAt < (oldest?.arrivedAt ?? time)) oldest = waiter;
    if (!oldest) return;
    this.remove(oldest);
    oldest.priority = promoted;
    this.add(oldest);
  }

  /** `cursors` has the soonest last. */
  static #reinsert<Waiter extends Waiting>(cursors: Cursor<Waiter>[], cursor: Cursor<Waiter>, next: Waiter) {
    cursor.waiter = next;
    cursors.splice(
      bisect(cursors, (other) => soonerFirst(other, cursor) <= 0),
      0,
      cursor,
    );
  }

  #laneOf({ tenant }: Waiter): Lane<Waiter> {
    return this.#lanes.getOrInsertComputed(tenant?.name, newLane<Waiter>);
  }
}

const newLane = <Waiter>(): Lane<Waiter> => ({ inOrder: [], weight: 1, level: 0 });

// Waiters by priority, and then by the time that each is due.

export interface Waiting {
  readonly arrivedAt: number;
  /** From this time on, no later arrival of the same priority goes before it. */
  readonly dueAt: number;
  priority: number;
}

const promoted = Number.NEGATIVE_INFINITY;

export class WaitingList<Waiter extends Waiting> {
  readonly inOrder: Waiter[] = [];
  #mayPromote = true;

  /** Gives its position. */
  add(waiter: Waiter): number {
    let low = 0;
    let high = this.inOrder.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      const { priority, dueAt } = this.inOrder[middle] as Waiter;
      if ((waiter.priority - priority || waiter.dueAt - dueAt) < 0) high = middle;
      else low = middle + 1;
    }
    this.inOrder.splice(low, 0, waiter);
    return low;
  }

  remove(waiter: Waiter): void {
    const position = this.inOrder.indexOf(waiter);
    if (position >= 0) this.inOrder.splice(position, 1);
    this.#mayPromote = waiter.priority !== promoted;
  }

  /** Moves to the front a waiter that higher priorities have kept waiting, unless the last one to leave was so moved. */
  promoteOneFromBefore(time: number): void {
    const first = this.inOrder[0]?.priority ?? promoted;
    if (!this.#mayPromote || first === promoted) return;
    let oldest: Waiter | undefined;
    for (const waiter of this.inOrder) {
      if (waiter.priority > first && waiter.arrivedAt < (oldest?.arrivedAt ?? time)) oldest = waiter;
    }
    if (!oldest) return;
    this.remove(oldest);
    oldest.priority = promoted;
    this.inOrder.unshift(oldest);
  }
}

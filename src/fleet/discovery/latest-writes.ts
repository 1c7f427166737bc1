// Values that any replica may write. Of two writes to one key, the later by the wall clock stands everywhere.

import { wallTime } from "../../clock.ts";

/** Null is a deletion, which must be remembered so that an older write cannot undo it. */
export type Write<Value> = [key: string, stamp: number, value: Value | null];

const deletionKeptMs = 24 * 3600_000;

export class LatestWrites<Value> {
  readonly #writes = new Map<string, Write<Value>>();

  get all(): Write<Value>[] {
    const oldest = wallTime() - deletionKeptMs;
    for (const [key, [, stamp, value]] of this.#writes)
      if (value === null && stamp < oldest) this.forget(key);
    return [...this.#writes.values()];
  }

  get(key: string): Value | undefined {
    return this.#writes.get(key)?.[2] ?? undefined;
  }

  /** A write that is yet to be merged. A clock that is behind must still overrule what it has seen. */
  next(key: string, value: Value | null): Write<Value> {
    return [key, Math.max(wallTime(), this.#stampOf(key) + 1), value];
  }

  write(key: string, value: Value | null): Write<Value> {
    const write = this.next(key, value);
    this.#writes.set(key, write);
    return write;
  }

  /** Gives those that are news. */
  merge(writes: readonly Write<Value>[] = []): Write<Value>[] {
    const later = writes.filter(([key, stamp]) => stamp > this.#stampOf(key));
    for (const write of later) this.#writes.set(write[0], write);
    return later;
  }

  forget(key: string): void {
    this.#writes.delete(key);
  }

  #stampOf(key: string): number {
    return this.#writes.get(key)?.[1] ?? 0;
  }
}

/** KV that waits for a decode engine, by a key of the connector's choosing. */
export class PinnedKv {
  /** KV that nobody fetched or released in time. */
  readonly expired: string[] = [];
  readonly #held = new Map<string, { kv: string; timer: NodeJS.Timeout }>();
  readonly #holdMs: number;

  constructor(holdMs: number) {
    this.#holdMs = holdMs;
  }

  get size(): number {
    return this.#held.size;
  }

  get(key: string): string | undefined {
    return this.#held.get(key)?.kv;
  }

  take(key: string): string | undefined {
    const kv = this.get(key);
    this.delete(key);
    return kv;
  }

  set(key: string, kv: string): void {
    const expire = () => {
      this.expired.push(kv);
      this.delete(key);
    };
    this.#held.set(key, { kv, timer: setTimeout(expire, this.#holdMs).unref() });
  }

  delete(key: string): void {
    clearTimeout(this.#held.get(key)?.timer);
    this.#held.delete(key);
  }

  clear(): void {
    for (const key of this.#held.keys()) this.delete(key);
  }
}

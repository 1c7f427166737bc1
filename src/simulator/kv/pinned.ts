// A prefill engine's pinned KV, and its expiry.

/** KV that waits for a decode engine, by a key of the connector's choosing. */
export class PinnedKv {
  /** KV that nobody fetched or released in time. */
  readonly expired: string[] = [];
  readonly #held = new Map<string, { kv: string; endsAt: number; timer: NodeJS.Timeout }>();
  readonly holdMs: number;
  /** What freed blocks hold by now: the KV of the latest prompt. */
  reused: string | undefined;

  constructor(holdMs: number) {
    this.holdMs = holdMs;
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
    this.reused = kv;
    this.#hold(key, kv, this.holdMs);
  }

  /** A heartbeat keeps it for at least two thirds of the hold. */
  renew(key: string): void {
    const held = this.#held.get(key);
    if (held) this.#hold(key, held.kv, Math.max(held.endsAt - performance.now(), (2 * this.holdMs) / 3));
  }

  delete(key: string): void {
    clearTimeout(this.#held.get(key)?.timer);
    this.#held.delete(key);
  }

  clear(): void {
    for (const key of this.#held.keys()) this.delete(key);
  }

  #hold(key: string, kv: string, ms: number): void {
    const expire = () => {
      this.expired.push(kv);
      this.delete(key);
    };
    this.delete(key);
    this.#held.set(key, { kv, endsAt: performance.now() + ms, timer: setTimeout(expire, ms).unref() });
  }
}

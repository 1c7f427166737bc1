// An engine's core loop: whether it steps, and which requests it runs.

import type { Job } from "./job.ts";
import { type KvSide, unawaited } from "./kv/side.ts";

/** Lives as long as one run of the engine. While it is paused, the HTTP server goes on answering. */
export class Core {
  /** Tokens generated so far. */
  tokens = 0;
  readonly #slots: number;
  readonly #waiting = new Set<Job>();
  readonly #running = new Set<Job>();
  /** The waiting requests that have started to load their KV. */
  readonly #loading = new Set<Job>();
  readonly #heartbeats: NodeJS.Timeout | undefined;
  #wakers: (() => void)[] = [];
  #gaugesAtPause: ReturnType<Core["gauges"]> | undefined;

  /** As under NIXL, a stepping core renews the leases of its waiting requests six times in each. */
  constructor(slots: number, holdMs: number, { renew }: KvSide) {
    this.#slots = slots;
    const beat = () => {
      if (renew && !this.isPaused) for (const job of this.#waiting) unawaited(renew(job));
    };
    this.#heartbeats = renew && setInterval(beat, holdMs / 6).unref();
  }

  get isPaused(): boolean {
    return this.#gaugesAtPause !== undefined;
  }

  /** They are published with each step, so a paused core shows the last ones. */
  gauges(): { running: number; waiting: number; loading: number } {
    const live = { running: this.#running.size, waiting: this.#waiting.size, loading: this.#loading.size };
    return this.#gaugesAtPause ?? live;
  }

  pause(): void {
    this.#gaugesAtPause = this.gauges();
  }

  resume(): void {
    this.#gaugesAtPause = undefined;
    this.#wake();
  }

  stop(): void {
    clearInterval(this.#heartbeats);
  }

  add(job: Job): void {
    this.#waiting.add(job);
  }

  /** A request that loads its KV takes no slot, but starts only when one is free. False if it was removed first. */
  async load(job: Job): Promise<boolean> {
    while (this.#mustWait(job)) await this.#nextChange();
    if (this.#waiting.has(job)) this.#loading.add(job);
    return this.#loading.has(job);
  }

  async run(job: Job): Promise<void> {
    while (this.#mustWait(job)) await this.#nextChange();
    this.#loading.delete(job);
    if (this.#waiting.delete(job)) this.#running.add(job);
  }

  async step(job: Job): Promise<void> {
    while (this.isPaused && this.#running.has(job)) await this.#nextChange();
  }

  /** A connector's messages go out with a step. */
  async nextStep(): Promise<void> {
    while (this.isPaused) await this.#nextChange();
  }

  remove(job: Job): void {
    for (const jobs of [this.#waiting, this.#loading, this.#running]) jobs.delete(job);
    this.#wake();
  }

  #mustWait(job: Job): boolean {
    return this.#waiting.has(job) && (this.isPaused || this.#running.size >= this.#slots);
  }

  #nextChange(): Promise<void> {
    return new Promise((resolve) => this.#wakers.push(resolve));
  }

  #wake(): void {
    for (const wake of this.#wakers.splice(0)) wake();
  }
}

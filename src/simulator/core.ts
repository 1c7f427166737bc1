// An engine's core loop: whether it steps, and which requests it runs.

import { setTimeout as sleep } from "node:timers/promises";
import type { Job } from "./job.ts";
import { type KvSide, unawaited } from "./kv/side.ts";

/** What is left out is unlimited. */
export interface Capacity {
  /** How many requests it runs at once. */
  readonly slots?: number;
  /** How many prompt tokens its KV cache holds. */
  readonly kvTokens?: number;
  readonly prefillTokensPerSecond?: number;
  /** How fast KV reaches it. */
  readonly transferTokensPerSecond?: number;
}

export interface CoreGauges {
  readonly running: number;
  readonly waiting: number;
  /** Those of the waiting that wait for a peer, and not for the engine. */
  readonly loading: number;
  readonly kvTokens: number;
}

const chunkTokens = 512;

/** Lives as long as one run of the engine. While it is paused, the HTTP server goes on answering. */
export class Core {
  /** Tokens generated so far. */
  tokens = 0;
  readonly #capacity: Capacity;
  /** In order of arrival. */
  readonly #queued = new Set<Job>();
  /** These have their blocks, and no slot yet. */
  readonly #loading = new Set<Job>();
  readonly #running = new Set<Job>();
  /** The requests whose turn it is to use the model for a prefill, and the wire, come first in these. */
  readonly #lines = { prefill: new Set<Job>(), transfer: new Set<Job>() };
  readonly #heartbeats: NodeJS.Timeout | undefined;
  #kvTokens = 0;
  /** A long prefill takes its blocks a chunk at a time, and the gauges show that. */
  #uncomputedTokens = 0;
  #wakers: (() => void)[] = [];
  #gaugesAtPause: CoreGauges | undefined;

  /** As under NIXL, a stepping core renews the leases of its waiting requests six times in each. */
  constructor(capacity: Capacity, holdMs: number, { renew }: KvSide) {
    this.#capacity = capacity;
    const beat = () => {
      if (renew && !this.isPaused)
        for (const job of [...this.#queued, ...this.#loading]) unawaited(renew(job));
    };
    this.#heartbeats = renew && setInterval(beat, holdMs / 6).unref();
  }

  get isPaused(): boolean {
    return this.#gaugesAtPause !== undefined;
  }

  /** They are published with each step, so a paused core shows the last ones. */
  gauges(): CoreGauges {
    return (
      this.#gaugesAtPause ?? {
        running: this.#running.size,
        waiting: this.#queued.size + this.#loading.size,
        // A prefill has no KV to load, so vLLM counts it as waiting for capacity.
        loading: [...this.#loading].filter(({ role }) => role === "decode").length,
        kvTokens: this.#kvTokens - this.#uncomputedTokens,
      }
    );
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
    this.#queued.add(job);
  }

  /**
   * Gives a request its blocks, so that it can load its KV. That takes no slot, but starts only when one is
   * free, so later requests pass it meanwhile. False if it was removed first.
   */
  async load(job: Job): Promise<boolean> {
    const { kvTokens = Infinity } = this.#capacity;
    const fits = () => this.#kvTokens === 0 || this.#kvTokens + job.prompt.tokens <= kvTokens;
    const hasTurn = () => isFirst(job, this.#queued) && this.#hasSlot && fits();
    while (this.#queued.has(job) && !hasTurn()) await this.#nextChange();
    if (!this.#queued.delete(job)) return false;
    this.#loading.add(job);
    this.#kvTokens += job.prompt.tokens;
    this.#wake();
    return true;
  }

  /** Transfers share the wire in order. */
  transfer(job: Job): Promise<void> {
    return this.#inLine(job, this.#lines.transfer, this.#capacity.transferTokensPerSecond, async () => {});
  }

  async run(job: Job): Promise<void> {
    while (this.#loading.has(job) && !this.#hasSlot) await this.#nextChange();
    if (this.#loading.delete(job)) this.#running.add(job);
  }

  /** Each step's budget of tokens goes to the oldest prompt, so a long one keeps the others waiting. */
  prefill(job: Job): Promise<void> {
    return this.#inLine(job, this.#lines.prefill, this.#capacity.prefillTokensPerSecond, (tokensLeft) => {
      this.#uncomputedTokens = tokensLeft;
      return this.step(job);
    });
  }

  async step(job: Job): Promise<void> {
    while (this.isPaused && this.#running.has(job)) await this.#nextChange();
  }

  /** A connector's messages go out with a step. */
  async nextStep(): Promise<void> {
    while (this.isPaused) await this.#nextChange();
  }

  remove(job: Job): void {
    if (this.#loading.delete(job) || this.#running.delete(job)) this.#kvTokens -= job.prompt.tokens;
    this.#queued.delete(job);
    this.#wake();
  }

  get #hasSlot(): boolean {
    return !this.isPaused && this.#running.size < (this.#capacity.slots ?? Infinity);
  }

  async #inLine(
    job: Job,
    line: Set<Job>,
    tokensPerSecond: number | undefined,
    onChunk: (tokensLeft: number) => Promise<void>,
  ): Promise<void> {
    if (!tokensPerSecond) return;
    const isLive = () => this.#loading.has(job) || this.#running.has(job);
    line.add(job);
    while (!isFirst(job, line)) await this.#nextChange();
    for (let left = job.prompt.tokens; left > 0 && isLive(); left -= chunkTokens) {
      await onChunk(left);
      await sleep((1000 * Math.min(left, chunkTokens)) / tokensPerSecond);
    }
    await onChunk(0);
    line.delete(job);
    this.#wake();
  }

  #nextChange(): Promise<void> {
    return new Promise((resolve) => this.#wakers.push(resolve));
  }

  #wake(): void {
    for (const wake of this.#wakers.splice(0)) wake();
  }
}

const isFirst = (job: Job, jobs: ReadonlySet<Job>) => jobs.values().next().value === job;

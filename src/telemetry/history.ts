// The last quarter of an hour, for the status page. Its size does not depend on the traffic.

import type { Fault } from "../faults/fault.ts";
import { RecentFaults } from "./history-faults.ts";
import { type RequestRecord, wasRetried } from "./record.ts";

const periodMs = 5000;
const periodsKept = 180;
const samplesKept = 512;

class Period {
  readonly #startedAt = Date.now();
  readonly #firstTokenMs: number[] = [];
  #streams = 0;
  #requests = 0;
  #promptTokens = 0;
  #cachedTokens = 0;

  add({ first_token_ms, attempts }: RequestRecord): void {
    this.#requests++;
    for (const { prompt_tokens = 0, cached_tokens = 0 } of attempts) {
      this.#promptTokens += prompt_tokens;
      this.#cachedTokens += cached_tokens;
    }
    if (first_token_ms === undefined) return;
    // Reservoir sampling: every stream of the period is as likely to be kept.
    const seen = this.#streams++;
    const place = seen < samplesKept ? seen : Math.floor(Math.random() * this.#streams);
    if (place < samplesKept) this.#firstTokenMs[place] = first_token_ms;
  }

  summary(queued: number) {
    const sorted = this.#firstTokenMs.toSorted((a, b) => a - b);
    const quantile = (share: number) => sorted[Math.ceil(share * sorted.length) - 1] ?? null;
    return {
      at: this.#startedAt,
      requests: this.#requests,
      queued,
      first_token_p50_ms: quantile(0.5),
      first_token_p95_ms: quantile(0.95),
      prompt_tokens: this.#promptTokens,
      cached_tokens: this.#cachedTokens,
    };
  }
}

export class History {
  readonly faults = new RecentFaults();
  readonly queued: () => number;
  readonly #ended: ReturnType<Period["summary"]>[] = [];
  #current = new Period();

  constructor(queued: () => number) {
    this.queued = queued;
    setInterval(() => this.#endPeriod(), periodMs).unref();
  }

  /** `fault` is what the caller was told, if anything. */
  observe(record: RequestRecord, fault: Fault | undefined): void {
    this.#current.add(record);
    if (record.outcome !== "ok" || wasRetried(record)) this.faults.note(record, fault);
  }

  /** Oldest first. The last one is still running. */
  periods() {
    return [...this.#ended, this.#current.summary(this.queued())];
  }

  #endPeriod(): void {
    if (this.#ended.push(this.#current.summary(this.queued())) > periodsKept) this.#ended.shift();
    this.#current = new Period();
  }
}

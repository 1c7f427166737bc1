// The last quarter of an hour, for the status page. Its size does not depend on the traffic.

import { faultIn, RecentFaults } from "./history-faults.ts";
import type { Effect } from "./recent-fault.ts";
import type { RequestRecord } from "./record.ts";

const periodMs = 5000;
const periodsKept = 180;
const samplesKept = 512;

class Period {
  readonly #startedAt = Date.now();
  readonly #firstTokenMs: number[] = [];
  readonly #counts = { requests: 0, answered: 0, failed: 0, unserved: 0, prompt_tokens: 0, cached_tokens: 0 };
  #streams = 0;

  addStream(firstTokenMs: number): void {
    this.#counts.requests++;
    this.#counts.answered++;
    // Reservoir sampling: every stream of the period is as likely to be kept.
    const seen = this.#streams++;
    const place = seen < samplesKept ? seen : Math.floor(Math.random() * this.#streams);
    if (place < samplesKept) this.#firstTokenMs[place] = firstTokenMs;
  }

  addEnded({ outcome, first_token_ms, attempts }: RequestRecord, effect: Effect | undefined): void {
    const counts = this.#counts;
    for (const { prompt_tokens = 0, cached_tokens = 0 } of attempts) {
      counts.prompt_tokens += prompt_tokens;
      counts.cached_tokens += cached_tokens;
    }
    if (effect === "failed" || effect === "unserved") counts[effect]++;
    // A stream was counted at its first token.
    if (first_token_ms !== undefined) return;
    counts.requests++;
    // The proxy answers some routes itself, even in an outage.
    if (outcome === "ok" && attempts.length > 0) counts.answered++;
  }

  summary(queued: number) {
    const sorted = this.#firstTokenMs.toSorted((a, b) => a - b);
    const quantile = (share: number) => sorted[Math.ceil(share * sorted.length) - 1] ?? null;
    return {
      at: this.#startedAt,
      ms: Date.now() - this.#startedAt,
      ...this.#counts,
      queued,
      first_token_p50_ms: quantile(0.5),
      first_token_p95_ms: quantile(0.95),
    };
  }
}

/** It is fed plain data only, which may come from another process. */
export class History {
  readonly faults = new RecentFaults();
  readonly queued: () => number;
  readonly #ended: ReturnType<Period["summary"]>[] = [];
  #current = new Period();

  constructor(queued: () => number) {
    this.queued = queued;
    setInterval(() => this.#endPeriod(), periodMs).unref();
  }

  /** Called as each stream begins, since it may not end for minutes. */
  firstToken(ms: number): void {
    this.#current.addStream(ms);
  }

  /** Called as each request ends. `told` is the message of the fault that its caller got, if any. */
  observe(record: RequestRecord, told: string | undefined): void {
    const fault = faultIn(record, told);
    this.#current.addEnded(record, fault?.effect);
    if (fault) this.faults.note(fault);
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

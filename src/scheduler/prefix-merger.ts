// Teaches a new scheduler what is cached where. Front ends arrive one by one, and a cache forgets its oldest
// prefixes first, so their reports are gathered for a moment and then taken in order of age.

import type { Clock } from "../clock.ts";
import type { SentPrefix } from "../placement/messages.ts";
import type { Pool } from "../pool/pool.ts";

const gatherMs = 300;

export class PrefixMerger {
  readonly #clock: Clock;
  #reports: { pool: Pool; prefix: SentPrefix; at: number }[] = [];

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  add(pool: Pool, prefixes: readonly SentPrefix[]): void {
    const now = this.#clock.now();
    if (this.#reports.length === 0) this.#clock.after(gatherMs, () => this.#merge());
    for (const prefix of prefixes) this.#reports.push({ pool, prefix, at: now - prefix[2] });
  }

  #merge(): void {
    const reports = this.#reports.sort((a, b) => a.at - b.at);
    this.#reports = [];
    for (const { pool, prefix } of reports) pool.placer.remember(prefix[0], prefix[1]);
    reports[0]?.pool.logger.info({ prompts: reports.length }, "prefixes learnt");
  }
}

// Keeps retries to a small share of traffic, so that an outage is not multiplied.

const capacity = 20;
const perRequest = 0.2;
const perSecond = 5;

export class RetryBudget {
  #tokens = capacity;
  #refilledAt = 0;

  noteRequest(): void {
    this.#tokens = Math.min(capacity, this.#tokens + perRequest);
  }

  trySpend(now: number): boolean {
    this.#tokens = Math.min(capacity, this.#tokens + ((now - this.#refilledAt) / 1000) * perSecond);
    this.#refilledAt = now;
    if (this.#tokens < 1) return false;
    this.#tokens--;
    return true;
  }
}

// Collects one request's record. It gives nothing back until the end, so the log cannot steer a request.

import type { AttemptRecord, RequestRecord } from "./record.ts";

export type AttemptLog = (fields: Partial<AttemptRecord>) => void;

const rounded = (ms: number | undefined) => ms && Math.round(ms * 100) / 100;

export class RequestLog {
  readonly #record: RequestRecord;

  constructor(id: string, route: string) {
    this.#record = { request_id: id, route, outcome: "ok", attempts: [] };
  }

  note(fields: Partial<RequestRecord>): void {
    Object.assign(this.#record, fields);
  }

  addAttempt(attempt: AttemptRecord): AttemptLog {
    this.#record.attempts.push(attempt);
    return (fields) => Object.assign(attempt, fields);
  }

  /** Reports the latest attempt's engines and times to the caller. */
  writeHeaders(headers: Record<string, unknown>, queuedMs: number | undefined): void {
    const { attempts, fallback } = this.#record;
    const attempt = attempts.at(-1);
    if (!attempt) return;
    if (attempt.pool) headers["x-pd-pool"] = attempt.pool;
    if (attempt.prefill) headers["x-pd-prefill"] = attempt.prefill;
    if (attempt.decode) headers["x-pd-decode"] = attempt.decode;
    if (fallback) headers["x-pd-fallback"] = fallback;
    let timing = `queue;dur=${rounded(queuedMs)}`;
    if (attempt.prefill_ms !== undefined) timing += `, prefill;dur=${rounded(attempt.prefill_ms)}`;
    if (attempt.decode_ms !== undefined) timing += `, decode;dur=${rounded(attempt.decode_ms)}`;
    headers["server-timing"] = timing;
  }

  close(status: number): RequestRecord {
    const record = this.#record;
    record.status = status;
    record.queue_ms &&= rounded(record.queue_ms);
    record.first_token_ms &&= rounded(record.first_token_ms);
    record.total_ms &&= rounded(record.total_ms);
    for (const attempt of record.attempts) {
      attempt.prefill_ms &&= rounded(attempt.prefill_ms);
      attempt.decode_ms &&= rounded(attempt.decode_ms);
    }
    return record;
  }
}

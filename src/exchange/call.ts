import { randomUUID } from "node:crypto";
import type { BodyIndex } from "../api/body-index.ts";
import type { HeldBytes } from "../api/held-bytes.ts";
import { Fault } from "../faults/fault.ts";
import type { Job } from "../scheduler/wishes.ts";
import type { AttemptRecord, RequestRecord } from "../telemetry/record.ts";
import { type Failure, stopped } from "./failure.ts";
import { type Outlet, Responder } from "./responder.ts";
import type { Services } from "./services.ts";
import type { Watch, Watched } from "./watchdog.ts";

export interface Upload {
  readonly body: BodyIndex;
  readonly held: HeldBytes;
  /** Set for a caller's generation. It refers to the body, and so is dropped with it. */
  job?: Job;
}

/** What a call is waiting for. */
export interface Wait {
  /** Such as "in the queue", for the message when the whole request times out. */
  readonly stage: string;
  /** Set where the wait is the scheduler's choice. */
  readonly isQueue?: boolean;
  interrupt(failure: Failure): void;
  /** Lets go of the body, and gives true, if only another attempt would need it. */
  dropSpareBody?(): boolean;
}

export function msSince(start: number): number {
  return Math.round((performance.now() - start) * 100) / 100;
}

/** One request, from its arrival to its log line. */
export class Call implements Watched {
  readonly id = randomUUID();
  readonly arrivedAt = performance.now();
  readonly services: Services;
  readonly responder: Responder;
  readonly record: RequestRecord;
  /** Headers for every leg. */
  readonly legHeaders: Record<string, string | undefined> = {};
  /** Dropped at the first token, so that a long stream does not keep its prompt. */
  upload: Upload | undefined;
  waitingOn: Wait | undefined;
  /** Set for a request of the proxy's own, which is no traffic and sees the engines' replies as they are. */
  check: { readonly isPing: boolean; prefillReply?: BodyIndex } | undefined;
  /** As in vLLM, lower goes first. */
  priority = 0;
  /** Set once the caller has left or been told that the request is over. */
  stopped: Failure | undefined;
  /** Set at the first token, after which nothing is retried. */
  committed = false;
  /** Set once its body has been given up for other requests, so that it cannot be sent again. */
  isLastAttempt = false;

  readonly #watch: Watch;
  #lastHeartbeatAt = this.arrivedAt;
  #finished = false;

  constructor(services: Services, route: string, response: Outlet) {
    this.services = services;
    this.responder = new Responder(response, { "x-request-id": this.id }, services.replyBudget);
    this.record = { request_id: this.id, route, outcome: "ok", attempts: [] };
    response.on("close", () => {
      if (!response.writableEnded) this.stop();
    });
    this.#watch = services.watchdog.add(this);
  }

  /** Each attempt has an id of its own, because an engine may still hold the previous one's. */
  newAttempt(): AttemptRecord {
    const { attempts } = this.record;
    const attempt = {
      engine_request_id: attempts.length === 0 ? this.id : `${this.id}-${attempts.length + 1}`,
    };
    attempts.push(attempt);
    return attempt;
  }

  /** Adds the latest attempt's engines and times to the response, which is about to start. */
  describeAttempt(): void {
    const { queue_ms, attempts, fallback } = this.record;
    const attempt = attempts.at(-1);
    if (!attempt) return;
    const { headers } = this.responder;
    if (attempt.prefill) headers["x-pd-prefill"] = attempt.prefill;
    if (attempt.decode) headers["x-pd-decode"] = attempt.decode;
    if (fallback) headers["x-pd-fallback"] = fallback;
    let timing = `queue;dur=${queue_ms}`;
    if (attempt.prefill_ms !== undefined) timing += `, prefill;dur=${attempt.prefill_ms}`;
    if (attempt.decode_ms !== undefined) timing += `, decode;dur=${attempt.decode_ms}`;
    headers["server-timing"] = timing;
  }

  commit(): void {
    this.committed = true;
    if (this.record.stream) this.record.first_token_ms = msSince(this.arrivedAt);
    this.describeAttempt();
    this.#dropUpload();
  }

  fail({ kind, fault, reply }: Pick<Failure, "kind" | "fault" | "reply">): void {
    if (this.stopped) return;
    this.describeAttempt();
    if (fault) {
      this.record.outcome = fault.code;
      this.record.param = fault.problems[0]?.path;
      this.responder.sendFault(fault);
    } else if (reply) {
      this.record.outcome =
        { refused: "engine_refused", busy: "engine_busy" }[kind as string] ?? "engine_failed";
      this.responder.sendReply(reply);
    } else this.record.outcome = "client_closed";
  }

  /** Ends the request from outside: with a fault, or with none because the caller left. */
  stop(fault?: Fault): void {
    if (this.stopped || this.#finished) return;
    const failure = stopped(fault);
    this.fail(failure);
    this.stopped = failure;
    this.waitingOn?.interrupt(failure);
  }

  review(now: number): void {
    const { request, heartbeat, isFirm } = this.services.deadlines;
    if (this.upload?.held.isWanted && this.waitingOn?.dropSpareBody?.()) {
      this.isLastAttempt = true;
      this.#dropUpload();
    }
    const ageMs = now - this.arrivedAt;
    const queuedMs = this.waitingOn?.isQueue ? ageMs : (this.record.queue_ms ?? 0);
    if (ageMs - (isFirm.request ? 0 : queuedMs) > request && !this.stopped) {
      const stage = this.waitingOn?.stage ?? "between its legs";
      const message = `The request did not end within ${request / 1000} s (--request-timeout). It was ${stage}`;
      this.stop(new Fault("engine_timeout", message.endsWith(".") ? message : `${message}.`));
    }
    if (now - this.#lastHeartbeatAt > heartbeat && this.record.stream) {
      this.#lastHeartbeatAt = now;
      this.describeAttempt();
      this.responder.heartbeat();
    }
  }

  finish(): void {
    const { record, services } = this;
    this.#finished = true;
    this.#dropUpload();
    services.watchdog.delete(this.#watch);
    if (this.check) return;
    // 499 is nginx's number for a caller that left before any status.
    record.status = this.responder.status ?? 499;
    record.total_ms = msSince(this.arrivedAt);
    services.metrics.observe(record);
    const isOurTrouble =
      record.status >= 500 || record.attempts.length > 1 || (this.committed && this.#failed);
    services.logger[isOurTrouble ? "warn" : "info"](record, "request");
  }

  get #failed(): boolean {
    return this.record.outcome !== "ok" && this.record.outcome !== "client_closed";
  }

  #dropUpload(): void {
    this.upload?.held.release();
    this.upload = undefined;
  }
}

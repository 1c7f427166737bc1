// One request, a caller's or the proxy's own, from its arrival to its end. It may hand its work to child
// requests: one for each choice, or for each segment of a stream. Only it tells the caller of a failure.

import { randomUUID } from "node:crypto";
import { Fault } from "../faults/fault.ts";
import type { Principal, Tenant } from "../placement/tenant.ts";
import { RequestLog } from "../telemetry/request-log.ts";
import type { Body } from "./body.ts";
import type { Services } from "./services.ts";
import type { Reply, Sink } from "./sink.ts";
import type { Watch, Watched } from "./watchdog.ts";

/** What a request is waiting for. */
export interface Wait {
  /** Such as "in the queue", for the message when the whole request times out. */
  readonly stage: string;
  readonly isQueue?: boolean;
  /** Called once the request has stopped. */
  interrupt(): void;
  /** Lets go of the body, and gives true, if only another attempt would need it. */
  dropSpareBody?(): boolean;
}

const usualPromptTokens = 1000;

export class Request implements Watched {
  readonly id: string;
  readonly arrivedAt: number;
  readonly services: Services;
  /** It may be wrapped, until the request is served. */
  sink: Sink;
  readonly log: RequestLog;
  /** Headers for every leg. */
  readonly legHeaders: Record<string, string | undefined>;
  /** Dropped at the first token, so that a long stream does not keep its prompt. */
  body: Body | undefined;
  isStreamed: boolean | undefined;
  /** Set where the caller's key has a name. */
  principal: Principal | undefined;
  /** What admission takes its prompt to cost. */
  tokens = usualPromptTokens;
  /** The tokens of its answer, where engines have given their ids. */
  tokenIds = 0;
  /** Set for the proxy's own request for one token, which shows that an engine's core runs. */
  isPing = false;
  queuedMs: number | undefined;
  /** Set once the caller has left or, with a fault, been told that the request is over. */
  stopped: { readonly fault: Fault | undefined; readonly isCancelled?: true } | undefined;
  /** Set at the first token. */
  isCommitted = false;
  /** False once it is committed, or its body has been given up for other requests. */
  canRetry = true;
  /** Set where its stream could go on elsewhere. */
  askToMove: (() => void) | undefined;
  /** Told a stream's time to first token, which its record gives only once it has ended. */
  onFirstToken: ((ms: number) => void) | undefined;

  readonly #parent: Request | undefined;
  readonly #children: Request[] = [];
  readonly #watch: Watch;
  readonly #waits: Wait[] = [];
  #attempts = 0;
  #claimedPriority = 0;
  #heartbeatAt: number;

  constructor(services: Services, route: string, sink: Sink, parent?: Request) {
    this.services = services;
    this.sink = sink;
    this.#parent = parent;
    this.id = parent?.id ?? randomUUID();
    this.arrivedAt = parent?.arrivedAt ?? services.clock.now();
    this.log = parent?.log ?? new RequestLog(this.id, route);
    this.legHeaders = parent?.legHeaders ?? {};
    this.#heartbeatAt = parent ? Number.POSITIVE_INFINITY : this.arrivedAt;
    this.#watch = services.watchdog.add(this);
  }

  /** As in vLLM, lower goes first. */
  get priority(): number {
    return Math.max(this.#claimedPriority, this.principal?.priority ?? Number.NEGATIVE_INFINITY);
  }

  set priority(claimed: number) {
    this.#claimedPriority = claimed;
  }

  get tenant(): Tenant | undefined {
    return this.principal?.tenant;
  }

  /** The child owns `body`, stops when this request does, and must be finished. */
  spawn(sink: Sink, body: Body | undefined): Request {
    const child = new Request(this.services, "", sink, this);
    child.body = body;
    child.isStreamed = this.isStreamed;
    child.priority = this.priority;
    child.principal = this.principal;
    child.tokens = this.tokens;
    child.queuedMs = this.queuedMs;
    child.stopped = this.stopped;
    this.#children.push(child);
    return child;
  }

  /** Each attempt has an id of its own, because an engine may still know the previous one's. */
  newAttemptId(): string {
    if (this.#parent) return this.#parent.newAttemptId();
    return ++this.#attempts === 1 ? this.id : `${this.id}-${this.#attempts}`;
  }

  /** Gives `result`, which `wait` must settle when it is interrupted. */
  async await<Result>(wait: Wait, result: Promise<Result>): Promise<Result> {
    this.#waits.push(wait);
    if (this.stopped) wait.interrupt();
    try {
      return await result;
    } finally {
      this.#waits.splice(this.#waits.indexOf(wait), 1);
    }
  }

  commit(): void {
    if (this.isCommitted) return;
    this.isCommitted = true;
    this.dropBody();
    if (this.#parent) {
      this.#passQueueTimeUp(this.#parent);
      this.#parent.commit();
      return;
    }
    if (this.isStreamed) {
      const ms = this.services.clock.now() - this.arrivedAt;
      this.log.note({ first_token_ms: ms });
      this.onFirstToken?.(ms);
    }
    this.#describe();
  }

  /** Tells the caller why there is no answer, or no more of it: with a fault, or with an engine's own reply. */
  fail(outcome: string, answer: Fault | Reply | undefined): void {
    if (this.stopped || this.#parent) return;
    this.log.note({ outcome, param: answer instanceof Fault ? answer.problems[0]?.path : undefined });
    this.#describe();
    if (answer instanceof Fault) this.sink.end(answer);
    else if (answer) this.sink.whole(answer);
  }

  /** Ends the request from outside: with a fault, or with none because the caller left. */
  stop(fault?: Fault): void {
    if (this.stopped || !this.#watch.watched) return;
    this.fail(fault?.code ?? "client_closed", fault);
    this.#halt({ fault });
  }

  /** Ends a child whose answer is needed no more. That is no failure. */
  cancel(): void {
    if (this.#watch.watched) this.#halt({ fault: undefined, isCancelled: true });
  }

  review(now: number): void {
    const { request, heartbeat, isFirm } = this.services.deadlines;
    const [wait] = this.#waits;
    if (this.body?.isWanted && wait?.dropSpareBody?.()) this.dropBody();
    const ageMs = now - this.arrivedAt;
    const queuedMs = wait?.isQueue ? ageMs : (this.queuedMs ?? 0);
    if (ageMs - (isFirm.request ? 0 : queuedMs) > request && !this.stopped && this.#children.length === 0) {
      const message = `The request did not end within ${request / 1000} s (--request-timeout). It was ${wait?.stage ?? "between its legs"}`;
      this.stop(new Fault("engine_timeout", message.endsWith(".") ? message : `${message}.`));
    }
    if (now - this.#heartbeatAt > heartbeat && this.isStreamed) {
      this.#heartbeatAt = now;
      this.#describe();
      this.sink.open("text/event-stream; charset=utf-8");
      this.sink.events(": keep-alive\n\n");
    }
  }

  finish(): void {
    const { clock, watchdog } = this.services;
    this.dropBody();
    watchdog.delete(this.#watch);
    if (this.#parent) {
      this.#passQueueTimeUp(this.#parent);
      this.#parent.tokenIds += this.tokenIds;
      this.#parent.#children.splice(this.#parent.#children.indexOf(this), 1);
      return;
    }
    this.log.note({
      stream: this.isStreamed,
      queue_ms: this.queuedMs,
      total_ms: clock.now() - this.arrivedAt,
    });
  }

  dropBody(): void {
    this.canRetry = false;
    this.body?.release();
    this.body = undefined;
  }

  #halt(stopped: NonNullable<Request["stopped"]>): void {
    if (this.stopped) return;
    this.stopped = stopped;
    for (const wait of this.#waits) wait.interrupt();
    for (const child of this.#children) child.#halt(stopped);
  }

  #passQueueTimeUp(parent: Request): void {
    parent.queuedMs = Math.max(parent.queuedMs ?? 0, this.queuedMs ?? 0);
  }

  #describe(): void {
    this.log.writeHeaders(this.sink.headers, this.queuedMs);
  }
}

import type { IncomingHttpHeaders } from "node:http";
import type { Dispatcher, Pool } from "undici";
import { HeldBytes } from "../api/held-bytes.ts";
import type { Rank } from "../fleet/engine.ts";
import { diagnose, errorCode, isReset, isShortage } from "../fleet/probe.ts";
import { inBackground } from "../telemetry/background.ts";
import type { Wait } from "./call.ts";
import {
  engineFailed,
  type Failure,
  noSocket,
  type Reply,
  reportedError,
  timedOut,
  unreachable,
} from "./failure.ts";
import type { HeldKv } from "./held-kv.ts";
import { LegProgress, type Work } from "./leg-progress.ts";
import { Relay, type RelayOptions } from "./relay.ts";
import type { Services } from "./services.ts";
import type { Watch, Watched } from "./watchdog.ts";

export interface LegRequest {
  readonly method: "GET" | "POST";
  readonly path: string;
  readonly headers: Record<string, string | undefined>;
  /** `held` is what the pieces are slices of. The leg removes each piece once it is written. */
  readonly body?: { readonly pieces: Buffer[]; readonly held: HeldBytes };
}

export interface Deadline {
  readonly ms: number;
  /** Unless set, it starts again whenever load or a pause explains the wait. */
  readonly isFirm: boolean;
  /** Completes "The decode engine NAME …". */
  readonly missed: string;
  readonly fix: string;
}

export interface LegOptions {
  /** The wait for the first token or, where there is no stream, for the whole reply. */
  readonly deadline: Deadline;
  /** Present when the caller asked for a stream. */
  readonly relay?: RelayOptions;
  /** Present when the engine's core must run for the reply. */
  readonly work?: Work | undefined;
  /** The KV that this leg fetches. */
  readonly kv?: HeldKv;
  /** Called with a successful reply that came after the leg was given up. */
  readonly onLateReply?: (reply: Reply) => void;
  /** Keeps a leg that was given up open until its reply or its deadline. */
  readonly mustFinish?: boolean;
  /** Whether the attempt will send the body no more, once this leg has. */
  readonly isLast?: () => boolean;
  /** Asked at the first token, which then waits for what it gives. An error does not wait. */
  readonly gate?: (() => Promise<unknown> | undefined) | undefined;
}

/** A reply with status 200, or a failure. */
type WholeResult = { readonly reply: Reply; readonly kind?: undefined } | Failure;
export type LegResult = WholeResult | "relayed";

// A leg that is given up stays open until it is this old. An engine that has yet to read a leg cannot
// release its KV, and a quick prefill is better finished and released than closed just as it ends.
const shortestLifeMs = 250;
// A stream that has been silent for this long ends if its engine is out too. A shorter freeze is waited out.
const vanishedMs = 10_000;
const closed = new Error("The leg was given up.");

/** One request to one engine. Its result can be settled before its socket is closed. */
export class Leg implements Dispatcher.DispatchHandler, Watched, Wait {
  readonly result: Promise<LegResult>;
  readonly #services: Services;
  readonly #rank: Rank;
  readonly #options: LegOptions;
  readonly #pool: Pool;
  readonly #watch: Watch;
  readonly #startedAt = performance.now();
  readonly #deaths: number;
  readonly #progress: LegProgress | undefined;
  #deadline: Deadline;
  #dueAt: number;
  #gate: LegOptions["gate"];
  #resolve: ((result: LegResult) => void) | undefined;
  #body: LegRequest["body"];
  #controller: Dispatcher.DispatchController | undefined;
  #head: { status: number; contentType?: string; retryAfter?: string } | undefined;
  #whole: HeldBytes | undefined;
  #relay: Relay | undefined;
  #quietSince = 0;
  /** When load last explained a gap in the stream. */
  #excusedAt = 0;
  /** The earliest time at which the latest chunk can have been sent. */
  #heardAt = 0;
  #closeAt = this.#startedAt + shortestLifeMs;
  #hasAnswered = false;
  #isLastAttempt = false;
  #isDetached = false;
  #hasEnded = false;

  constructor(
    services: Services,
    rank: Rank,
    { method, path, headers, body }: LegRequest,
    options: LegOptions,
  ) {
    this.#services = services;
    this.#rank = rank;
    this.#options = options;
    this.#gate = options.gate;
    this.#deadline = options.deadline;
    this.#dueAt = this.#startedAt + options.deadline.ms;
    this.result = new Promise((resolve) => {
      this.#resolve = resolve;
    });
    this.#body = body;
    body?.held.retain();
    rank.addLoad(1);
    this.#deaths = rank.engine.deaths;
    const { work, relay } = options;
    this.#progress =
      work && new LegProgress(rank.progress, work, this.#startedAt, relay !== undefined, body?.held);
    if (work?.isPing === false) rank.progress.authorization = headers.authorization;
    this.#watch = services.watchdog.add(this);
    if (body) {
      headers["content-type"] = "application/json";
      headers["content-length"] = String(body.pieces.reduce((sum, { length }) => sum + length, 0));
    }
    services.tracing?.followLeg(
      { engine: rank.engine, rank: rank.rank, method, path, result: this.result },
      headers,
    );
    const { pool, address } = rank.engine;
    this.#pool = pool;
    pool.dispatch(
      { method, path: address.basePath + path, headers, body: body && sendable(body.pieces) },
      this,
    );
  }

  get stage(): string {
    const { role, name } = this.#rank.engine;
    if (this.#relay?.started)
      return `streaming from the ${role} engine ${name}. Raise it for longer generations.`;
    const fix = this.#options.kv
      ? ` If it never got the KV: ${this.#services.connector.silentDecodeFix}`
      : "";
    return `waiting for the ${role} engine ${name}.${fix}`;
  }

  get hasEnded(): boolean {
    return this.#hasEnded;
  }

  /** The result of a leg that relays nothing. */
  reply(): Promise<WholeResult> {
    return this.result as Promise<WholeResult>;
  }

  restartDeadline(deadline: Deadline): void {
    this.#deadline = deadline;
    this.#dueAt = performance.now() + deadline.ms;
  }

  /** Settles the result now. The socket is closed as soon as that is safe. */
  interrupt(failure: Failure): void {
    if (!this.#resolve) return;
    const isUnsent = !this.#controller && !this.#options.mustFinish;
    this.#settle({ ...failure, unsent: isUnsent });
    if (this.#hasAnswered) this.#closeAt = 0;
    if (isUnsent) this.#end();
    else this.#closeIfSafe(performance.now());
  }

  dropSpareBody(): boolean {
    if (!this.#resolve || !this.#controller || this.#body?.pieces.length || !this.#options.isLast?.())
      return false;
    this.#progress?.forgetBody();
    this.#releaseUpload();
    this.#isLastAttempt = true;
    return true;
  }

  /** Counts the leg as one that no caller waits for. */
  detach(): void {
    if (this.#isDetached || this.#hasEnded) return;
    this.#isDetached = true;
    this.#rank.engine.detachedLegs++;
  }

  review(now: number): void {
    if (!this.#resolve) this.#closeIfSafe(now);
    else if (!this.#whole?.isWaiting) {
      const failure = this.#relay?.started ? this.#stall(now) : this.#reasonToStopWaiting(now);
      if (failure) this.interrupt(failure);
    }
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    const { kv } = this.#options;
    const { engine } = this.#rank;
    if (kv?.wouldFreezeReceiver)
      this.interrupt(engineFailed(engine, "could not be reached before the prefill's KV was lost"));
    else if (kv?.lease.mayHaveEnded(performance.now())) this.interrupt(kv.expiry(engine));
    if (!this.#hasEnded) this.#controller = controller;
    else controller.abort(closed);
  }

  onResponseStart(_controller: unknown, status: number, headers: IncomingHttpHeaders): void {
    if (status < 200) return;
    const { relay, kv } = this.#options;
    const contentType = headers["content-type"]?.toString();
    const now = performance.now();
    this.#rank.engine.hear(now);
    if (relay && status === 200 && contentType?.startsWith("text/event-stream")) {
      this.#relay = new Relay(this.#rank.engine, contentType, relay);
      if (kv) kv.lease.acceptedAt = now;
      this.#progress?.accepted();
      // An engine may answer before it has read everything.
      if (this.#body?.pieces.length === 0) this.#releaseUpload();
      return;
    }
    const { replyBudget, maxReplyBytes } = this.#services;
    this.#head = { status, contentType, retryAfter: headers["retry-after"]?.toString() };
    this.#whole = new HeldBytes(replyBudget, maxReplyBytes, Number(headers["content-length"]) || undefined);
    this.#hasAnswered = true;
    if (status === 200) this.#vouch(now);
  }

  onResponseData(controller: Dispatcher.DispatchController, chunk: Buffer): void {
    const now = performance.now();
    this.#heardAt = this.#rank.engine.hear(now);
    if (this.#relay?.started === false) this.#vouch(now);
    // Headers show no work, since a streamed prefill leg gets them before its prefill.
    if (this.#head?.status === 200 && this.#progress?.isPending) this.#progress.output(this.#heardAt);
    if (!this.#gate || !this.#waitsAtGate(controller, chunk)) this.#deliver(controller, chunk);
  }

  onResponseEnd(): void {
    if (this.#relay && this.#resolve) {
      const state = this.#relay.finish();
      this.#settle(state === "done" ? "relayed" : state);
    } else if (this.#head && this.#whole) {
      const { status, contentType, retryAfter } = this.#head;
      const reply = { status, contentType, retryAfter, body: this.#whole.bytes };
      if (this.#resolve)
        this.#settle(reply.status === 200 ? { reply } : reportedError(this.#rank.engine, reply));
      else if (reply.status === 200) this.#options.onLateReply?.(reply);
    }
    this.#end();
  }

  onResponseError(_controller: unknown, error: Error): void {
    const { engine } = this.#rank;
    const code = errorCode(error);
    const unsent = !this.#controller;
    const finding = unsent && error !== closed && !isReset(code) ? diagnose(code) : undefined;
    if (finding) engine.markOut(finding.outage, finding.reason);
    if (isReset(code) && !this.#head && !this.#relay) engine.dropIdleConnections(this.#pool);
    if (this.#resolve && unsent && isShortage(code)) {
      const failure = noSocket(code);
      this.#services.logger.warn(failure.summary);
      this.#settle({ ...failure, unsent });
    } else if (this.#resolve) {
      const failure = finding
        ? unreachable(engine, finding)
        : engineFailed(engine, `lost its connection (${code})`);
      this.#settle({ ...failure, unsent });
    }
    this.#end();
  }

  /** An answer may not begin once its KV could be another request's. */
  #vouch(now: number): void {
    const { kv } = this.#options;
    if (kv && !kv.lease.vouchesFor(now)) this.interrupt(kv.expiry(this.#rank.engine));
  }

  #waitsAtGate(controller: Dispatcher.DispatchController, chunk: Buffer): boolean {
    const isToken = this.#relay ? this.#relay.showsToken(chunk) : this.#head?.status === 200;
    if (!isToken || /"(error"\s*:\s*[{"]|abort")/.test(chunk.toString("latin1"))) return false;
    const opened = this.#gate?.();
    this.#gate = undefined;
    if (!opened) return false;
    controller.pause();
    const passed = opened.then(() => {
      if (this.#hasEnded) return;
      if (this.#deliver(controller, chunk) !== "paused") controller.resume();
    });
    inBackground(passed, this.#services.logger);
    return true;
  }

  #deliver(controller: Dispatcher.DispatchController, chunk: Buffer): "paused" | undefined {
    const relay = this.#relay;
    if (!relay) return this.#collect(controller, chunk);
    if (this.#resolve) return this.#follow(relay, controller, chunk);
    if (!this.#hasAnswered && relay.showsToken(chunk)) {
      this.#hasAnswered = true;
      this.#progress?.output(this.#heardAt);
      this.#closeIfSafe(performance.now());
    }
    return undefined;
  }

  #collect(controller: Dispatcher.DispatchController, chunk: Buffer): "paused" | undefined {
    const state = this.#whole?.append(chunk);
    if (state === "full") {
      controller.pause();
      this.#whole?.onRoom(() => controller.resume());
      return "paused";
    }
    if (state === "too large") {
      this.#settle(engineFailed(this.#rank.engine, "sent a reply too large to hold (--max-reply-size)"));
      controller.abort(closed);
    }
    return undefined;
  }

  #follow(relay: Relay, controller: Dispatcher.DispatchController, chunk: Buffer): "paused" | undefined {
    const state = relay.push(chunk);
    this.#hasAnswered = relay.started;
    if (relay.progressed) {
      relay.progressed = false;
      this.#quietSince = this.#rank.engine.heardAt;
      this.#progress?.output(this.#heardAt);
    }
    if (state === "flowing") return undefined;
    if (state === "behind") {
      this.#progress?.fellBehind();
      controller.pause();
      relay.onDrain(() => controller.resume());
      return "paused";
    }
    // The engine is about to end the response, and waiting for that keeps the connection.
    this.#hasAnswered = true;
    this.#closeAt = performance.now() + shortestLifeMs;
    this.#settle(state === "done" ? "relayed" : state);
    return undefined;
  }

  #stall(now: number): Failure | undefined {
    const { engine, progress, gauges } = this.#rank;
    const { deadlines, connector } = this.#services;
    if (this.#controller?.paused) this.#quietSince = now;
    // An engine that runs out of KV space puts a stream back in its queue.
    const mayBeQueued = progress.activity === "working" && Boolean(gauges?.waiting);
    if (!deadlines.isFirm.idle && (mayBeQueued || progress.activity === "paused")) this.#excusedAt = now;
    const quietMs = now - this.#quietSince;
    if (Math.min(quietMs, now - this.#excusedAt) > deadlines.idle) {
      const fix = "The stream stalled: check that engine's log, or raise --idle-timeout.";
      return timedOut(engine, "sent no further token", deadlines.idle, fix);
    }
    if (quietMs <= vanishedMs) return undefined;
    // A host that has lost its power or its network sends no reset.
    const isUnheard = now - engine.heardAt > vanishedMs + 1000 * (connector.healthSeconds ?? 0);
    return isUnheard || engine.deaths !== this.#deaths
      ? engineFailed(engine, "stopped answering in mid-stream", "lost")
      : undefined;
  }

  #reasonToStopWaiting(now: number): Failure | undefined {
    const { engine, progress } = this.#rank;
    const { kv, work } = this.#options;
    const { missed, ms, isFirm, fix } = this.#deadline;
    if (!isFirm && Number.isFinite(ms) && this.#progress?.isQueued(now)) this.#dueAt = now + ms;
    if (now > this.#dueAt) return timedOut(engine, missed, ms, fix);
    const canMove = !this.#isLastAttempt;
    if (canMove && engine.outage === "silent" && this.#services.fleet.hasUsable(engine.role)) {
      return engineFailed(engine, "stopped answering", "stalled");
    }
    if (canMove && progress.isStuck && work?.move?.())
      return engineFailed(engine, "makes no progress", "stalled");
    return this.#progress && kv?.loss(now, this.#progress, this.#rank, canMove);
  }

  #closeIfSafe(now: number): void {
    const { kv, mustFinish } = this.#options;
    if (mustFinish && now <= this.#dueAt) this.detach();
    else if (
      this.#hasAnswered ||
      !(kv && this.#progress && kv.forbidsClosing(now, this.#progress, this.#rank))
    ) {
      if (now >= this.#closeAt) this.#controller?.abort(closed);
    } else if (!kv.isInDoubt) {
      // Legs left over from a prefill engine's outage must not put the decode engines out as well.
      this.detach();
    }
  }

  #settle(result: LegResult): void {
    this.#resolve?.(result);
    this.#resolve = undefined;
  }

  #releaseUpload(): void {
    this.#body?.held.release();
    this.#body = undefined;
  }

  #end(): void {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    this.#progress?.end();
    this.#releaseUpload();
    this.#whole?.release();
    this.#relay?.discard();
    this.#rank.addLoad(-1);
    if (this.#isDetached) this.#rank.engine.detachedLegs--;
    this.#services.watchdog.delete(this.#watch);
  }
}

/** undici keeps a body until its response ends, so a large one goes as an iterator that lets go of it. */
function sendable(pieces: Buffer[]): Dispatcher.DispatchOptions["body"] {
  const [first] = pieces;
  if (first && pieces.length === 1 && first.length <= 8192) return pieces.pop();
  // undici takes any iterable, though its types leave that out.
  return draining(pieces) as never;
}

function* draining(pieces: Buffer[]): Generator<Buffer> {
  for (; pieces.length > 0; pieces.shift()) yield pieces[0] as Buffer;
}

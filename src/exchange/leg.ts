// One request to one engine. Its result can be settled long before its socket is closed.

import type { IncomingHttpHeaders } from "node:http";
import type { Pool as ConnectionPool, Dispatcher } from "undici";
import type { Edits } from "../api/body-index.ts";
import { BufferedBytes } from "../api/buffered-bytes.ts";
import { looksLikeError } from "../api/engine-error.ts";
import type { Clock } from "../clock.ts";
import type { EngineRole } from "../connectors/peer.ts";
import type { Engine, Rank } from "../fleet/engine.ts";
import { errorCode, isReset, isShortage } from "../fleet/socket-errors.ts";
import type { Lease } from "../placement/placer.ts";
import type { Pool } from "../pool/pool.ts";
import type { Body } from "../request/body.ts";
import type { Request, Wait } from "../request/request.ts";
import type { Reply } from "../request/sink.ts";
import type { Watch, Watched } from "../request/watchdog.ts";
import { inBackground } from "../telemetry/background.ts";
import type { Failover } from "./failover.ts";
import { engineFailed, type Failure, noSocket, reportedError, stopped, unreachable } from "./failure.ts";
import type { KvFetch } from "./kv-fetch.ts";
import { LegProgress, type LegWork } from "./leg-progress.ts";
import { type Deadline, LegTimer } from "./leg-timer.ts";
import { Relay, type RelayOptions } from "./relay.ts";

/** What a leg asks of the attempt that sent it. */
export interface LegOwner {
  readonly request: Request;
  readonly pool: Pool;
  readonly id: string;
  readonly body: Body | undefined;
  readonly lease: Pick<Lease, "detach">;
  readonly failover: Pick<Failover, "hasOtherPool" | "takeMove"> | undefined;
  dropBody(): void;
  legClosed(): void;
}

export interface LegOptions {
  readonly rank: Rank;
  readonly path: string;
  /** Where it does not follow from there being a body. */
  readonly method?: "POST" | undefined;
  /** Where these are not the attempt's. The leg takes its own share of the body. */
  readonly id?: string;
  readonly body?: Body;
  /** By default only an engine with several known ranks is told one. Any other balances its own. */
  readonly pinsRank?: boolean | undefined;
  readonly deadline: Deadline;
  /** Present when the engine's core must run for the reply. */
  readonly work?: LegWork | undefined;
  /** Present when the caller asked for a stream. */
  readonly relay?: RelayOptions | undefined;
  readonly fetch?: KvFetch | undefined;
  /** Keeps a prefill leg that was given up open until its reply or its deadline. */
  readonly mustFinish?: boolean;
  /** Whether the attempt will send the body no more, once this leg has. */
  readonly isLast?: (() => boolean) | undefined;
  /** Asked at the first token, which then waits for what it gives. An error does not wait. */
  readonly gate?: (() => Promise<unknown> | undefined) | undefined;
  /** Gets the whole reply if one came, even after the leg was given up, and the earliest time of its sending. */
  readonly onClose?: (ending: { reply: Reply | undefined; sentAt: number; wasSent: boolean }) => void;
}

/** A reply with status 200, or a failure. */
export type WholeResult = { readonly reply: Reply; readonly kind?: undefined } | Failure;
export type LegResult = WholeResult | "relayed";

// A leg that is given up stays open until it is this old. An engine that has yet to read a leg cannot
// release its KV, and a quick prefill is better finished and released than closed just as it ends.
const shortestLifeMs = 250;
// A decode leg that is silent for this long has its link checked.
const suspectMs = 2000;
const closed = new Error("The leg was given up.");

export class Leg implements Dispatcher.DispatchHandler, Watched, Wait {
  readonly result: Promise<LegResult>;
  readonly timer: LegTimer;
  readonly #owner: LegOwner;
  readonly #options: LegOptions;
  readonly #clock: Clock;
  readonly #engine: Engine;
  readonly #dispatcher: ConnectionPool;
  readonly #watch: Watch;
  readonly #progress: LegProgress | undefined;
  #gate: LegOptions["gate"];
  #resolve: ((result: LegResult) => void) | undefined;
  #body: Body | undefined;
  /** Slices of the body and its edits. Each is removed once it is written. */
  readonly #pieces: Buffer[];
  #controller: Dispatcher.DispatchController | undefined;
  #whole: (Omit<Reply, "body"> & { readonly buffer: BufferedBytes }) | undefined;
  #relay: Relay | undefined;
  /** The earliest time at which the latest chunk can have been sent. */
  #heardAt = 0;
  #closeAt: number;
  #hasAnswered = false;

  /** Without `edits`, the body goes as it came. */
  constructor(owner: LegOwner, options: LegOptions, edits?: Edits) {
    const {
      rank,
      path,
      id = owner.id,
      body = owner.body,
      method = body ? "POST" : "GET",
      work,
      relay,
    } = options;
    const { clock, watchdog, tracing } = owner.request.services;
    const now = clock.now();
    this.#owner = owner;
    this.#options = options;
    this.#clock = clock;
    this.#engine = rank.engine;
    this.#gate = options.gate;
    this.#closeAt = now + shortestLifeMs;
    this.timer = new LegTimer(rank, options.deadline, now);
    this.result = new Promise((resolve) => {
      this.#resolve = resolve;
    });
    this.#pieces = (edits ? body?.index.edit(edits) : body?.index.unedited()) ?? [];
    this.#body = body?.share();
    this.#progress =
      work && new LegProgress(rank.progress, owner.request, work, relay !== undefined, this.#body);
    this.#watch = watchdog.add(this);
    // A guard's caller has its own id and rank among these headers, and they win.
    const headers: Request["legHeaders"] = { "x-request-id": id, ...owner.request.legHeaders };
    if (options.pinsRank ?? rank.engine.ranks.length > 1) headers["x-data-parallel-rank"] = String(rank.rank);
    if (body) {
      headers["content-type"] = body.index.contentType;
      headers["content-length"] = String(this.#pieces.reduce((sum, { length }) => sum + length, 0));
    }
    tracing?.followLeg({ engine: rank.engine, rank: rank.rank, method, path, result: this.result }, headers);
    this.#dispatcher = rank.engine.connections.dispatcher;
    const fullPath = rank.engine.address.basePath + path;
    this.#dispatcher.dispatch(
      { method, path: fullPath, headers, body: body && sendable(this.#pieces) },
      this,
    );
  }

  get stage(): string {
    const { role, name } = this.#engine;
    if (this.#relay?.started)
      return `streaming from the ${role} engine ${name}. Raise it for longer generations.`;
    const fix = ` If it never got the KV: ${this.#owner.pool.connector.deployment.fixes.silentDecode}`;
    return `waiting for the ${role} engine ${name}.${this.#options.fetch ? fix : ""}`;
  }

  /** Settles the result now. The socket is closed as soon as that is safe. */
  interrupt(failure = stopped(this.#owner.request)): void {
    if (!this.#resolve) return;
    const unsent = !this.#controller && !this.#options.mustFinish;
    this.#settle({ ...failure, unsent });
    if (this.#hasAnswered) this.#closeAt = 0;
    if (unsent) this.#end();
    else this.#closeIfSafe(this.#clock.now());
  }

  dropSpareBody(): boolean {
    if (!this.#resolve || !this.#controller || this.#pieces.length > 0 || !this.#options.isLast?.())
      return false;
    this.#progress?.forgetBody();
    this.#releaseBody();
    this.#owner.dropBody();
    return true;
  }

  review(now: number): void {
    if (!this.#resolve) this.#closeIfSafe(now);
    if (!this.#resolve || this.#whole?.buffer.isWaiting) return;
    const { request, pool } = this.#owner;
    if (this.#controller?.paused) this.timer.quietSince = now;
    const failure = this.#relay?.started
      ? this.timer.checkStream(now, request.services.deadlines, pool.connector.server)
      : (this.timer.checkStart(now, this.#progress) ?? this.#reasonToLeave(now));
    if (failure) this.interrupt(failure);
    else if (this.#relay?.started && this.#isBetterMoved(now)) request.askToMove?.();
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    const failure = this.#options.fetch?.whyNotSend();
    if (failure) this.interrupt(failure);
    if (this.#isOpen) this.#controller = controller;
    else controller.abort(closed);
  }

  onResponseStart(_controller: unknown, status: number, headers: IncomingHttpHeaders): void {
    if (status < 200) return;
    const { relay, fetch } = this.#options;
    const { request } = this.#owner;
    const contentType = headers["content-type"]?.toString();
    const now = this.#clock.now();
    this.#heardAt = this.#engine.health.hear(now);
    if (relay && status === 200 && contentType?.startsWith("text/event-stream")) {
      this.#relay = new Relay(request, this.#engine, contentType, relay);
      if (fetch) fetch.transfer.hold.acceptedAt = now;
      this.#progress?.accepted();
      // An engine may answer before it has read everything.
      if (this.#pieces.length === 0) this.#releaseBody();
      return;
    }
    const { replyBudget, maxReplyBytes } = request.services;
    const buffer = new BufferedBytes(
      replyBudget,
      maxReplyBytes,
      Number(headers["content-length"]) || undefined,
    );
    this.#whole = { status, contentType, retryAfter: headers["retry-after"]?.toString(), buffer };
    this.#hasAnswered = true;
    if (status === 200) this.#vouch(now);
  }

  onResponseData(controller: Dispatcher.DispatchController, chunk: Buffer): void {
    const now = this.#clock.now();
    this.#heardAt = this.#engine.health.hear(now);
    if (this.#relay?.started === false) this.#vouch(now);
    // Headers show no work, since a streamed prefill leg gets them before its prefill.
    if (this.#whole?.status === 200 && this.#progress?.isPending) this.#progress.output(this.#heardAt);
    if (this.#isOpen && (!this.#gate || !this.#waitsAtGate(controller, chunk)))
      this.#deliver(controller, chunk);
  }

  onResponseEnd(): void {
    if (!this.#isOpen) return;
    const { status = 0, contentType, retryAfter, buffer } = this.#whole ?? {};
    const reply = buffer && { status, contentType, retryAfter, body: buffer.bytes };
    if (this.#resolve && reply) this.#settle(status === 200 ? { reply } : reportedError(this.#engine, reply));
    else if (this.#resolve && this.#relay) this.#settle(this.#relay.finish());
    this.#end(reply);
  }

  onResponseError(_controller: unknown, error: Error): void {
    const engine = this.#engine;
    const code = errorCode(error);
    const unsent = !this.#controller;
    const outage =
      unsent && error !== closed && !isReset(code) ? engine.health.connectFailed(code) : undefined;
    if (isReset(code) && !this.#whole && !this.#relay) engine.connections.dropIdle(this.#dispatcher);
    if (this.#resolve) {
      let failure = outage
        ? unreachable(engine, outage)
        : engineFailed(engine, `lost its connection (${code})`);
      if (unsent && isShortage(code)) failure = noSocket(code, this.#owner.pool.logger);
      this.#settle({ ...failure, unsent });
    }
    this.#end();
  }

  get #isOpen(): boolean {
    return this.#watch.watched !== undefined;
  }

  #vouch(now: number): void {
    const failure = this.#options.fetch?.whyNotRelay(now);
    if (failure) this.interrupt(failure);
  }

  #waitsAtGate(controller: Dispatcher.DispatchController, chunk: Buffer): boolean {
    const isToken = this.#relay ? this.#relay.showsToken(chunk) : this.#whole?.status === 200;
    if (!isToken || looksLikeError(chunk)) return false;
    const opened = this.#gate?.();
    this.#gate = undefined;
    if (!opened) return false;
    controller.pause();
    const passed = opened.then(() => this.#isOpen && this.#deliver(controller, chunk) && controller.resume());
    inBackground(passed, this.#owner.pool.logger);
    return true;
  }

  /** False when reading has been paused. */
  #deliver(controller: Dispatcher.DispatchController, chunk: Buffer): boolean {
    const relay = this.#relay;
    if (!relay) return this.#collect(controller, chunk);
    if (this.#resolve) return this.#follow(relay, controller, chunk);
    if (!this.#hasAnswered && relay.showsToken(chunk)) {
      this.#hasAnswered = true;
      this.#progress?.output(this.#heardAt);
      this.#closeIfSafe(this.#clock.now());
    }
    return true;
  }

  #collect(controller: Dispatcher.DispatchController, chunk: Buffer): boolean {
    const state = this.#whole?.buffer.append(chunk);
    if (state === "full") {
      controller.pause();
      this.#whole?.buffer.onRoom(() => controller.resume());
    } else if (state === "too large") {
      this.#settle(engineFailed(this.#engine, "sent a reply too large to hold (--max-reply-size)"));
      controller.abort(closed);
    }
    return state !== "full";
  }

  #follow(relay: Relay, controller: Dispatcher.DispatchController, chunk: Buffer): boolean {
    const state = relay.push(chunk);
    this.#hasAnswered = relay.started;
    if (relay.progressed) {
      relay.progressed = false;
      this.timer.quietSince = this.#engine.health.heardAt;
      this.#progress?.output(this.#heardAt);
    }
    if (state === "behind") {
      this.#progress?.fellBehind();
      controller.pause();
      relay.onDrain(() => controller.resume());
    } else if (state !== "flowing") {
      // The engine is about to end the response, and waiting for that keeps the connection.
      this.#hasAnswered = true;
      this.#closeAt = this.#clock.now() + shortestLifeMs;
      this.#settle(state);
    }
    return state !== "behind";
  }

  #isBetterMoved(now: number): boolean {
    const { health } = this.#engine;
    const hasStalled = health.outage !== undefined || this.#options.rank.progress.isStuck;
    return health.movesStreams || (hasStalled && now - this.timer.quietSince > suspectMs);
  }

  /** Why a leg that has shown nothing, and is not yet late, would be better off elsewhere. */
  #reasonToLeave(now: number): Failure | undefined {
    const { rank, fetch, work } = this.#options;
    const { request, pool, failover } = this.#owner;
    const { canRetry, services } = request;
    const engine = this.#engine;
    const canReplace = (role: EngineRole) =>
      pool.fleet.hasUsable(role) || failover?.hasOtherPool(pool) === true;
    if (canRetry && engine.health.outage?.kind === "silent" && canReplace(engine.role))
      return engineFailed(engine, "stopped answering", "stalled");
    if (canRetry && work && work !== "release" && rank.progress.isStuck && failover?.takeMove(engine))
      return engineFailed(engine, "makes no progress", "stalled");
    const canRestart = canRetry || work === "release" ? () => canReplace("prefill") : undefined;
    const afterMs = Math.min(suspectMs, services.deadlines.firstToken / 4);
    return this.#progress && fetch?.whyNotWait(this.#progress, now, canRestart, afterMs);
  }

  /**
   * Closing the socket is how an engine learns to stop, but two kinds of leg must outlive their caller: a prefill
   * whose KV a decode engine is waiting for, and a decode leg whose closing would crash a fragile engine.
   */
  #closeIfSafe(now: number): void {
    const { fetch, mustFinish, work } = this.#options;
    if (mustFinish && now <= this.timer.dueAt) this.#owner.lease.detach("prefill");
    else if (this.#hasAnswered || !(this.#progress && fetch?.forbidsClosing(this.#progress, now))) {
      if (now >= this.#closeAt) this.#controller?.abort(closed);
    } else if (!fetch.isHolderInDoubt && work !== "release") {
      // Legs left over from a prefill engine's outage must not put the decode engines out of favour as well.
      this.#owner.lease.detach("decode");
    }
  }

  #settle(result: LegResult): void {
    this.#resolve?.(result);
    this.#resolve = undefined;
  }

  #releaseBody(): void {
    this.#body?.release();
    this.#body = undefined;
  }

  #end(reply?: Reply): void {
    if (!this.#isOpen) return;
    this.#owner.request.services.watchdog.delete(this.#watch);
    this.#progress?.end();
    this.#releaseBody();
    this.#whole?.buffer.release();
    this.#relay?.discard();
    this.#options.onClose?.({ reply, sentAt: this.#heardAt, wasSent: this.#controller !== undefined });
    this.#owner.legClosed();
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

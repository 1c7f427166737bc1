// One try at an answer. It owns a lease, a transfer if KV moves, and a share of the body. It gives them up in one
// place, once its outcome is known, its last leg has closed and any pinned KV has been released.

import type { Edits } from "../api/body-index.ts";
import type { Rank } from "../fleet/engine.ts";
import type { Lease } from "../placement/placer.ts";
import type { EndTiming } from "../pool/balancer.ts";
import type { Pool } from "../pool/pool.ts";
import type { Body } from "../request/body.ts";
import type { Request } from "../request/request.ts";
import { inBackground } from "../telemetry/background.ts";
import type { AttemptLog } from "../telemetry/request-log.ts";
import type { Failover } from "./failover.ts";
import { type Failure, stopped } from "./failure.ts";
import { Leg, type LegOptions, type LegOwner } from "./leg.ts";
import type { Transfer } from "./transfer.ts";

export interface AttemptOptions {
  readonly request: Request;
  readonly pool: Pool;
  readonly lease: Lease;
  /** Absent for a probe, which is the proxy's own request: it is never retried, and is no traffic. */
  readonly failover?: Failover;
  readonly endTiming?: EndTiming | undefined;
}

export class Attempt implements LegOwner {
  readonly request: Request;
  readonly pool: Pool;
  readonly lease: Lease;
  readonly failover: Failover | undefined;
  readonly log: AttemptLog;
  /** The request id that its engines are given. */
  id: string;
  /** The rank that answers. */
  decode: Rank;
  transfer: Transfer | undefined;
  body: Body | undefined;
  /** Set by the prefill that pinned KV. It leaves the transfer in another state. */
  releaseKv: (() => Promise<void>) | undefined;
  readonly #endTiming: EndTiming | undefined;
  /** `run` itself, each open leg, and each piece of background work. */
  #tasks = 1;

  constructor({ request, pool, lease, failover, endTiming }: AttemptOptions) {
    this.request = request;
    this.pool = pool;
    this.lease = lease;
    this.failover = failover;
    this.#endTiming = endTiming;
    this.id = request.newAttemptId();
    this.body = request.body?.share();
    this.decode = pool.fleet.rankOf(lease.decode) as Rank;
    this.log = request.log.addAttempt({ engine_request_id: this.id, pool: pool.options.label });
    this.logRank(this.decode);
  }

  /** Resolves to nothing once the caller has the whole answer. Legs may stay open after that. */
  async run(sendLegs: (attempt: this) => Promise<Failure | undefined>): Promise<Failure | undefined> {
    try {
      const failure = this.request.stopped ? stopped(this.request) : await sendLegs(this);
      if (failure && !this.request.stopped?.isCancelled) this.log({ failure: failure.summary });
      return failure;
    } finally {
      this.#endTiming?.(false);
      this.legClosed();
    }
  }

  sendLeg(options: LegOptions, edits?: Edits): Leg {
    this.#tasks++;
    return new Leg(this, options, edits);
  }

  /** Keeps the attempt open until `work` has ended. */
  keepOpenFor(work: Promise<unknown>): void {
    this.#tasks++;
    const ended = work.finally(() => this.legClosed());
    inBackground(ended, this.pool.logger);
  }

  /** The first token is about to go to the caller, after which nothing is tried again. */
  commit(): void {
    this.#endTiming?.(true);
    this.lease.firstToken();
    // KV that is still pinned was not offered, and the engine answers without it.
    this.#releaseIfPinned();
    this.dropBody();
    this.request.commit();
  }

  dropBody(): void {
    this.body?.release();
    this.body = undefined;
  }

  legClosed(): void {
    if (--this.#tasks > 0 || this.#releaseIfPinned()) return;
    this.transfer?.on("end");
    this.dropBody();
    this.lease.end();
  }

  protected logRank({ engine: { role, name, url }, rank }: Rank): void {
    if (role === "prefill") this.log({ prefill: name, prefill_rank: rank, prefill_url: url });
    else this.log({ decode: name, decode_rank: rank, decode_url: url });
  }

  #releaseIfPinned(): boolean {
    const { releaseKv } = this;
    if (!releaseKv || !this.body || this.transfer?.state !== "pinned") return false;
    this.releaseKv = undefined;
    this.keepOpenFor(releaseKv());
    return true;
  }
}

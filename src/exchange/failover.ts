// What one generation has learnt from its failures, and whether another attempt is worth making.

import type { Engine, EngineId, Rank } from "../fleet/engine.ts";
import type { Candidate } from "../pool/balancer.ts";
import type { Pool } from "../pool/pool.ts";
import type { Services } from "../request/services.ts";
import type { Failure } from "./failure.ts";

const maxAttempts = 3;

export class Failover {
  readonly avoid: EngineId[] = [];
  hasFailed = false;
  readonly #services: Services;
  readonly #candidates: () => readonly Candidate[];
  readonly #suspects: Engine[] = [];
  /** The stuck engines that it has left. */
  readonly #left: Engine[] = [];
  #attempts = 0;
  #expiries = 0;
  #unexplainedExpiries = 0;

  /** `candidates` gives the pools that another attempt could use. */
  constructor(services: Services, candidates: () => readonly Candidate[]) {
    this.#services = services;
    this.#candidates = candidates;
    services.retryBudget.noteRequest();
  }

  /** Whether its KV keeps expiring, so that only a decode engine alone is sure to finish it. */
  get outlastsHolds(): boolean {
    return this.#expiries >= maxAttempts - 1;
  }

  /** A continuation shares its stream's attempts, so a request that kills engines can kill only that many. */
  inherit(earlier: Failover): void {
    this.avoid.push(...earlier.avoid);
    this.#attempts = earlier.#attempts;
  }

  allowsResume(): boolean {
    return ++this.#attempts < maxAttempts;
  }

  hasOtherPool(current: Pool): boolean {
    return this.#candidates().some(
      ({ pool, demand }) => pool !== current && pool.constraintsFor(demand).best().ranks.length > 0,
    );
  }

  /** Once in each role, since the silence may be this request's own work, which would follow it. */
  takeMove(engine: Engine): boolean {
    if (this.#left.some(({ role }) => role === engine.role)) return false;
    const canMove = this.#replacementsFor(engine).some(({ progress }) => progress.activity === "working");
    if (canMove) this.#left.push(engine);
    return canMove;
  }

  shun({ id }: Engine): void {
    this.avoid.push(id);
  }

  note({ kind, engine }: Failure, pool: Pool): void {
    this.hasFailed = true;
    if (!engine || kind === "refused") return;
    this.#services.metrics.countLegFailure(pool.options.label, engine, kind);
    this.shun(engine);
    if (kind !== "broken" && kind !== "timeout") return;
    engine.health.legFailed();
    this.#suspects.push(engine);
  }

  /** Only now is it clear that the earlier failures at the same job were the engines', not the request's. */
  succeeded(engine: Engine): void {
    engine.health.legSucceeded();
    for (const suspect of this.#suspects) {
      const hadSameJob =
        engine.role === "plain" || (suspect.role === "prefill") === (engine.role === "prefill");
      if (suspect !== engine && hadSameJob) suspect.health.failedAlone();
    }
  }

  allowsRetry({ kind, engine, unsent, wasQueued }: Failure): boolean | "over budget" {
    if (!engine || kind === "stopped" || kind === "refused") return false;
    if (kind === "stalled") return true;
    if (kind === "expired") {
      this.#expiries++;
      return wasQueued === true || ++this.#unexplainedExpiries < maxAttempts;
    }
    // An engine that cannot be reached is out at once, so these retries end by themselves.
    if (kind === "lost" && unsent) return true;
    if (++this.#attempts >= maxAttempts) return false;
    if (kind === "lost") return true;
    const untried = this.#replacementsFor(engine).filter((rank) => !this.avoid.includes(rank.engine.id));
    // Waiting on the same engine again, or pressing a busy one, would only add to its trouble.
    if (untried.length === 0 && kind !== "broken") return false;
    if (kind !== "busy" && untried.some((rank) => rank.engine.health.failuresInRow === 0)) return true;
    const { retryBudget, clock } = this.#services;
    return retryBudget.trySpend(clock.now()) || (kind === "broken" && "over budget");
  }

  /** The best ranks of the engine's role in its own pool, and of any other pool that can serve. */
  #replacementsFor(engine: Engine): Rank[] {
    return this.#candidates().flatMap(
      ({ pool, demand }) =>
        pool.constraintsFor(demand).best(pool.fleet.engines.includes(engine) ? engine.role : undefined).ranks,
    );
  }
}

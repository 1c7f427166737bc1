// The routine that every request to an engine follows: place and attempt, until one succeeds.

import type { PrefillUsage } from "../api/dialect.ts";
import type { GenerationSpec } from "../api/generation.ts";
import { Prompt } from "../api/prompt-blocks.ts";
import type { Engine, RankId } from "../fleet/engine.ts";
import type { Lease, Slice, Work } from "../placement/placer.ts";
import { aboutPool, awaitsDecode, reasonToDecodeAlone, whyUnplaced } from "../pool/availability.ts";
import type { EndTiming } from "../pool/balancer.ts";
import type { Pool } from "../pool/pool.ts";
import { waitInQueue, waitUntil } from "../request/queue.ts";
import type { Request } from "../request/request.ts";
import { isGuard } from "../request/services.ts";
import { Attempt } from "./attempt.ts";
import { Failover } from "./failover.ts";
import { engineFailed, type Failure, stopped, unplaced } from "./failure.ts";
import { split } from "./orders/split.ts";
import { waitForDiagnosis, waitForEngine } from "./outage.ts";
import type { Plan, Upstream } from "./plan.ts";
import { canSlice, Slicing } from "./slicing.ts";
import { SplitAttempt } from "./split-attempt.ts";

export interface Hints {
  /** A prefill rank that has the prompt, or is about to. It gets the first attempt, if it is as fit as any. */
  readonly near?: RankId | undefined;
  onPlaced?(prefill: RankId | undefined): void;
}

export class Generation {
  upstreams: readonly Upstream[];
  readonly #request: Request;
  readonly #plan: Plan;
  readonly #failover: Failover;
  readonly #onPlaced: Hints["onPlaced"];
  #near: RankId | undefined;
  #latest: Attempt | undefined;
  #slicing: Slicing | undefined;
  #plannedAt: number;
  #outageMs = 0;
  #isContinuation = false;

  constructor(request: Request, plan: Plan, upstreams: readonly Upstream[], { near, onPlaced }: Hints) {
    this.#request = request;
    this.#plan = plan;
    this.upstreams = upstreams;
    this.#near = near;
    this.#onPlaced = onPlaced;
    this.#plannedAt = request.services.clock.now();
    this.#failover = new Failover(request.services, () => this.#candidates());
  }

  /** That of its latest attempt. */
  get pool(): Pool | undefined {
    return this.#latest?.pool;
  }

  get answerer(): Engine | undefined {
    return this.#latest?.decode.engine;
  }

  get cacheUsage(): PrefillUsage | undefined {
    return this.#latest instanceof SplitAttempt ? this.#latest.prefilled?.reply : undefined;
  }

  /** Whether an engine other than the one that answers could do so now. */
  get hasOtherEngine(): boolean {
    const canAnswer = (engine: Engine) => engine !== this.answerer && !engine.isStalled;
    return this.#candidates().some(({ pool, demand }) =>
      pool
        .constraintsFor(demand)
        .best(pool.answeringRole)
        .ranks.some(({ engine }) => canAnswer(engine)),
    );
  }

  allowsResume(): boolean {
    return this.#failover.allowsResume();
  }

  /** The generation of the rest of its answer. */
  continuedBy(request: Request, spec: GenerationSpec, upstreams: readonly Upstream[]): Generation {
    const plan = { ...this.#plan, spec, upstreams: () => upstreams };
    const next = new Generation(request, plan, upstreams, { near: this.#latest?.lease.prefill });
    next.#isContinuation = true;
    next.#failover.inherit(this.#failover);
    if (this.answerer) next.#failover.shun(this.answerer);
    return next;
  }

  /** Resolves to nothing once the request's sink has the whole answer. */
  async run(): Promise<Failure | undefined> {
    const request = this.#request;
    let last: Failure | undefined;
    while (!request.stopped) {
      const startedAt = request.services.clock.now();
      const attempt = await this.#place();
      if (attempt === "sliced") continue;
      const isPlaced = attempt instanceof Attempt;
      if (isPlaced && this.answerer) request.services.metrics.retries.inc();
      const failure = isPlaced ? await this.#try(attempt) : attempt;
      if (!failure) return undefined;
      // When no engine is left to try, the failure that led there says more.
      if (isPlaced || !last) last = failure;
      if (isPlaced) this.#failover.note(failure, attempt.pool);
      if (
        !request.canRetry ||
        isGuard(request.services) ||
        !(await this.#isWorthRetrying(failure, startedAt))
      )
        break;
    }
    return request.stopped ? stopped(request) : last;
  }

  #try(attempt: Attempt): Promise<Failure | undefined> {
    const { answer, spec } = this.#plan;
    this.#latest = attempt;
    this.#onPlaced?.(attempt.lease.prefill);
    return attempt instanceof SplitAttempt ? attempt.run(split) : attempt.run(() => answer(attempt, spec));
  }

  async #isWorthRetrying(failure: Failure, startedAt: number): Promise<boolean> {
    const request = this.#request;
    const isNew = ({ fleet }: Pool) =>
      fleet.hasGainedEngine(this.#plannedAt) && !this.upstreams.some(({ pool }) => pool.fleet === fleet);
    const hasNewPool = !request.stopped && request.services.pools.some(isNew);
    if (hasNewPool) {
      this.#plannedAt = request.services.clock.now();
      this.upstreams = await this.#plan.upstreams(request);
    }
    if (failure.kind === "unplaced") {
      // The pool that it waited in may have lost its engines, while another has some.
      const canServe = ({ pool, demand, only }: Upstream) => !only && pool.placer.forecast(demand);
      if (hasNewPool || this.#candidates().some(canServe)) return true;
      // A caller is better told that its stream has broken than left with half of it for minutes.
      if (this.#isContinuation) return false;
      const waitedMs = await waitForEngine(request, this.upstreams, this.#outageMs);
      this.#outageMs += waitedMs ?? 0;
      return waitedMs !== undefined;
    }
    const allowed = this.#failover.allowsRetry(failure);
    // Retries after an engine's outage multiply nothing, so they need no budget.
    const engines = this.upstreams.flatMap(({ pool }) => pool.fleet.engines);
    return allowed === "over budget" ? waitForDiagnosis(request, engines, startedAt) : allowed;
  }

  async #place(): Promise<Attempt | Failure | "sliced"> {
    const request = this.#request;
    const isPaused = () =>
      this.upstreams.every(({ pool, demand }) => demand.want === "pair" && awaitsDecode(pool, demand.model));
    if (isPaused())
      await waitUntil(request, () => !isPaused(), "resume the decode engines, which are paused or frozen");
    if (request.stopped) return stopped(request);
    const candidates = this.#nearest(this.#candidates(this.#work()));
    const [first] = candidates as [Upstream];
    if (first.only) return this.#placeOn(first, first.only);
    const chosen = candidates.length > 1 ? request.services.balancer.choose(candidates) : undefined;
    const { choice = first, endTiming } = chosen ?? {};
    const ticket = choice.pool.placer.place(choice.demand);
    const lease = await waitInQueue(request, ticket, "raise --queue-timeout");
    if (lease?.slice) return this.#sendSlice(choice, lease, lease.slice, endTiming);
    if (lease) return this.#attemptOn(choice, lease, endTiming);
    endTiming?.(false);
    if (request.stopped) return stopped(request);
    for (const { pool, demand } of candidates) {
      const fallback = reasonToDecodeAlone(pool, demand);
      const standIn = fallback && pool.placer.place({ ...demand, want: "decode" }).result;
      if (standIn) return this.#attemptOn({ pool, demand, fallback }, standIn);
    }
    const reasons = candidates.map(({ pool, demand }) => aboutPool(pool, whyUnplaced(pool, demand)));
    return unplaced(reasons.join(" "));
  }

  async #sendSlice(upstream: Upstream, lease: Lease, slice: Slice, endTiming: EndTiming | undefined) {
    const { pool, demand } = upstream;
    this.#slicing ??= new Slicing(this.#request, this.#plan.spec as GenerationSpec);
    const cut = !this.#request.stopped && this.#slicing.cut(pool, lease, slice, demand.work as Work);
    if (!cut) {
      // Its turn has come, so it goes whole on the same ranks.
      const isPresent = [lease.decode, lease.prefill].every((id) => id && pool.fleet.rankOf(id));
      const whole = isPresent && pool.placer.claim(lease.decode, lease.prefill, demand.work);
      lease.end();
      if (whole) return this.#attemptOn(upstream, whole, endTiming);
    }
    endTiming?.(false);
    const failure = cut && (await this.#slicing.send(cut, lease, this.#failover));
    if (failure) this.#failover.note(failure, pool);
    return failure || ("sliced" as const);
  }

  #placeOn(upstream: Upstream, { ranks: [rank], health }: Engine): Attempt | Failure {
    if (rank && !health.outage && upstream.pool.fleet.rankOf(rank.id))
      return this.#attemptOn(upstream, upstream.pool.placer.claim(rank.id));
    const reason = health.outage?.reason.replace(/\.$/, "") ?? "it has left";
    return engineFailed(upstream.only as Engine, `holds this response, and is out: ${reason}`, "unplaced");
  }

  #attemptOn({ pool, demand, fallback }: Upstream, lease: Lease, endTiming?: EndTiming): Attempt {
    const { spec } = this.#plan;
    const options = { request: this.#request, pool, lease, failover: this.#failover, endTiming };
    const isLocal = demand.want === "pair" && !lease.prefill;
    this.#request.log.note({ fallback: fallback ?? (isLocal ? "local_prefill" : undefined) });
    return spec && lease.prefill
      ? new SplitAttempt(options, { ...spec, model: demand.model }, this.#slicing)
      : new Attempt(options);
  }

  #nearest(candidates: Upstream[]): Upstream[] {
    const near = this.#near;
    this.#near = undefined;
    if (near === undefined) return candidates;
    const upstream = candidates.find(({ pool }) => pool.fleet.rankOf(near));
    if (upstream?.demand.want !== "pair" || upstream.demand.named) return candidates;
    const { pool, demand } = upstream;
    const isFit = pool
      .constraintsFor(demand)
      .best()
      .ranks.some(({ id }) => id === near);
    return isFit ? [{ ...upstream, demand: { ...demand, named: [near] } }] : candidates;
  }

  #candidates(work?: Work): Upstream[] {
    const { avoid, outlastsHolds } = this.#failover;
    // The rest of a sliced prompt keeps its age in the queue.
    const waitedMs = this.#slicing && this.#request.services.clock.now() - this.#slicing.startedAt;
    return this.upstreams.map(({ pool, demand, fallback, only }) => {
      const isLastResort = outlastsHolds && demand.want === "pair" && pool.connector.kv.servesAlone;
      const now = { ...demand, want: isLastResort ? "decode" : demand.want, avoid, work, waitedMs };
      return { pool, only, fallback: isLastResort ? "kv_expired" : fallback, demand: now };
    });
  }

  #work(): Work | undefined {
    const { body, priority, tenant } = this.#request;
    const { spec } = this.#plan;
    if (!spec || !body) return undefined;
    const dropsBillingLine = this.upstreams.some(({ pool }) => pool.connector.server.dropsBillingLine);
    const prompt = new Prompt(body.index, spec.api.promptKeys, dropsBillingLine);
    const isHashed = this.upstreams.length > 1 || this.upstreams[0]?.pool.placer.usesPrefixes;
    const prefix = { size: prompt.size, blocks: isHashed ? prompt.blocks : [] };
    const maySlice = !this.#slicing?.isOver && !this.#failover.hasFailed && this.#near === undefined;
    return {
      prompt: prefix,
      priority,
      answerTokens: spec.tokensNeeded,
      isStreamed: spec.stream,
      tenant,
      canSlice: maySlice && canSlice(spec, body.index, prompt.size, this.upstreams),
    };
  }
}

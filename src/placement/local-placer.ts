// Chooses the ranks of one pool, in this process.

import type { Engine, EngineId, Rank, RankId } from "../fleet/engine.ts";
import { Constraints, type FleetView, tiers } from "./constraints.ts";
import { DecodeLoad, isFull } from "./decode-load.ts";
import { FleetStats } from "./fleet-stats.ts";
import { type LeaseHooks, type Ledger, RankLease } from "./lease.ts";
import type { Demand, Forecast, Lease, Placer, PromptPrefix, Slice, Work } from "./placer.ts";
import { leastLoadFirst, type PolicyName, policies } from "./policies.ts";
import { PrefillQueue } from "./prefill-queue.ts";
import { sliced } from "./slices.ts";
import { Ticket } from "./ticket.ts";

// A caller's limit, where there is one, says little of an answer's length. The engines' gauges show the rest.
const likelyAnswerTokens = { least: 128, most: 1024 };
// A conversation leaves the decode rank that has its KV once another is emptier by this many such prompts.
const transferWeight = 16;
// A transfer this short is not worth any imbalance, nor is a cache on a rank so full that the request might queue.
const negligibleTransferTokens = 2048;
const nearlyFull = 0.8;
const patienceMs = { usual: 30_000, most: 300_000 };

export interface PlacerOptions extends FleetView {
  readonly policy: PolicyName;
  readonly queueTimeoutMs: number;
  readonly kvHoldMs: number;
  /** A prompt with fewer uncached tokens than this may skip the prefill engines. 0 for never. */
  readonly localPrefillTokens: number;
  /** Whether a decode engine fetches only the KV that it has not cached. */
  readonly transfersOnlyMisses: boolean;
  rankOf(id: RankId): Rank | undefined;
}

export class LocalPlacer implements Placer {
  readonly #options: PlacerOptions;
  readonly #stats = new FleetStats();
  readonly #queue: PrefillQueue | undefined;
  readonly #decodeLoads = new WeakMap<Rank, DecodeLoad>();
  readonly #ledger: Ledger;
  #decodes: { readonly changes: number; readonly loads: readonly DecodeLoad[] } | undefined;
  #turn = 0;

  constructor(options: PlacerOptions) {
    const { policy, queueTimeoutMs } = options;
    this.#options = options;
    this.#ledger = { rankOf: options.rankOf, loadOf: this.#loadOf };
    if (policy !== "lowest_ttft") return;
    this.#queue = new PrefillQueue(options, {
      clock: options.clock,
      stats: this.#stats,
      // Being passed must not be what makes a request time out.
      patienceMs: Number.isFinite(queueTimeoutMs)
        ? Math.min(queueTimeoutMs / 2, patienceMs.most)
        : patienceMs.usual,
      wouldExpire: (constraints, prefillsInFlight) => this.#wouldExpire(constraints, prefillsInFlight),
    });
  }

  get usesPrefixes(): boolean {
    return this.#queue !== undefined || this.#watchesDecodeCaches;
  }

  get #watchesDecodeCaches(): boolean {
    return this.#options.localPrefillTokens > 0 || (this.#weighsTransfers && this.#decodeRanks().length > 1);
  }

  get #weighsTransfers(): boolean {
    return this.#queue !== undefined && this.#options.transfersOnlyMisses;
  }

  place(demand: Demand): Ticket<Lease> {
    const { want, work } = demand;
    const ticket = new Ticket<Lease>();
    const constraints = new Constraints(this.#options, demand);
    const local = want === "pair" ? this.#forLocalPrefill(constraints) : undefined;
    if (local) return ticket.settle(this.#lease(demand, undefined, local));
    const start = (first: Rank | undefined, endPrefill?: LeaseHooks["endPrefill"], slice?: Slice) => {
      const prefill = want === "pair" ? first : undefined;
      const decode = prefill ? this.#chooseDecode(constraints, prefill.engine) : first;
      const lease = decode && this.#lease(demand, prefill, decode, endPrefill);
      if (lease) lease.slice = slice;
      return ticket.settle(lease);
    };
    if (!work || !this.#queue || (want !== "pair" && want !== "plain") || !constraints.hasAny)
      return start(this.#choose(constraints.best().ranks, demand));
    ticket.onWithdrawn = this.#queue.add(work, constraints, start);
    return ticket;
  }

  claim(decode: RankId, prefill?: RankId, work?: Work): Lease {
    const { rankOf } = this.#options;
    const [first, second] = [prefill && rankOf(prefill), rankOf(decode) as Rank];
    return work
      ? this.#adopt({ want: "pair", work }, first, second)
      : new RankLease(first, second, this.#ledger);
  }

  /** Takes a scheduler's choice as far as this process can use it. Nothing means that it cannot. */
  accept(demand: Demand, decodeId: RankId, prefillId: RankId | undefined, slice?: Slice): Lease | undefined {
    const { rankOf, clock } = this.#options;
    const [prefill, given] = [prefillId && rankOf(prefillId), rankOf(decodeId)];
    const constraints = new Constraints(this.#options, demand);
    const now = clock.now();
    if (prefillId && (!prefill || constraints.tierOf(prefill, now) === tiers.excluded)) return undefined;
    const tier = given ? constraints.tierOf(given, now, prefill?.engine) : tiers.excluded;
    // Only this process knows of its own legs that are silent on a link.
    const best = prefill && tier > 0 ? constraints.best("decode", prefill.engine) : undefined;
    const decode =
      best && best.tier < tier ? this.#choose(best.ranks, demand) : tier !== tiers.excluded && given;
    return decode ? this.#adopt(demand, prefill, decode, slice) : undefined;
  }

  remember(id: RankId, prompt: PromptPrefix): void {
    const rank = this.#options.rankOf(id);
    if (rank) this.#queue?.adopt(rank, prompt)?.();
  }

  forecast(demand: Demand): Forecast | undefined {
    const constraints = new Constraints(this.#options, demand);
    const { ranks, tier } = constraints.best();
    if (ranks.length === 0) return undefined;
    const answering = demand.want === "pair" ? constraints.best("decode") : { ranks, tier };
    const legsPerRank =
      answering.ranks.reduce((sum, { claims }) => sum + claims.legs, 0) / answering.ranks.length;
    const prefill = demand.work && this.#queue?.forecast(demand.work.prompt, ranks);
    return {
      tier: Math.max(tier, answering.tier),
      legsPerRank,
      prefillMs: 0,
      uncachedSize: demand.work?.prompt.size ?? 0,
      ...prefill,
    };
  }

  /** For the metrics: the prefill time that its queue holds, and the tokens that it takes a rank to have cached. */
  survey(): { queuedMs: number; cachedTokensOf(rank: Rank): number } {
    const { queuedMs = 0, cachedSizes } = this.#queue?.survey() ?? {};
    const sizeOf = (rank: Rank) => cachedSizes?.get(rank) ?? this.#loadOf(rank).cachedSize;
    return { queuedMs, cachedTokensOf: (rank) => sizeOf(rank) / this.#stats.bytesPerToken.value };
  }

  /** Whether a prompt that was sent to a rank this long ago can have outlived any reset of its cache. */
  mayHaveKept(id: RankId, ageMs: number): boolean {
    const { rankOf, clock } = this.#options;
    return clock.now() - ageMs > (rankOf(id)?.engine.health.cacheEmptiedAt ?? Number.NEGATIVE_INFINITY);
  }

  /** A lease whose ranks were chosen elsewhere, with a fuller view than this process has. */
  #adopt(demand: Demand, prefill: Rank | undefined, decode: Rank, slice?: Slice): Lease {
    const prompt = demand.work && sliced(demand.work, slice).prompt;
    const endPrefill = prompt?.blocks.length ? this.#queue?.adopt(prefill ?? decode, prompt) : undefined;
    const lease = this.#lease(demand, prefill, decode, endPrefill, true);
    lease.slice = slice;
    return lease;
  }

  #lease(
    demand: Demand,
    prefill: Rank | undefined,
    decode: Rank,
    endPrefill?: LeaseHooks["endPrefill"],
    isAdopted = false,
  ): RankLease {
    const { work, isLight, model, isChat, session } = demand;
    for (const rank of isLight ? [] : [prefill, decode]) if (rank) this.#takeTurn(rank);
    const tokens = work ? this.#tokensOf(work) : 0;
    const chooseDecode = (current: Rank, avoid: readonly EngineId[]) =>
      this.#reconsider(
        { want: "pair", model, isChat, session, avoid, work },
        prefill?.engine,
        current,
        isAdopted ? undefined : tokens,
      );
    // A decode rank has cached whatever it was sent, however its KV was computed.
    const onFirstToken =
      work?.prompt.blocks.length && this.#watchesDecodeCaches
        ? (rank: Rank) => this.#loadOf(rank).noteCached(work.prompt)
        : undefined;
    return new RankLease(prefill, decode, this.#ledger, tokens, { endPrefill, chooseDecode, onFirstToken });
  }

  /** Any policy leaves a rank that is out or stalled. Given the `tokens` to find room for, `lowest_ttft` also takes a cheaper one. */
  #reconsider(
    demand: Demand,
    prefill: Engine | undefined,
    current: Rank,
    tokens: number | undefined,
  ): Rank | undefined {
    const mustMove = current.engine.isOut || current.progress.activity !== "working";
    if (!mustMove && (!this.#queue || tokens === undefined)) return current;
    const best = this.#chooseDecode(new Constraints(this.#options, demand), prefill);
    const costOn = (rank: Rank, more: number) =>
      this.#loadOf(rank).fullnessWith(more + this.#transferCost(this.#loadOf(rank), demand));
    if (!mustMove && !(best && costOn(best, tokens ?? 0) < costOn(current, 0))) return current;
    if (best) this.#takeTurn(best);
    return best;
  }

  /** A decode rank for which the prompt is so short, or so well cached, that it can prefill it itself. */
  #forLocalPrefill(constraints: Constraints): Rank | undefined {
    const { work, named } = constraints.demand;
    const limit = this.#options.localPrefillTokens * this.#stats.bytesPerToken.value;
    if (limit === 0 || named || !work) return undefined;
    const able = constraints
      .best("decode")
      .ranks.filter((rank) => this.#loadOf(rank).uncachedSize(work.prompt) < limit);
    return this.#choose(able, constraints.demand);
  }

  /** Under `lowest_ttft`, only a rank that could be the cheapest so far has its cache and its tier looked at. */
  #chooseDecode(constraints: Constraints, prefill: Engine | undefined): Rank | undefined {
    if (!this.#queue) return this.#choose(constraints.best("decode", prefill).ranks, constraints.demand);
    const now = this.#options.clock.now();
    let best: Rank | undefined;
    let [bestTier, leastCost] = [tiers.excluded, Number.POSITIVE_INFINITY];
    for (const load of this.#decodeRanks()) {
      const { rank } = load;
      if (bestTier === 0 && load.fullnessWith(0) > leastCost) continue;
      const cost = load.fullnessWith(this.#transferCost(load, constraints.demand));
      const isCheaper = !best || (cost - leastCost || leastLoadFirst(rank, best)) < 0;
      if (!isCheaper && bestTier === 0) continue;
      const tier = constraints.tierOf(rank, now, prefill);
      if (tier === tiers.excluded || tier > bestTier || (tier === bestTier && !isCheaper)) continue;
      best = rank;
      bestTier = tier;
      leastCost = cost;
    }
    return best;
  }

  /** In tokens of fullness. */
  #transferCost(load: DecodeLoad, { work }: Demand): number {
    if (!work || !this.#weighsTransfers || work.prompt.blocks.length === 0) return 0;
    const size = load.fullnessWith(0) > nearlyFull ? work.prompt.size : load.uncachedSize(work.prompt);
    return transferWeight * Math.max(0, size / this.#stats.bytesPerToken.value - negligibleTransferTokens);
  }

  #decodeRanks(): readonly DecodeLoad[] {
    const { engines, fleetChanges } = this.#options;
    const changes = fleetChanges();
    if (changes !== this.#decodes?.changes)
      this.#decodes = {
        changes,
        loads: engines.flatMap(({ role, ranks }) => (role === "decode" ? ranks.map(this.#loadOf) : [])),
      };
    return this.#decodes.loads;
  }

  #choose(candidates: readonly Rank[], { session }: Demand): Rank | undefined {
    if (candidates.length < 2) return candidates[0];
    return policies[this.#options.policy]({ candidates, session, fullnessOf: this.#fullnessOf });
  }

  #takeTurn({ claims, engine }: Rank): void {
    claims.turn = ++this.#turn;
    engine.health.chosen();
  }

  #tokensOf({ prompt, answerTokens }: Work): number {
    const { least, most } = likelyAnswerTokens;
    return (
      Math.ceil(prompt.size / this.#stats.bytesPerToken.value) + Math.min(most, Math.max(least, answerTokens))
    );
  }

  #wouldExpire(constraints: Constraints, prefillsInFlight: number): boolean {
    const { kvHoldMs, clock } = this.#options;
    const now = clock.now();
    // One rank that has room, and is as fit as any, settles it.
    if (this.#decodeRanks().some(({ rank }) => !isFull(rank) && constraints.tierOf(rank, now) === 0))
      return false;
    const { ranks } = constraints.best("decode");
    const inbound = prefillsInFlight / ranks.length;
    return ranks.length > 0 && ranks.every((rank) => this.#loadOf(rank).isJammed(inbound, kvHoldMs / 2));
  }

  readonly #fullnessOf = (rank: Rank): number => this.#loadOf(rank).fullnessWith(0);

  readonly #loadOf = (rank: Rank): DecodeLoad =>
    this.#decodeLoads.getOrInsertComputed(rank, () => new DecodeLoad(rank, this.#options.clock, this.#stats));
}

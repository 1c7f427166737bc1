import type { Role } from "../connectors/connector.ts";
import type { Engine, Rank } from "../fleet/engine.ts";
import type { Clock } from "./clock.ts";
import { DecodeLoad, isFull } from "./decode-load.ts";
import { Norms } from "./norms.ts";
import { type PolicyName, policies } from "./policies.ts";
import { type Booking, type OnTurn, PrefillQueue } from "./prefill-queue.ts";
import { Stay } from "./stay.ts";
import { excluded, type Job, tierOf, type Wishes } from "./wishes.ts";

// A caller's limit, where there is one, says little of an answer's length. The engines' gauges show the rest.
const likelyAnswerTokens = { least: 128, most: 1024 };
const patienceMs = { usual: 30_000, most: 300_000 };

export interface SchedulerOptions {
  readonly policy: PolicyName;
  readonly clock: Clock;
  readonly queueTimeoutMs: number;
  readonly kvHoldMs: number;
  /** A prompt with fewer uncached tokens than this may skip the prefill engines. 0 for never. */
  readonly localPrefillTokens: number;
}

const unbooked: Booking = { end() {} };

export class Scheduler {
  readonly #engines: readonly Engine[];
  readonly #options: SchedulerOptions;
  readonly #norms = new Norms();
  readonly #queue: PrefillQueue | undefined;
  readonly #decodeLoads = new WeakMap<Rank, DecodeLoad>();
  #turn = 0;

  constructor(engines: readonly Engine[], options: SchedulerOptions) {
    this.#engines = engines;
    this.#options = options;
    if (options.policy !== "lowest_ttft") return;
    this.#queue = new PrefillQueue(engines, {
      clock: options.clock,
      norms: this.#norms,
      // Being passed must not be what makes a request time out.
      patienceMs: Number.isFinite(options.queueTimeoutMs)
        ? Math.min(options.queueTimeoutMs / 2, patienceMs.most)
        : patienceMs.usual,
      canServe: (wishes) => this.#hasPrefillFor(wishes),
      wouldExpire: (wishes, prefillsInFlight) => this.#wouldExpire(wishes, prefillsInFlight),
    });
  }

  /** Requests that wait for a prefill engine. */
  get held(): number {
    return this.#queue?.size ?? 0;
  }

  /** The best usable rank of a role, without taking its turn. */
  peek(role: Role, wishes: Wishes): Rank | undefined {
    return this.#best(this.#candidates(role, wishes), wishes);
  }

  choose(role: Role, wishes: Wishes): Rank | undefined {
    return this.#takeTurn(this.peek(role, wishes));
  }

  /** Chooses a prefill rank: at once, or under `lowest_ttft` when the best one has room. */
  bookPrefill(job: Job, wishes: Wishes, onTurn: OnTurn): Booking {
    if (this.#queue && this.#hasPrefillFor(wishes))
      return this.#queue.book(job, wishes, this.#takingTurn(onTurn));
    onTurn(this.choose("prefill", wishes));
    return unbooked;
  }

  /** A decode rank for which the prompt is so short, or so well cached, that it can prefill it itself. */
  chooseForLocalPrefill({ prompt }: Job, wishes: Wishes): Rank | undefined {
    const limit = this.#options.localPrefillTokens * this.#norms.bytesPerToken.value;
    if (limit === 0) return undefined;
    const able = this.#candidates("decode", wishes).filter(
      (rank) => this.#loadOf(rank).uncachedSize(prompt) < limit,
    );
    return this.#takeTurn(this.#best(able, wishes));
  }

  occupy(rank: Rank, { prompt, answerTokens }: Job): Stay {
    const { least, most } = likelyAnswerTokens;
    const promptTokens = Math.ceil(prompt.size / this.#norms.bytesPerToken.value);
    const tokens = promptTokens + Math.min(most, Math.max(least, answerTokens));
    return new Stay(rank, tokens, this.#loadOf, this.#options.clock);
  }

  /** The decode rank for a stay whose prefill has ended: under `lowest_ttft`, an emptier one if there now is. */
  reconsider(stay: Stay, wishes: Wishes): Rank {
    const best = this.#queue && this.peek("decode", wishes);
    if (!best || !stay.isBetterOffOn(best)) return stay.rank;
    this.#takeTurn(best);
    return best;
  }

  /** A decode rank has cached whatever it was sent, however its KV was computed. */
  noteSent(rank: Rank, { prompt }: Job): void {
    if (this.#options.localPrefillTokens > 0)
      this.#loadOf(rank).noteCached(prompt, this.#norms.bytesPerToken.value);
  }

  #candidates(role: Role, wishes: Wishes): Rank[] {
    const now = this.#options.clock.now();
    let candidates: Rank[] = [];
    let bestTier = excluded;
    for (const engine of this.#engines) {
      if (engine.role !== role) continue;
      for (const rank of engine.ranks) {
        const tier = tierOf(rank, wishes, now);
        if (tier < bestTier) candidates = [rank];
        else if (tier === bestTier && tier !== excluded) candidates.push(rank);
        bestTier = Math.min(bestTier, tier);
      }
    }
    return candidates;
  }

  #best(candidates: readonly Rank[], { session }: Wishes): Rank | undefined {
    if (candidates.length < 2) return candidates[0];
    return policies[this.#options.policy]({ candidates, session, fullnessOf: this.#fullnessOf });
  }

  #takeTurn(rank: Rank | undefined): Rank | undefined {
    if (!rank) return undefined;
    rank.lastTurn = ++this.#turn;
    rank.engine.legStarted(this.#options.clock.now());
    return rank;
  }

  #takingTurn(onTurn: OnTurn): OnTurn {
    return (rank) => onTurn(this.#takeTurn(rank));
  }

  #hasPrefillFor(wishes: Wishes): boolean {
    return this.#engines.some(
      (engine) =>
        engine.role === "prefill" && engine.ranks.some((rank) => tierOf(rank, wishes, 0) !== excluded),
    );
  }

  #wouldExpire(wishes: Wishes, prefillsInFlight: number): boolean {
    if (!this.#engines.some(({ role, ranks }) => role === "decode" && ranks.some(isFull))) return false;
    const { clock, kvHoldMs } = this.#options;
    const ranks = this.#candidates("decode", wishes);
    const inbound = prefillsInFlight / ranks.length;
    return (
      ranks.length > 0 &&
      ranks.every((rank) => this.#loadOf(rank).isJammed(inbound, kvHoldMs / 2, clock.now()))
    );
  }

  readonly #fullnessOf = (rank: Rank): number => this.#loadOf(rank).fullnessWith(0);

  readonly #loadOf = (rank: Rank): DecodeLoad => {
    let load = this.#decodeLoads.get(rank);
    if (!load) {
      load = new DecodeLoad(rank);
      this.#decodeLoads.set(rank, load);
    }
    return load;
  };
}

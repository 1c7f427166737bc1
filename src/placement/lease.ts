// The one writer of the claims on engines and ranks. Each part of a lease is given up at most once.

import type { Role } from "../connectors/peer.ts";
import type { Engine, EngineId, Rank, RankId } from "../fleet/engine.ts";
import type { DecodeLoad } from "./decode-load.ts";
import type { Lease, PromptUsage, Slice } from "./placer.ts";

/** What a lease asks of its placer. These keep the prompt's hashes alive, so each is dropped once it is of no use. */
export interface LeaseHooks {
  endPrefill?: ((usage: PromptUsage | undefined) => void) | undefined;
  chooseDecode?: ((current: Rank, avoid: readonly EngineId[]) => Rank | undefined) | undefined;
  onFirstToken?: ((decode: Rank) => void) | undefined;
}

export interface Ledger {
  rankOf(id: RankId): Rank | undefined;
  loadOf(rank: Rank): DecodeLoad;
}

export class RankLease implements Lease {
  readonly prefill: RankId | undefined;
  decode: RankId;
  slice: Slice | undefined;
  /** What the request is expected to take of the decode rank's KV. */
  readonly #tokens: number;
  readonly #ledger: Ledger;
  /** Each leg that is open or promised. A promise keeps a burst of requests from all choosing one engine. */
  readonly #legs: Partial<Record<Role, { readonly rank: Rank; isDetached: boolean }>> = {};
  #hooks: LeaseHooks;
  /** The prefill engine, until its KV is needed no more. */
  #holder: Engine | undefined;
  #answerer: Engine | undefined;
  #isLent = false;

  constructor(prefill: Rank | undefined, decode: Rank, ledger: Ledger, tokens = 0, hooks: LeaseHooks = {}) {
    this.prefill = prefill?.id;
    this.decode = decode.id;
    this.#tokens = tokens;
    this.#ledger = ledger;
    this.#hooks = hooks;
    this.#holder = prefill?.engine;
    if (prefill) prefill.engine.claims.transfers++;
    this.#setLeg("prefill", prefill);
    this.#setLeg("decode", decode);
  }

  prefillDone(usage: PromptUsage | undefined): void {
    this.#setLeg("prefill", undefined);
    this.#hooks.endPrefill?.(usage);
    this.#hooks.endPrefill = undefined;
  }

  reconsider(avoid: readonly EngineId[]): boolean {
    const current = this.#legs.decode?.rank;
    const best = current && (this.#hooks.chooseDecode ? this.#hooks.chooseDecode(current, avoid) : current);
    if (best && best !== current) this.#setLeg("decode", best);
    this.decode = best?.id ?? this.decode;
    return best !== undefined;
  }

  moveTo(decode: RankId): void {
    const rank = this.#legs.decode && this.#ledger.rankOf(decode);
    if (!rank) return;
    this.#setLeg("decode", rank);
    this.decode = decode;
  }

  /** Only for a lease that has just been made. */
  lend(): void {
    this.#isLent = true;
    for (const leg of Object.values(this.#legs)) if (leg) leg.rank.engine.lent.legs++;
  }

  firstToken(): void {
    this.#setAnswerer(this.#legs.decode?.rank.engine);
    // An engine that answers alone shows the end of its prefill in no other way.
    if (!this.prefill) this.prefillDone({});
    if (this.#legs.decode) this.#hooks.onFirstToken?.(this.#legs.decode.rank);
    this.#endTransfer();
  }

  detach(role: Role): void {
    const leg = this.#legs[role];
    if (!leg || leg.isDetached) return;
    leg.isDetached = true;
    this.#countOn(leg.rank.engine, "detachedLegs", 1);
  }

  end(): void {
    if (this.#legs.decode && this.#tokens > 0) this.#ledger.loadOf(this.#legs.decode.rank).noteEnd();
    this.#setAnswerer(undefined);
    this.#setLeg("decode", undefined);
    this.#endTransfer();
    this.prefillDone(undefined);
  }

  #setAnswerer(engine: Engine | undefined): void {
    if (this.#answerer) this.#answerer.claims.answers--;
    if (engine) engine.claims.answers++;
    this.#answerer = engine;
  }

  #setLeg(role: Role, rank: Rank | undefined): void {
    const before = this.#legs[role];
    if (before?.isDetached) this.#countOn(before.rank.engine, "detachedLegs", -1);
    if (before) this.#count(role, before.rank, -1);
    if (rank) this.#count(role, rank, 1);
    this.#legs[role] = rank && { rank, isDetached: false };
  }

  #count(role: Role, rank: Rank, legs: 1 | -1): void {
    if (legs > 0) rank.claims.legsEver++;
    rank.claims.legs += legs;
    this.#countOn(rank.engine, "legs", legs);
    if (role === "decode") this.#ledger.loadOf(rank).add(legs * this.#tokens);
  }

  #countOn({ claims, lent }: Engine, kind: keyof Engine["lent"], change: 1 | -1): void {
    claims[kind] += change;
    if (this.#isLent) lent[kind] += change;
  }

  #endTransfer(): void {
    if (this.#holder) this.#holder.claims.transfers--;
    this.#holder = undefined;
    this.#hooks = { endPrefill: this.#hooks.endPrefill };
  }
}

// A lease of this process's own, each change to which is also told to the scheduler, while there is one.

import type { Role } from "../connectors/peer.ts";
import type { EngineId, RankId } from "../fleet/engine.ts";
import type { LeaseId, SchedulerLine } from "./messages.ts";
import type { Lease, PromptUsage, Slice, Work } from "./placer.ts";
import { sliced } from "./slices.ts";

export interface LeaseReporter {
  readonly line: SchedulerLine | undefined;
  prefilled(rank: RankId, work: Work): void;
  ended(id: LeaseId): void;
}

export class ReportedLease implements Lease {
  readonly #id: LeaseId;
  readonly #own: Lease;
  readonly #reporter: LeaseReporter;
  /** Its prompt's hashes are dropped when the prefill ends. */
  #work: Work | undefined;
  #isPrefilled = false;
  #hasBegun = false;
  #detached: Role[] | undefined;

  constructor(id: LeaseId, own: Lease, work: Work | undefined, reporter: LeaseReporter) {
    this.#id = id;
    this.#own = own;
    this.#work = work && sliced(work, own.slice);
    this.#reporter = reporter;
  }

  get prefill(): RankId | undefined {
    return this.#own.prefill;
  }

  get decode(): RankId {
    return this.#own.decode;
  }

  get slice(): Slice | undefined {
    return this.#own.slice;
  }

  /** Tells a scheduler that has not heard of it all that it needs. */
  introduce(line: SchedulerLine, pool: string): void {
    const id = this.#id;
    line.send(["hold", id, pool, this.decode, this.prefill ?? null, this.#work ?? null], false);
    if (this.#isPrefilled) line.send(["prefillDone", id, null], false);
    if (this.#hasBegun) line.send(["firstToken", id], false);
    for (const role of this.#detached ?? []) line.send(["detach", id, role], false);
  }

  prefillDone(usage: PromptUsage | undefined): void {
    this.#own.prefillDone(usage);
    this.#notePrefilled(usage !== undefined);
    // The usage may be part of a larger object.
    const counts = usage && { promptTokens: usage.promptTokens, cachedTokens: usage.cachedTokens };
    this.#reporter.line?.send(["prefillDone", this.#id, counts ?? null], true);
  }

  reconsider(avoid: readonly EngineId[]): boolean {
    const before = this.decode;
    const canServe = this.#own.reconsider(avoid);
    if (this.decode !== before) this.#reporter.line?.send(["moveTo", this.#id, this.decode], false);
    return canServe;
  }

  moveTo(decode: RankId): void {
    this.#own.moveTo(decode);
    this.#reporter.line?.send(["moveTo", this.#id, decode], false);
  }

  firstToken(): void {
    this.#own.firstToken();
    this.#hasBegun = true;
    // With no prefill leg, this is what shows the end of the prefill, for which the next one waits.
    if (!this.prefill) this.#notePrefilled(true);
    this.#reporter.line?.send(["firstToken", this.#id], !this.prefill);
  }

  detach(role: Role): void {
    if (this.#detached?.includes(role)) return;
    this.#detached = [...(this.#detached ?? []), role];
    this.#own.detach(role);
    this.#reporter.line?.send(["detach", this.#id, role], false);
  }

  lend(): void {
    this.#own.lend();
  }

  end(): void {
    this.#own.end();
    this.#reporter.ended(this.#id);
    this.#reporter.line?.send(["end", this.#id], !this.#isPrefilled);
  }

  #notePrefilled(isCached: boolean): void {
    const work = this.#work;
    this.#isPrefilled = true;
    if (!work || work.prompt.blocks.length === 0) return;
    if (isCached) this.#reporter.prefilled(this.prefill ?? this.decode, work);
    this.#work = { ...work, prompt: { size: work.prompt.size, blocks: [] } };
  }
}

// Tells a decode leg whose KV will never come from one that waits its turn: for a prefill, a slot or the wire.

import { setTimeout as sleep } from "node:timers/promises";
import type { Role } from "../../connectors/peer.ts";
import type { Engine, Rank } from "../../fleet/engine.ts";
import type { Link } from "../../fleet/links.ts";
import { saysPaused } from "../../fleet/monitor.ts";
import { inBackground } from "../../telemetry/background.ts";
import type { ProbeDeps } from "../probe-request.ts";
import { ProbeRequest, ping } from "../probe-request.ts";
import { readLoad } from "./load.ts";

// A first transfer sets up connections, which takes seconds on large engines.
const longestPatienceMs = 8000;
// Transfers ahead of a leg get this long for each byte of their prompts: about 250 tokens a second.
const transferMsPerByte = 1;
const mostBacklogInPatiences = 3;
const pollMs = 20;

/** The time for which a decode leg may be silent before its link is suspected in earnest. */
export const patienceOf = (budgetMs: number) => Math.min(longestPatienceMs, 0.6 * budgetMs);

export interface SilentLeg {
  readonly sentAt: number;
  /** When the decode engine took it in, as far as that is known. */
  queuedAt(): number;
  /** Whether its prefill leg is still open. */
  isPrefilling(): boolean;
  /** False once it has an answer, or nobody waits for one. */
  isAwaited(): boolean;
}

export class HangWatch {
  readonly #deps: ProbeDeps;
  readonly #link: Link;
  readonly #ranks: Record<Role, Rank>;
  readonly #leg: SilentLeg;
  readonly #patienceMs: number;
  readonly #mostBacklogMs: number;
  readonly #pings: ProbeRequest[] = [];
  /** The first and the latest time at which the engines had room for the leg. */
  #room: { readonly from: number; to: number } | undefined;
  #traffic: (number | undefined)[] = [];

  constructor(deps: ProbeDeps, link: Link, ranks: Record<Role, Rank>, leg: SilentLeg, budgetMs: number) {
    this.#deps = deps;
    this.#link = link;
    this.#ranks = ranks;
    this.#leg = leg;
    this.#patienceMs = patienceOf(budgetMs);
    this.#mostBacklogMs = Math.min(
      mostBacklogInPatiences * this.#patienceMs,
      (budgetMs - this.#patienceMs) / 4,
    );
  }

  /** Resolves to true once no load can explain the silence, and to false when it no longer needs explaining. */
  async isHung(): Promise<boolean> {
    const [link, leg, halfMs] = [this.#link, this.#leg, this.#patienceMs / 2];
    let [movedAt, probedAt] = [leg.sentAt, leg.sentAt];
    try {
      for (; leg.isAwaited() && link.workedAt < leg.sentAt; await sleep(pollMs)) {
        const now = performance.now();
        if (this.#hasMoved()) movedAt = now;
        if (now - movedAt > this.#patienceMs) this.#doubt();
        else if (movedAt === now) link.isInDoubt = false;
        // An engine starts a transfer when it has room, and then runs later requests until the KV has arrived.
        const room = this.#room;
        let dueAt = Math.max(room?.from ?? now, movedAt + halfMs) + 0.9 * halfMs;
        if (now >= dueAt) dueAt += this.#backlogMs();
        if (room && room.to >= dueAt) return true;
        if (now >= probedAt + halfMs || (probedAt < dueAt && dueAt <= now)) {
          probedAt = now;
          inBackground(this.#lookForRoom(), this.#deps.pool.logger);
        }
      }
      return false;
    } finally {
      for (const probe of this.#pings) probe.giveUp();
    }
  }

  #doubt(): void {
    const link = this.#link;
    if (link.isInDoubt || link.verdict?.fault) return;
    link.isInDoubt = true;
    const line = { prefill: link.prefill.name, decode: link.decode.name };
    this.#deps.pool.logger.info(line, `link ${link.name} is silent, so other links are preferred`);
  }

  /** Whether KV ahead of the leg has arrived since the last look, or the prefill engine could have sent none. */
  #hasMoved(): boolean {
    const { prefill, decode } = this.#link;
    const before = this.#traffic;
    this.#traffic = [this.#link.workedAt, this.#trafficOf(prefill), this.#trafficOf(decode)];
    const isUnheard = prefill.isOut || prefill.health.isUnheard;
    return isUnheard || this.#traffic.some((mark, at) => Number(mark) > Number(before[at]));
  }

  /**
   * A number that rises with each transfer of the engine's. Its links share its network card, so they count
   * until a later leg on one shows that they are not in the way.
   */
  #trafficOf(engine: Engine): number | undefined {
    const { links, connector } = this.#deps.pool;
    const workedAt = links.of(engine).map((link) => link.workedAt);
    // Where engines take no plain request, a ping moves KV too.
    const pinged =
      connector.kv.servesAlone || engine.role === "prefill"
        ? []
        : [this.#ranks.decode.progress.passedThrough];
    if ([...workedAt, ...pinged].some((sentAt) => sentAt > this.#leg.sentAt)) return undefined;
    return engine.kvCounters?.transferred ?? Math.max(...workedAt);
  }

  #backlogMs(): number {
    if (this.#ranks.decode.gauges?.foreignLegs) return this.#mostBacklogMs;
    const bytes = this.#deps.pool.links
      .of(this.#link.prefill)
      .flatMap(({ decode }) => decode.ranks)
      .reduce((sum, { progress }) => sum + progress.bytesWaitingThrough(this.#leg.sentAt), 0);
    return Math.min(this.#mostBacklogMs, bytes * transferMsPerByte);
  }

  async #lookForRoom(): Promise<void> {
    const queuedAt = this.#leg.queuedAt();
    const hasRoom = (await this.#isPrefillFree()) && (await this.#hasDecodeRoom());
    if (!hasRoom || queuedAt !== this.#leg.queuedAt()) return;
    const now = performance.now();
    this.#room ??= { from: now, to: now };
    this.#room.to = now;
  }

  async #isPrefillFree(): Promise<boolean> {
    const { engine, progress } = this.#ranks.prefill;
    const { authorization } = this.#deps;
    const { sentAt } = this.#leg;
    if (progress.activity === "paused" || (await saysPaused(engine, authorization))) return false;
    if (!this.#leg.isPrefilling()) return true;
    // A prefill that waited for its decode engine joins the back of the queue, so that must drain between looks.
    if (progress.passedThrough > (this.#room?.to ?? sentAt)) return true;
    const load = await readLoad(engine, authorization);
    // The one that runs may be the leg's own prefill, unless an earlier one is open.
    const isFree = load?.queued === 0 && load.running <= (progress.hasLegBefore(sentAt) ? 0 : 1);
    if (!isFree && progress.passedThrough <= sentAt) this.#room = undefined;
    return isFree;
  }

  async #hasDecodeRoom(): Promise<boolean> {
    const { engine, progress } = this.#ranks.decode;
    const { pool, authorization } = this.#deps;
    const load = await readLoad(engine, authorization);
    const isFull = load && load.running > 0 && load.queued > 0;
    if ((isFull && load.hasHiddenRanks) || !this.#leg.isAwaited()) return false;
    if (pool.connector.kv.servesAlone) {
      const probe = new ProbeRequest(this.#deps, this.#ranks.decode, ping(engine.models.baseId));
      this.#pings.push(probe);
      return !(await probe.outcome).kind;
    }
    const wasPassed = progress.passedThrough > Math.max(this.#leg.queuedAt(), this.#room?.to ?? 0);
    return wasPassed || (isFull === false && !(await saysPaused(engine, authorization)));
  }
}

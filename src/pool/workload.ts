// How much work one role of a pool has, and how many engines that calls for. An autoscaler reads both.

import type { Engine, Rank } from "../fleet/engine.ts";
import { tickIntervalMs } from "../fleet/fleet.ts";
import { Average, Ratio } from "../placement/average.ts";

// The use of the engines is averaged over this long, and a queue should be worked off within it.
const horizonMs = 30_000;
const samplesInHorizon = horizonMs / tickIntervalMs;
// A prefill's wait grows steeply beyond this share, and a decode engine needs room for its answers to grow.
const targetUse = 0.7;
// A request also waits for the next step, so only a queue that lasts shows that a rank is full.
const samplesUntilFull = 2000 / tickIntervalMs;

interface Seen {
  ended: number;
  queuedFor: number;
}

const endedOn = ({ claims }: Rank) => claims.legsEver - claims.legs;
const total = (ranks: readonly Rank[], read: (rank: Rank) => number) =>
  ranks.reduce((sum, rank) => sum + read(rank), 0);

export class Workload {
  #ranks: readonly Rank[] = [];
  /** In engines. */
  readonly #use = new Average(samplesInHorizon, 0);
  /** A rank's busy time for each leg that it ends, which is what one more in its queue costs. */
  readonly #msPerLeg = new Ratio(4 * samplesInHorizon, 0);
  readonly #seen = new WeakMap<Rank, Seen>();
  /** How many requests a rank runs at once, where it has been seen to take no more. */
  #slots: number | undefined;

  /** Call this at each tick of the fleet, with the role's engines. */
  sample(engines: readonly Engine[]): void {
    // What a pause holds back says nothing of the traffic.
    if (engines.some(({ health }) => health.pause) && !engines.some(({ usable }) => usable)) return;
    const ranks = engines.flatMap(({ isOut, health, ranks }) => (isOut || health.pause ? [] : ranks));
    this.#ranks = ranks;
    // An outage must not look like a lack of work.
    if (ranks.length === 0) return;
    const busyMs = tickIntervalMs * ranks.filter(({ claims }) => claims.legs > 0).length;
    const ended = total(ranks, (rank) => this.#follow(rank));
    if (busyMs > 0 || ended > 0) this.#msPerLeg.add(busyMs, ended);
    this.#use.add(total(ranks, (rank) => this.#useOf(rank) / rank.engine.ranks.length));
  }

  /** The time that one rank would need for the work that waits: `heldMs` in the proxy, and the rest in engines. */
  queuedMs(heldMs: number): number {
    return heldMs + total(this.#ranks, ({ gauges }) => gauges?.queued ?? 0) * this.#msPerLeg.value;
  }

  enginesWanted(heldMs: number): number {
    const ranksPerEngine = this.#ranks[0]?.engine.ranks.length ?? 1;
    const forQueue = this.queuedMs(heldMs) / horizonMs / ranksPerEngine;
    // The margin keeps a rounding error from asking for one more.
    return Math.max(1, Math.ceil(this.#use.value / targetUse + forQueue - 0.01));
  }

  /** Gives how many legs it has ended since the last sample. */
  #follow(rank: Rank): number {
    const seen = this.#seen.getOrInsertComputed(rank, () => ({ ended: endedOn(rank), queuedFor: 0 }));
    const { queued = 0, running = 0 } = rank.gauges ?? {};
    const before = seen.ended;
    seen.ended = endedOn(rank);
    seen.queuedFor = queued > 0 ? seen.queuedFor + 1 : 0;
    if (running > 0 && seen.queuedFor >= samplesUntilFull) this.#slots = running;
    this.#slots &&= Math.max(this.#slots, running);
    return seen.ended - before;
  }

  /** From 0 to 1. One prefill takes all of a rank, and answers share it. */
  #useOf({ engine, claims, gauges }: Rank): number {
    if (engine.role === "prefill") return Math.min(1, claims.legs);
    // With no word from the engine, it is taken to be needed.
    if (gauges?.kvUsage === undefined) return targetUse;
    return Math.max(gauges.kvUsage, this.#slots ? gauges.running / this.#slots : 0);
  }
}

// Tells every process of the proxy what an operator has done to the engines. The processes form a tree, so a
// notice that each passes on to its other neighbours reaches them all once, and their answers add up on the way back.

import type { Halt } from "../fleet/commands.ts";
import { LatestWrites, type Write } from "../fleet/discovery/latest-writes.ts";
import type { Engine } from "../fleet/engine.ts";
import type { Pool } from "../pool/pool.ts";
import { inBackground } from "../telemetry/background.ts";
import type { Logger } from "../telemetry/log.ts";
import type { Channel } from "./channel.ts";

export interface Pause {
  readonly halts: readonly Halt[];
  /** False while the engine finishes its work, before it is told. */
  readonly hasStopped: boolean;
}

/** Engines go by their URLs, since it is a process that pauses, whatever its name and settings. */
export interface Notice {
  readonly pauses?: readonly Write<Pause>[];
  readonly emptied?: readonly string[];
  /** Those whose models have changed. */
  readonly relisted?: readonly string[];
  /** Asks for the work that is open on these. */
  readonly counted?: readonly string[];
}

export interface Tally {
  readonly processes: number;
  /** A scheduler counts its front ends' work again, so these say only whether there is any. */
  readonly legs: number;
  /** The part of that which has yet to show that it has its KV. */
  readonly transfers: number;
}

type ControlMessage =
  | [kind: "pauses", pauses: readonly Write<Pause>[]]
  | [kind: "notice", id: number, notice: Notice]
  | [kind: "noted", id: number, tally: Tally];

const nothing: Tally = { processes: 0, legs: 0, transfers: 0 };

export class FleetControl {
  readonly #pools: readonly Pool[];
  readonly #logger: Logger;
  readonly #pauses = new LatestWrites<Pause>();
  /** The neighbours that have shown that they take notices, each with the answers that it owes. */
  readonly #neighbours = new Map<Channel, Map<number, (tally: Tally) => void>>();
  #lastId = 0;

  /** `pools` may change in place. */
  constructor(pools: readonly Pool[], logger: Logger) {
    this.#pools = pools;
    this.#logger = logger;
  }

  watch({ fleet }: Pool): void {
    fleet.listen({
      joined: (engine) => this.#apply(engine),
      // Another engine may come to have its address.
      left: ({ url }) => this.#enginesAt([url]).length === 0 && this.#pauses.forget(url),
    });
  }

  /** Gives the function to call when the channel has ended. */
  connect(channel: Channel): () => void {
    const greet = () => channel.send(["pauses", this.#pauses.all] satisfies ControlMessage);
    const owed = new Map<number, (tally: Tally) => void>();
    channel.on<ControlMessage>({
      pauses: ([, pauses]) => {
        // It may not have been listening when it was first greeted.
        if (!this.#neighbours.has(channel)) greet();
        this.#neighbours.set(channel, owed);
        inBackground(this.tell({ pauses }, channel), this.#logger);
      },
      notice: ([, id, notice]) => {
        const answer = (tally: Tally) => channel.send(["noted", id, tally] satisfies ControlMessage);
        inBackground(this.tell(notice, channel).then(answer), this.#logger);
      },
      noted: ([, id, tally]) => {
        owed.get(id)?.(tally);
        owed.delete(id);
      },
    });
    greet();
    return () => {
      this.#neighbours.delete(channel);
      for (const settle of owed.values()) settle(nothing);
    };
  }

  pauseOf(url: string): Pause | undefined {
    return this.#pauses.get(url);
  }

  /** A write for a notice. With no halts it ends the pause. */
  pause(url: string, pause: Pause | undefined): Write<Pause> {
    return this.#pauses.next(url, pause?.halts.length ? pause : null);
  }

  /** Takes effect here at once, and resolves when it has in every process that can be reached. */
  async tell(notice: Notice, from?: Channel): Promise<Tally> {
    const { emptied, relisted, counted } = notice;
    const changed = this.#pauses.merge(notice.pauses).map(([url]) => url);
    for (const engine of this.#enginesAt(changed)) this.#apply(engine);
    for (const engine of this.#enginesAt(emptied)) engine.health.cacheEmptied();
    const own = this.#enginesAt(counted).map(({ claims: { legs, answers, transfers } }) => ({
      processes: 0,
      legs: legs + transfers,
      transfers: legs - answers + transfers,
    }));
    const asked = [...this.#neighbours]
      .filter(([channel]) => channel !== from)
      .map(([channel, owed]) => {
        channel.send(["notice", ++this.#lastId, notice] satisfies ControlMessage);
        return new Promise<Tally>((resolve) => owed.set(this.#lastId, resolve));
      });
    const reads = this.#pools.flatMap((pool) =>
      this.#enginesAt(relisted, [pool]).map(({ models }) => models.read(pool.options.authorization)),
    );
    await Promise.all(reads);
    return [...own, ...(await Promise.all(asked))].reduce(
      (sum, each) => ({
        processes: sum.processes + each.processes,
        legs: sum.legs + each.legs,
        transfers: sum.transfers + each.transfers,
      }),
      { ...nothing, processes: 1 },
    );
  }

  #apply({ url, health }: Engine): void {
    const pause = this.pauseOf(url);
    health.setPause(pause && (pause.hasStopped ? "paused" : "pausing"));
  }

  #enginesAt(urls: readonly string[] = [], pools = this.#pools): Engine[] {
    const wanted = new Set(urls);
    return pools.flatMap(({ fleet }) => fleet.engines.filter(({ url }) => wanted.has(url)));
  }
}

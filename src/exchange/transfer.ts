// The life of one attempt's KV. docs/architecture.md has the chart.

import type { Clock } from "../clock.ts";
import type { Engine } from "../fleet/engine.ts";
import type { KvHold } from "./kv-hold.ts";

/**
 * `awaited`: a decode leg has the parameters, and the prefill has yet to end. `empty`: no KV was made.
 * `lost`: the proxy can do no more, and whatever is still pinned is left to the engine's own timer.
 */
export type TransferState = keyof typeof transitions | "fetched" | "released" | "empty" | "lost";
/** `decline`: a leg failed without using its parameters. `expire` comes from the clock and the engines' health. */
export type TransferEvent =
  "prefill" | "make none" | "offer" | "release" | "decline" | "fetch" | "expire" | "end";

const transitions = {
  prefilling: { prefill: "pinned", "make none": "empty", offer: "awaited", end: "lost" },
  awaited: { prefill: "offered", "make none": "empty", decline: "prefilling", fetch: "fetched", end: "lost" },
  pinned: { offer: "offered", release: "releasing", expire: "lost", end: "lost" },
  offered: { decline: "pinned", fetch: "fetched", end: "lost" },
  releasing: { decline: "pinned", fetch: "released", end: "lost" },
} as const;
const chart: Partial<Record<TransferState, Partial<Record<TransferEvent, TransferState>>>> = transitions;

export class Transfer {
  readonly hold: KvHold;
  /** The prefill engine, which a guard does not know. */
  readonly holder: Engine | undefined;
  readonly #clock: Clock;
  /** The decode engine, where the KV is pushed to it. */
  readonly #receiver: Engine | undefined;
  readonly #receiverEpoch: number | undefined;
  #holderEpoch: number | undefined;
  #state: TransferState = "prefilling";

  constructor(clock: Clock, hold: KvHold, holder?: Engine, receiver?: Engine) {
    this.#clock = clock;
    this.hold = hold;
    this.holder = holder;
    this.#receiver = receiver;
    this.#receiverEpoch = receiver?.health.restartEpoch;
  }

  get state(): TransferState {
    if (this.#state === "pinned" && this.spoiledBy) this.#state = transitions.pinned.expire;
    return this.#state;
  }

  /** Gives the new state. A last state ignores events, since a leg's end can follow the outcome. Others throw. */
  on(event: TransferEvent): TransferState {
    const from = this.state;
    const to = chart[from] ? chart[from][event] : from;
    if (!to) throw new Error(`A transfer that is ${from} cannot ${event}.`);
    // Parameters carry the prefill engine's ids of this moment, so an earlier restart took nothing from them.
    if (from === "prefilling") this.#holderEpoch = this.holder?.health.restartEpoch;
    this.#state = to;
    return to;
  }

  get isHolderGone(): boolean {
    return this.holder?.health.restartEpoch !== this.#holderEpoch;
  }

  /** Why no more legs may be sent for it. One would get another request's KV, hang, or freeze its engine. */
  get spoiledBy(): "holder" | "receiver" | "time" | undefined {
    if (this.isHolderGone) return "holder";
    if (this.#receiver?.health.restartEpoch !== this.#receiverEpoch) return "receiver";
    return this.hold.mayHaveEnded(this.#clock.now()) ? "time" : undefined;
  }
}

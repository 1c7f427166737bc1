// Keeps the link verdicts at the two ends of a channel the same. Where they cross, the scheduler's stands.

import { diagnosisCodes } from "../faults/diagnoses.ts";
import type { EngineId } from "../fleet/engine.ts";
import type { Link, Verdict } from "../fleet/links.ts";
import { type Pool, poolNamed } from "../pool/pool.ts";
import type { Channel } from "./channel.ts";

/** An `old` verdict is one from before the two were connected. */
export type VerdictMessage = [
  kind: "verdict",
  pool: string,
  prefill: EngineId,
  decode: EngineId,
  verdict: Verdict | null,
  age: "old" | "new",
];

// A time means nothing on another process's clock.
const portable = (verdict: Verdict): Verdict =>
  verdict.fault ? { ...verdict, fault: { ...verdict.fault, scheduledBefore: undefined } } : verdict;

export class VerdictExchange {
  readonly #channel: Channel;
  readonly #side: "scheduler" | "front end";
  /** What the other end is known to have. */
  readonly #theirs = new WeakMap<Link, Verdict | undefined>();
  readonly #changesSent = new WeakMap<Pool, number>();

  constructor(channel: Channel, pools: readonly Pool[], side: "scheduler" | "front end") {
    this.#channel = channel;
    this.#side = side;
    channel.on<VerdictMessage>({
      verdict: (message) => this.#take(poolNamed(pools, message[1]), message),
    });
  }

  /** `has` says which engines the other end has. With `isDue`, it may have gained some. */
  send(pool: Pool, has: (engine: EngineId) => boolean = () => true, isDue = false): void {
    const { links, name } = pool;
    const sent = this.#changesSent.get(pool);
    if (sent === links.changes && !isDue) return;
    this.#changesSent.set(pool, links.changes);
    for (const link of links.all()) {
      const { prefill, decode, verdict } = link;
      if (!has(prefill.id) || !has(decode.id)) this.#theirs.delete(link);
      else if (verdict !== this.#theirs.get(link)) {
        this.#theirs.set(link, verdict);
        const age = sent === undefined ? "old" : "new";
        const message: VerdictMessage = [
          "verdict",
          name,
          prefill.id,
          decode.id,
          verdict ? portable(verdict) : null,
          age,
        ];
        this.#channel.send(message, false);
      }
    }
  }

  #take(pool: Pool | undefined, [, , prefillId, decodeId, verdict, age]: VerdictMessage): void {
    const [prefill, decode] = [pool?.fleet.engineOf(prefillId), pool?.fleet.engineOf(decodeId)];
    if (!pool?.options.checksLinks || !prefill || !decode) return;
    // A later release may know more faults.
    if (verdict?.fault && !diagnosisCodes.includes(verdict.fault.code)) return;
    const link = pool.links.between(prefill, decode);
    if (this.#side === "scheduler" && age === "old" && link.verdict) return;
    pool.links.record(link, verdict ?? undefined);
    // The scheduler says it back, which settles a crossing.
    if (this.#side === "front end") this.#theirs.set(link, link.verdict);
  }
}

// Drains that an operator sets through the admin API. Unlike a posted entry, one does not keep its engine in the fleet.

import type { EngineSpec } from "../engine.ts";
import type { Wanted } from "../fleet.ts";
import { identityOf } from "./merge.ts";

export type Drain = Wanted["drain"];

export class Drains {
  onSet: ((identity: string, drain: Drain) => void) | undefined;
  onForgotten: ((identity: string) => void) | undefined;
  readonly #byIdentity = new Map<string, Drain>();
  readonly #onChange: () => void;

  constructor(onChange: () => void) {
    this.#onChange = onChange;
  }

  of({ role, address }: EngineSpec): Drain {
    return this.#byIdentity.get(identityOf(role, address)) ?? false;
  }

  set({ role, address }: EngineSpec, drain: Drain): void {
    this.onSet?.(identityOf(role, address), drain);
    this.setFor(identityOf(role, address), drain);
  }

  /** For one that was set on another replica. */
  setFor(identity: string, drain: Drain): void {
    this.#byIdentity.set(identity, drain);
    this.#onChange();
  }

  /** The stronger drain wins. That of an engine which is listed no more is forgotten. */
  applyTo(members: ReadonlyMap<string, Wanted>): Wanted[] {
    for (const identity of this.#byIdentity.keys())
      if (!members.has(identity) && this.#byIdentity.delete(identity)) this.onForgotten?.(identity);
    return [...members].map(([identity, member]) => {
      const drain = this.#byIdentity.get(identity);
      return drain && member.drain !== "move" ? { ...member, drain } : member;
    });
  }
}

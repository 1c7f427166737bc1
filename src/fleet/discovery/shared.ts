// What one replica is told, and all should know: the engines and drains posted to its admin API, and the engines
// that register with it.

import { isDeepStrictEqual } from "node:util";
import type { Drain, Drains } from "./drains.ts";
import { LatestWrites, type Write } from "./latest-writes.ts";
import type { ListSource } from "./list.ts";
import type { Listing, Reporter } from "./source.ts";

type PortableListing = Pick<Listing, "id" | "role" | "entry">;

export interface ListingNews {
  readonly posted?: readonly Write<PortableListing>[];
  readonly drained?: readonly Write<Drain>[];
  readonly registered?: readonly PortableListing[];
}

// Others' registrations are repeated this often, and outlast this many missed repeats.
export const repeatMs = 1000;
const mostMissedRepeats = 15;

const portable = ({ id, role, entry }: Listing): PortableListing => ({ id, role, entry });
const listingOf = (given: PortableListing): Listing => ({
  ...given,
  at: (key) => `another replica's ${key}`,
});

export class SharedListings {
  /** Set by whoever passes news on. */
  onNews: ((news: ListingNews) => void) | undefined;
  readonly #admin: ListSource;
  readonly #registrations: Reporter;
  readonly #drains: Drains;
  readonly #posted = new LatestWrites<PortableListing>();
  readonly #drained = new LatestWrites<Drain>();
  readonly #others = new Map<string, { listing: Listing; missed: number }>();
  #own: readonly Listing[] = [];
  #isApplying = false;

  constructor(admin: ListSource, drains: Drains, registrations: Reporter) {
    this.#admin = admin;
    this.#registrations = registrations;
    this.#drains = drains;
    drains.onSet = (identity, drain) => this.onNews?.({ drained: [this.#drained.write(identity, drain)] });
    drains.onForgotten = (identity) => this.#drained.forget(identity);
    admin.onChange = (before, after) => this.#isApplying || this.#notePosts(before, after);
  }

  /** For this replica's own registrations, which it reports together with the others'. */
  get reporter(): Reporter {
    const withOthers =
      <Result>(act: (listings: readonly Listing[]) => Result, keeps: (result: Result) => boolean) =>
      (own: readonly Listing[]) => {
        const result = act(this.#registered(own));
        if (!keeps(result)) return result;
        this.#own = own;
        this.onNews?.({ registered: own.map(portable) });
        return result;
      };
    const { report, check, offer } = this.#registrations;
    return {
      report: withOthers(report, () => true),
      check: withOthers(check, () => false),
      offer: withOthers(offer, (mistakes) => mistakes.length === 0),
    };
  }

  /** For a replica that has just connected. */
  get everything(): ListingNews {
    return { posted: this.#posted.all, drained: this.#drained.all, registered: this.#own.map(portable) };
  }

  /** Gives what is worth passing on. */
  take({ registered = [], ...writes }: ListingNews): ListingNews {
    const [posted, drained] = [this.#posted.merge(writes.posted), this.#drained.merge(writes.drained)];
    this.#isApplying = true;
    for (const [id, , listing] of posted) {
      if (listing) this.#admin.put(listingOf(listing));
      else this.#admin.removeIdentity(id);
    }
    this.#isApplying = false;
    let hasChanged = false;
    for (const given of registered) {
      const known = this.#others.get(given.id)?.listing;
      const isSame = known !== undefined && isDeepStrictEqual(portable(known), given);
      hasChanged ||= !isSame;
      this.#others.set(given.id, { listing: isSame ? known : listingOf(given), missed: 0 });
    }
    if (hasChanged) this.#registrations.report(this.#registered(this.#own));
    // Last, since a drain is kept only for an engine that is listed.
    for (const [identity, , drain] of drained) this.#drains.setFor(identity, drain ?? false);
    return { posted, drained, registered };
  }

  /** Call this every `repeatMs`, but only while others can be heard: being cut off must not empty the fleet. */
  repeat(): void {
    if (this.#own.length > 0) this.onNews?.({ registered: this.#own.map(portable) });
    const { size } = this.#others;
    for (const [id, other] of this.#others) if (++other.missed > mostMissedRepeats) this.#others.delete(id);
    if (this.#others.size < size) this.#registrations.report(this.#registered(this.#own));
  }

  #registered(own: readonly Listing[]): Listing[] {
    const others = [...this.#others.values()].map(({ listing }) => listing);
    return [...own, ...others.filter(({ id }) => !own.some((each) => each.id === id))];
  }

  #notePosts(before: readonly Listing[], after: readonly Listing[]): void {
    const removed = before.filter(({ id }) => !after.some((each) => each.id === id));
    const posted = [
      ...removed.map(({ id }) => this.#posted.write(id, null)),
      ...after
        .filter((each) => !before.includes(each))
        .map((each) => this.#posted.write(each.id, portable(each))),
    ];
    if (posted.length > 0) this.onNews?.({ posted });
  }
}

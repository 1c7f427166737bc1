// The sources that list engines one by one.

import { parseEngineAddress } from "../../address.ts";
import type { EngineSpec } from "../engine.ts";
import { identityOf } from "./merge.ts";
import type { Listing, Reporter, Source, SourceName } from "./source.ts";

/** A list that the operator writes: the configuration's, or the admin API's. */
export class ListSource implements Source {
  readonly name: SourceName;
  onChange: ((before: readonly Listing[], after: readonly Listing[]) => void) | undefined;
  #listings: readonly Listing[];
  #reporter: Reporter | undefined;

  constructor(name: SourceName, listings: readonly Listing[] = []) {
    this.name = name;
    this.#listings = listings;
  }

  async start(reporter: Reporter): Promise<void> {
    this.#reporter = reporter;
    reporter.report(this.#listings);
  }

  stop(): void {
    this.#reporter = undefined;
  }

  /** The mistakes for which `replace` would change nothing. */
  check(listings: readonly Listing[]): readonly string[] {
    return this.#reporter?.check(listings) ?? [];
  }

  /** Changes nothing if there are mistakes, and gives them. */
  replace(listings: readonly Listing[]): readonly string[] {
    const mistakes = this.#reporter?.offer(listings) ?? ["The proxy is stopping."];
    if (mistakes.length > 0) return mistakes;
    this.onChange?.(this.#listings, listings);
    this.#listings = listings;
    return mistakes;
  }

  /** Adds a listing, in place of any for the same engine. */
  put(listing: Listing): readonly string[] {
    return this.replace([...this.#without(identityOfListing(listing)), listing]);
  }

  remove({ role, address }: EngineSpec): void {
    this.removeIdentity(identityOf(role, address));
  }

  removeIdentity(identity: string): void {
    this.replace(this.#without(identity));
  }

  #without(identity: string | undefined): Listing[] {
    return this.#listings.filter((listing) => identityOfListing(listing) !== identity);
  }
}

export function identityOfListing({ role, entry }: Pick<Listing, "role" | "entry">): string | undefined {
  const address = typeof entry.url === "string" ? parseEngineAddress(entry.url) : undefined;
  return address && identityOf(role, address);
}

// Makes one engine of what several sources say about it.

import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { type EngineAddress, urlOf } from "../../address.ts";
import type { EngineRole, PeerSettings } from "../../connectors/peer.ts";
import type { EngineSpec } from "../engine.ts";
import type { Wanted } from "../fleet.ts";
import type { Listing, SourceName } from "./source.ts";

export interface Entry extends PeerSettings {
  readonly url: EngineAddress;
  readonly name?: string;
  readonly drain?: Wanted["drain"];
}

/** A listing whose keys are each sound. */
export interface SoundListing extends Pick<Listing, "role" | "at"> {
  readonly source: SourceName;
  readonly identity: string;
  readonly entry: Entry;
}

export interface Merged extends Wanted, Pick<Listing, "at"> {
  readonly listings: readonly SoundListing[];
  readonly disagreements: readonly string[];
}

/** What makes two listings the same engine. */
export const identityOf = (role: EngineRole, address: EngineAddress): string => `${role} ${urlOf(address)}`;

export function toSpec(
  role: EngineRole,
  { url: address, name, drain: _drain, ...settings }: Entry,
): EngineSpec {
  const hash = createHash("sha256").update(urlOf(address)).digest("hex");
  return { role, address, settings, name: name ?? `${role}-${hash.slice(0, 8)}` };
}

/**
 * One engine per identity. Each key comes from the first listing that has it, and any listing can drain.
 * An engine whose listings are the same as `before` is the same object, which is quick to compare.
 */
export function merge(
  listings: readonly SoundListing[],
  before: ReadonlyMap<string, Merged>,
): Map<string, Merged> {
  const groups = new Map<string, [SoundListing, ...SoundListing[]]>();
  for (const listing of listings)
    groups.set(listing.identity, [...(groups.get(listing.identity) ?? []), listing]);
  const merged = new Map<string, Merged>();
  for (const [identity, group] of groups) {
    const known = before.get(identity);
    const isSame =
      known?.listings.length === group.length && group.every((listing, at) => listing === known.listings[at]);
    merged.set(identity, isSame ? known : mergeOne(group));
  }
  return merged;
}

function mergeOne(listings: readonly [SoundListing, ...SoundListing[]]): Merged {
  const [first] = listings;
  const entry: Record<string, unknown> = {};
  const authors = new Map<string, SoundListing>();
  const disagreements: string[] = [];
  for (const listing of listings) {
    for (const [key, value] of Object.entries(listing.entry)) {
      if (value === undefined) continue;
      const author = authors.get(key);
      if (!author) {
        entry[key] = value;
        authors.set(key, listing);
      } else if (key !== "name" && key !== "drain" && !isDeepStrictEqual(entry[key], value)) {
        disagreements.push(
          `${listing.at(key)} is ${value}, but ${author.at(key)} is ${entry[key]} and is used.`,
        );
      }
    }
  }
  return {
    spec: toSpec(first.role, { ...entry, url: first.entry.url }),
    sources: [...new Set(listings.map(({ source }) => source))],
    drain: listings.some(({ entry }) => entry.drain === "move")
      ? "move"
      : listings.some(({ entry }) => entry.drain),
    listings,
    disagreements,
    at: (key) => (authors.get(key) ?? first).at(key),
  };
}

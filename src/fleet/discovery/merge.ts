import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { type EngineAddress, urlOf } from "../../address.ts";
import type { PeerSettings, Role } from "../../connectors/connector.ts";
import type { EngineSpec } from "../engine.ts";
import type { Wanted } from "../fleet.ts";
import type { Listing, SourceName } from "./source.ts";

export interface Entry extends PeerSettings {
  readonly url: EngineAddress;
  readonly name?: string;
  readonly drain?: boolean;
}

/** A listing whose keys are each sound. */
export interface Claim extends Pick<Listing, "role" | "at"> {
  readonly source: SourceName;
  readonly identity: string;
  readonly entry: Entry;
}

export interface Merged extends Wanted, Pick<Listing, "at"> {
  readonly claims: readonly Claim[];
  readonly disagreements: readonly string[];
}

/** What makes two listings the same engine. */
export const identityOf = (role: Role, address: EngineAddress): string => `${role} ${urlOf(address)}`;

export function toSpec(role: Role, { url: address, name, drain: _drain, ...settings }: Entry): EngineSpec {
  const hash = createHash("sha256").update(urlOf(address)).digest("hex");
  return { role, address, settings, name: name ?? `${role}-${hash.slice(0, 8)}` };
}

/**
 * One engine per identity. Each key comes from the first claim that has it, and any claim can drain.
 * An engine whose claims are the same as `before` is the same object, which is quick to compare.
 */
export function merge(claims: readonly Claim[], before: ReadonlyMap<string, Merged>): Map<string, Merged> {
  const groups = new Map<string, [Claim, ...Claim[]]>();
  for (const claim of claims) groups.set(claim.identity, [...(groups.get(claim.identity) ?? []), claim]);
  const merged = new Map<string, Merged>();
  for (const [identity, group] of groups) {
    const known = before.get(identity);
    const isSame =
      known?.claims.length === group.length && group.every((claim, at) => claim === known.claims[at]);
    merged.set(identity, isSame ? known : mergeOne(group));
  }
  return merged;
}

function mergeOne(claims: readonly [Claim, ...Claim[]]): Merged {
  const [first] = claims;
  const entry: Record<string, unknown> = {};
  const authors = new Map<string, Claim>();
  const disagreements: string[] = [];
  for (const claim of claims) {
    for (const [key, value] of Object.entries(claim.entry)) {
      if (value === undefined) continue;
      const author = authors.get(key);
      if (!author) {
        entry[key] = value;
        authors.set(key, claim);
      } else if (key !== "name" && key !== "drain" && !isDeepStrictEqual(entry[key], value)) {
        disagreements.push(
          `${claim.at(key)} is ${value}, but ${author.at(key)} is ${entry[key]} and is used.`,
        );
      }
    }
  }
  return {
    spec: toSpec(first.role, { ...entry, url: first.entry.url }),
    sources: [...new Set(claims.map(({ source }) => source))],
    drain: claims.some((claim) => claim.entry.drain),
    claims,
    disagreements,
    at: (key) => (authors.get(key) ?? first).at(key),
  };
}

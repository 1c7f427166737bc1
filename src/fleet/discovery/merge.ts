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
  readonly entry: Entry;
}

export interface Merged extends Wanted, Pick<Listing, "at"> {
  readonly disagreements: readonly string[];
}

/** What makes two listings the same engine. */
export const identityOf = (role: Role, address: EngineAddress): string => `${role} ${urlOf(address)}`;

export function toSpec(role: Role, { url: address, name, drain: _drain, ...settings }: Entry): EngineSpec {
  const hash = createHash("sha256").update(urlOf(address)).digest("hex");
  return { role, address, settings, name: name ?? `${role}-${hash.slice(0, 8)}` };
}

/** One engine per identity. Each key comes from the first claim that has it, and any claim can drain. */
export function merge(claims: readonly Claim[]): Map<string, Merged> {
  const groups = new Map<string, [Claim, ...Claim[]]>();
  for (const claim of claims) {
    const identity = identityOf(claim.role, claim.entry.url);
    groups.set(identity, [...(groups.get(identity) ?? []), claim]);
  }
  return new Map([...groups].map(([identity, group]) => [identity, mergeOne(group)]));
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
    disagreements,
    at: (key) => (authors.get(key) ?? first).at(key),
  };
}

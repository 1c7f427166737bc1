// A source says which engines exist. The roster checks what the sources say, and merges it into the fleet.

import type { Params } from "../../connectors/params/parse.ts";
import type { EngineRole } from "../../connectors/peer.ts";

/** Where two sources give one engine different values for a key, the earlier wins. */
export const sourceNames = ["admin", "config", "kubernetes", "dns", "registration"] as const;
export type SourceName = (typeof sourceNames)[number];

/** One engine as a source found it, still unchecked. */
export interface Listing {
  /** Unique within the source. A listing that turns invalid keeps the last valid entry with its id. */
  readonly id: string;
  readonly role: EngineRole;
  /** In the form of a config file's entry. */
  readonly entry: Params;
  /** What the source itself found wrong with it. */
  readonly mistakes?: readonly string[];
  /** Names one of the entry's keys as its author wrote it. */
  at(key: string): string;
}

/** Each method takes the source's whole current list. */
export interface Reporter {
  /** Applies what is valid, and logs the rest. */
  report(listings: readonly Listing[]): void;
  /** Gives the mistakes for which `offer` would refuse it. */
  check(listings: readonly Listing[]): readonly string[];
  /** Applies all of a change or, if that has mistakes, none of it. Gives the mistakes. */
  offer(listings: readonly Listing[]): readonly string[];
}

export interface Source {
  readonly name: SourceName;
  /** Resolves once the source runs. It rejects only for what no retry could cure. */
  start(reporter: Reporter): Promise<unknown>;
  stop(): void;
}

/** How long a source that asks a server may hold up the proxy's start. */
export const firstAnswerMs = 2000;

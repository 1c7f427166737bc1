// Turns the sources' lists into a fleet.

import { isDeepStrictEqual } from "node:util";
import type { Logger } from "../../telemetry/log.ts";
import type { EngineSpec } from "../engine.ts";
import type { Fleet } from "../fleet.ts";
import { Drains } from "./drains.ts";
import { type Entry, identityOf, type Merged, merge, type SoundListing } from "./merge.ts";
import { type Listing, type Reporter, type SourceName, sourceNames } from "./source.ts";

/** The config file's schema and checks. */
export interface Rules {
  read(listing: Listing): { entry?: Entry; mistakes: readonly string[] };
  check(
    engine: Pick<Merged, "spec" | "at">,
    others: readonly EngineSpec[],
  ): { mistakes: readonly string[]; warnings: readonly string[] };
}

/** One source's list, once read. */
interface SourceList {
  /** By the listings' ids. */
  readonly sound: ReadonlyMap<string, SoundListing>;
  readonly mistakes: readonly string[];
}

/** The fleet that some lists lead to. The other maps are by identity. */
interface Proposal {
  readonly lists: ReadonlyMap<SourceName, SourceList>;
  readonly merged: ReadonlyMap<string, Merged>;
  readonly members: ReadonlyMap<string, Merged>;
  readonly refused: ReadonlyMap<string, readonly string[]>;
  readonly warnings: readonly string[];
}

/** The one way into the fleet: checks what each source lists, and merges the lists. */
export class Roster {
  readonly drains = new Drains(() => this.#apply(this.#current));
  readonly #fleet: Fleet;
  readonly #rules: Rules;
  readonly #logger: Logger;
  #current: Proposal = {
    lists: new Map(),
    merged: new Map(),
    members: new Map(),
    refused: new Map(),
    warnings: [],
  };
  // A source reports its whole list for each change, and most of it has been read before.
  readonly #sound = new WeakMap<Listing, SoundListing>();
  #logged = new Set<string>();

  constructor(fleet: Fleet, rules: Rules, logger: Logger) {
    this.#fleet = fleet;
    this.#rules = rules;
    this.#logger = logger;
  }

  reporterFor(source: SourceName): Reporter {
    return {
      report: (listings) => this.#apply(this.#propose(source, this.#read(source, listings))),
      check: (listings) => this.#offer(source, this.#read(source, listings), false),
      offer: (listings) => this.#offer(source, this.#read(source, listings), true),
    };
  }

  #offer(source: SourceName, list: SourceList, applies: boolean): readonly string[] {
    if (list.mistakes.length > 0) return list.mistakes;
    const proposal = this.#propose(source, list);
    const before = this.#current.lists.get(source)?.sound;
    const mistakes = [...list.sound]
      .filter(([id, { entry }]) => !isDeepStrictEqual(before?.get(id)?.entry, entry))
      .flatMap(([, { identity }]) => proposal.refused.get(identity) ?? []);
    if (applies && mistakes.length === 0) this.#apply(proposal);
    return mistakes;
  }

  #read(source: SourceName, listings: readonly Listing[]): SourceList {
    const before = this.#current.lists.get(source)?.sound;
    const sound = new Map<string, SoundListing>();
    const mistakes: string[] = [];
    for (const listing of listings) {
      const { id, role, at } = listing;
      if (!this.#sound.has(listing)) {
        const read = listing.mistakes?.length ? { mistakes: listing.mistakes } : this.#rules.read(listing);
        const { entry } = read;
        if (entry)
          this.#sound.set(listing, { source, role, at, entry, identity: identityOf(role, entry.url) });
        mistakes.push(...read.mistakes);
      }
      const valid = this.#sound.get(listing) ?? lastValid(listing, before?.get(id));
      if (valid) sound.set(id, valid);
    }
    return { sound, mistakes };
  }

  #propose(source: SourceName, list: SourceList): Proposal {
    const lists = new Map(this.#current.lists).set(source, list);
    const sound = sourceNames.flatMap((name) => [...(lists.get(name)?.sound.values() ?? [])]);
    const merged = merge(sound, this.#current.merged);
    const before = this.#current.members;
    // Engines that are already in stay in, so that of two that clash it is the newcomer that is refused.
    const members = new Map(
      [...merged].filter(([identity, { spec }]) => isDeepStrictEqual(before.get(identity)?.spec, spec)),
    );
    const refused = new Map<string, readonly string[]>();
    const warnings = [...merged.values()].flatMap(({ disagreements }) => disagreements);
    for (const [identity, engine] of merged) {
      if (members.has(identity)) continue;
      const others = [...members.values()].map(({ spec }) => spec);
      const findings = this.#rules.check(engine, others);
      const spec = findings.mistakes.length === 0 ? engine.spec : before.get(identity)?.spec;
      if (spec) members.set(identity, { ...engine, spec });
      if (spec === engine.spec) warnings.push(...findings.warnings);
      else refused.set(identity, findings.mistakes);
    }
    return { lists, merged, members, refused, warnings };
  }

  #apply(proposal: Proposal): void {
    const mistakes = [...proposal.lists.values()]
      .flatMap((list) => list.mistakes)
      .concat(...proposal.refused.values());
    const lines = new Set([...mistakes.map((mistake) => `entry ignored: ${mistake}`), ...proposal.warnings]);
    for (const line of lines) if (!this.#logged.has(line)) this.#logger.warn(line);
    this.#logged = lines;
    this.#current = proposal;
    this.#fleet.update(this.drains.applyTo(proposal.members));
  }
}

/** A typo in one annotation must not keep a terminating pod in service. */
function lastValid({ entry }: Listing, last: SoundListing | undefined): SoundListing | undefined {
  const { drain } = entry;
  return last && (drain === true || drain === "move") ? { ...last, entry: { ...last.entry, drain } } : last;
}

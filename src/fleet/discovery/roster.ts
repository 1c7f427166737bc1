import { isDeepStrictEqual } from "node:util";
import type { Logger } from "../../telemetry/log.ts";
import type { EngineSpec } from "../engine.ts";
import type { Fleet } from "../fleet.ts";
import { type Claim, type Entry, identityOf, type Merged, merge } from "./merge.ts";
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
interface Reading {
  /** By the listings' ids. */
  readonly claims: ReadonlyMap<string, Claim>;
  readonly mistakes: readonly string[];
}

/** The fleet that some readings lead to. The other maps are by identity. */
interface Plan {
  readonly readings: ReadonlyMap<SourceName, Reading>;
  readonly merged: ReadonlyMap<string, Merged>;
  readonly members: ReadonlyMap<string, Merged>;
  readonly refused: ReadonlyMap<string, readonly string[]>;
  readonly warnings: readonly string[];
}

/** The one way into the fleet: checks what each source lists, and merges the lists. */
export class Roster {
  readonly #fleet: Fleet;
  readonly #rules: Rules;
  readonly #logger: Logger;
  #current: Plan = {
    readings: new Map(),
    merged: new Map(),
    members: new Map(),
    refused: new Map(),
    warnings: [],
  };
  // A source reports its whole list for each change, and most of it has been read before.
  readonly #claims = new WeakMap<Listing, Claim>();
  #logged = new Set<string>();

  constructor(fleet: Fleet, rules: Rules, logger: Logger) {
    this.#fleet = fleet;
    this.#rules = rules;
    this.#logger = logger;
  }

  reporterFor(source: SourceName): Reporter {
    return {
      report: (listings) => this.#apply(this.#plan(source, this.#read(source, listings))),
      offer: (listings) => this.#offer(source, this.#read(source, listings)),
    };
  }

  #offer(source: SourceName, reading: Reading): readonly string[] {
    if (reading.mistakes.length > 0) return reading.mistakes;
    const plan = this.#plan(source, reading);
    const before = this.#current.readings.get(source)?.claims;
    const mistakes = [...reading.claims]
      .filter(([id, { entry }]) => !isDeepStrictEqual(before?.get(id)?.entry, entry))
      .flatMap(([, { identity }]) => plan.refused.get(identity) ?? []);
    if (mistakes.length === 0) this.#apply(plan);
    return mistakes;
  }

  #read(source: SourceName, listings: readonly Listing[]): Reading {
    const before = this.#current.readings.get(source)?.claims;
    const claims = new Map<string, Claim>();
    const mistakes: string[] = [];
    for (const listing of listings) {
      const { id, role, at } = listing;
      if (!this.#claims.has(listing)) {
        const read = listing.mistakes?.length ? { mistakes: listing.mistakes } : this.#rules.read(listing);
        const { entry } = read;
        if (entry)
          this.#claims.set(listing, { source, role, at, entry, identity: identityOf(role, entry.url) });
        mistakes.push(...read.mistakes);
      }
      const claim = this.#claims.get(listing) ?? lastValid(listing, before?.get(id));
      if (claim) claims.set(id, claim);
    }
    return { claims, mistakes };
  }

  #plan(source: SourceName, reading: Reading): Plan {
    const readings = new Map(this.#current.readings).set(source, reading);
    const claims = sourceNames.flatMap((name) => [...(readings.get(name)?.claims.values() ?? [])]);
    const merged = merge(claims, this.#current.merged);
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
    return { readings, merged, members, refused, warnings };
  }

  #apply(plan: Plan): void {
    const mistakes = [...plan.readings.values()]
      .flatMap((reading) => reading.mistakes)
      .concat(...plan.refused.values());
    const lines = new Set([...mistakes.map((mistake) => `entry ignored: ${mistake}`), ...plan.warnings]);
    for (const line of lines) if (!this.#logged.has(line)) this.#logger.warn(line);
    this.#logged = lines;
    this.#current = plan;
    this.#fleet.update([...plan.members.values()]);
  }
}

/** A typo in one annotation must not keep a terminating pod in service. */
function lastValid({ entry }: Listing, claim: Claim | undefined): Claim | undefined {
  return claim && entry.drain === true ? { ...claim, entry: { ...claim.entry, drain: true } } : claim;
}

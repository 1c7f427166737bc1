// What a fragment of a log can mean, and the usual ways to tell its meanings apart.

import type { DiagnosisCode, Facts } from "../../../faults/diagnoses.ts";
import { firstAddressIn } from "../addresses.ts";
import type { Startup } from "../startup.ts";

export interface Match {
  /** The line's text on either side of the fragment. */
  readonly before: string;
  readonly after: string;
  readonly startup: Startup;
  /** Whether the line ends, or belongs to, a traceback through a connector or its library. */
  readonly isInTransferCode: boolean;
}

export type Sighting = Facts & { readonly code: DiagnosisCode };

/** A reader tells a fragment's meanings apart, and returns nothing for one that it does not know. */
export type Reader = (match: Match) => Sighting | undefined;
export type Meaning = DiagnosisCode | Sighting | Reader;
export type Fragments = Readonly<Record<string, Meaning>>;

export function sightingOf(meaning: Meaning | undefined, match: Match): Sighting | undefined {
  if (typeof meaning === "function") return meaning(match);
  return typeof meaning === "string" ? { code: meaning } : meaning;
}

export const withAddress =
  (code: DiagnosisCode): Reader =>
  ({ after }) => ({ code, address: firstAddressIn(after)?.text });

/** Takes the value from the pattern's group. */
export const withValue =
  (code: DiagnosisCode, pattern: RegExp): Reader =>
  ({ after }) => ({ code, value: pattern.exec(after)?.[1] });

/** The meaning for a line that has the pattern, and the one for any other. */
export const ifLineHas =
  (pattern: RegExp, meaning: Meaning, otherwise?: Meaning): Reader =>
  (match) =>
    sightingOf(pattern.test(match.before) || pattern.test(match.after) ? meaning : otherwise, match);

/** Fragments that only one engine or library writes, so that each also says who wrote it. */
export function writtenBy(writer: Pick<Facts, "server" | "library">, fragments: Fragments): Fragments {
  const signed =
    (meaning: Meaning): Reader =>
    (match) => {
      const sighting = sightingOf(meaning, match);
      return sighting && { ...writer, ...sighting };
    };
  return Object.fromEntries(Object.entries(fragments).map(([words, meaning]) => [words, signed(meaning)]));
}

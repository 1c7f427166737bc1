// What `doctor` and `explain` find, and the order in which to read it.

import { causesOf, type DiagnosisCode, diagnose, type Facts, type Severity } from "../faults/diagnoses.ts";
import { shorten } from "../faults/problem.ts";

export interface Finding {
  readonly severity: Severity;
  readonly code: DiagnosisCode;
  readonly message: string;
  /** What was seen, one observation each. */
  readonly evidence: readonly string[];
  readonly fix: string;
  /** The engine, process or link that it is about. */
  readonly engine?: string | undefined;
  readonly pool?: string | undefined;
  readonly addresses?: readonly string[];
  /** In a log: the first line that shows it, and how many do. */
  readonly line?: number;
  readonly count?: number;
  /** In a log: whether it says only what failed, and not why. */
  readonly symptom?: boolean;
  /** The findings before this one that can cause it. */
  readonly follows?: readonly DiagnosisCode[];
}

export type Details = Partial<Omit<Finding, "code" | "message" | "fix" | "follows">>;

const longestText = 600;

/** Makes an engine's or a log's words safe to show: one bounded line that cannot drive a terminal. */
export function printable(text: string, length = longestText): string {
  return shorten(text, length).replace(/[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu, " ");
}

/** A fault of the catalogue as it was seen. `details` may override its severity. */
export function finding(code: DiagnosisCode, facts: Facts = {}, details: Details = {}): Finding {
  const { severity, cause, fix } = diagnose(code, facts);
  const evidence = (details.evidence ?? []).map((text) => printable(text));
  return { severity, code, message: printable(cause), fix, ...details, evidence };
}

export const severities: readonly Severity[] = ["error", "warning", "note"];

/** Worst first, except that a cause comes before its symptoms however mild it is. */
export function inOrder(findings: readonly Finding[]): Finding[] {
  const worstFirst = findings.toSorted(
    (a, b) => severities.indexOf(a.severity) - severities.indexOf(b.severity),
  );
  const placed = new Map<Finding, Finding>();
  function place(symptom: Finding): void {
    if (placed.has(symptom)) return;
    const causes = worstFirst.filter(
      ({ code, engine, pool }) =>
        pool === symptom.pool &&
        (engine === symptom.engine || !engine) &&
        causesOf[symptom.code]?.includes(code),
    );
    causes.forEach(place);
    const follows = [...new Set(causes.map(({ code }) => code))];
    placed.set(symptom, follows.length > 0 ? { ...symptom, follows } : symptom);
  }
  worstFirst.forEach(place);
  return [...placed.values()];
}

export function exitCodeFor(findings: readonly Finding[]): number {
  return findings.some(({ severity }) => severity === "error") ? 1 : 0;
}

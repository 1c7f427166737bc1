// Prints findings.

import { exitCodeFor, type Finding, inOrder, printable, severities } from "./finding.ts";

export const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? "" : "s"}`;

function describeFinding(finding: Finding): string {
  const { severity, code, message, evidence, fix, pool, engine, line, count = 1, symptom, follows } = finding;
  const where = [pool && `pool ${pool}`, engine, line && `line ${line}`, count > 1 && `${count} times`]
    .filter(Boolean)
    .join(", ");
  // Nothing is wrapped, so that a command can be copied whole.
  return [
    `${severity.toUpperCase()} ${code}${where && ` (${where})`}`,
    `  ${message}`,
    ...evidence.map((text) => `    ${text}`),
    ...(follows ? [`  This may follow from ${follows.join(" or ")}, above. Fix that first.`] : []),
    ...(symptom && !follows ? ["  This is a symptom: these lines do not establish its cause."] : []),
    `  Fix: ${fix}`,
  ]
    .map((text) => printable(text, 1000))
    .join("\n");
}

/** For a terminal: the findings in order and their totals, or `allClear` if there is nothing to fix. */
export function describeFindings(findings: readonly Finding[], allClear: string): string {
  const totals = severities.flatMap((severity) => {
    const { length } = findings.filter((each) => each.severity === severity);
    return length > 0 ? counted(length, severity) : [];
  });
  const isClear = findings.every(({ severity }) => severity === "note");
  const blocks = [...inOrder(findings).map(describeFinding), isClear ? allClear : `${totals.join(", ")}.`];
  return `${blocks.join("\n\n")}\n`;
}

/** For `--json`: the verdict, what was observed and the findings in order. */
export function findingsAsJson(findings: readonly Finding[], observed: object): string {
  const report = { ok: exitCodeFor(findings) === 0, ...observed, findings: inOrder(findings) };
  return `${JSON.stringify(report, (_key, value) => (typeof value === "string" ? printable(value, 1000) : value), 2)}\n`;
}

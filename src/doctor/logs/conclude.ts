// Turns what was seen in a log into findings, in the order of their first lines.

import { causesOf, type DiagnosisCode, type Facts, isSymptom, outcomes } from "../../faults/diagnoses.ts";
import { type Finding, finding } from "../finding.ts";
import type { FirstErrors, Quotes } from "./errors.ts";
import { withoutSecrets } from "./privacy.ts";
import type { Quote, Startup } from "./startup.ts";

export interface Tally {
  readonly line: number;
  count: number;
  facts: Facts;
  readonly quotes: Quote[];
  readonly addresses: Set<string>;
}

type LogFinding = Finding & { readonly line: number };

const quoted = (quotes: readonly Quote[]) =>
  quotes.map(({ line, text }) => `line ${line}: ${withoutSecrets(text)}`);

function known(code: DiagnosisCode, tally: Tally, startup: Startup): LogFinding {
  const { addressVariable, server, hasOpenedDevice } = startup;
  const { line, count, facts, quotes } = tally;
  const addresses = [...tally.addresses];
  const evidence = quoted(quotes);
  if (addresses.length > 0) evidence.push(`addresses: ${addresses.join(", ")}`);
  // Mooncake carries on with the devices that it could open.
  const isSpare = code === "no_usable_gid" && hasOpenedDevice;
  const details = { count, evidence, addresses, ...(isSpare && { severity: "warning" as const }) };
  return { ...finding(code, { variable: addressVariable, server, ...facts }, details), line };
}

function unexplained(code: DiagnosisCode, quotes: Quotes): LogFinding {
  return {
    ...finding(code, {}, { count: 1, evidence: quoted(quotes), addresses: [] }),
    line: quotes[0].line,
  };
}

const isError = ({ severity }: Finding) => severity === "error";

/** An unknown error matters unless an earlier, known one says more than that a transfer failed. */
function unknownIn(
  { transfer, transferWarning, crash, other }: FirstErrors,
  found: LogFinding[],
): LogFinding[] {
  const errors = found.filter(isError);
  const isFirst = ([{ line }]: Quotes) => errors.every((each) => each.line > line || each.code in outcomes);
  const unknown = [];
  if (transfer && isFirst(transfer)) unknown.push(unexplained("transfer_error_unknown", transfer));
  if (crash) unknown.push(unexplained("engine_crashed", crash));
  if (errors.length + unknown.length > 0) return unknown;
  if (transferWarning) {
    unknown.push({ ...unexplained("transfer_error_unknown", transferWarning), severity: "warning" as const });
  }
  if (other) unknown.push(unexplained("other_error", other));
  return unknown;
}

/** A symptom's list of things to check would only lead away from a cause that the log shows. */
function deferring(symptom: LogFinding, all: readonly LogFinding[]): LogFinding {
  const cause = all.find((each) => isError(each) && causesOf[symptom.code]?.includes(each.code));
  return cause && isSymptom(symptom.code)
    ? {
        ...symptom,
        fix: `If this remains once ${cause.code} is fixed, run \`pd-proxy explain\` on the new log.`,
      }
    : symptom;
}

export function conclude(
  tallies: ReadonlyMap<DiagnosisCode, Tally>,
  errors: FirstErrors,
  startup: Startup,
): Finding[] {
  const found = [...tallies].map(([code, tally]) => known(code, tally, startup));
  const all = [...found, ...unknownIn(errors, found)].sort((a, b) => a.line - b.line);
  return all.map((each) => ({ ...deferring(each, all), symptom: isSymptom(each.code) }));
}

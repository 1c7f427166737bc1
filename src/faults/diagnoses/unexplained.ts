// Errors in a log that can be shown, but not explained.

import type { DiagnosisKinds } from "./kind.ts";

export const unexplainedFaults = {
  transfer_error_unknown: {
    severity: "error",
    isSymptom: true,
    cause: "This is the first KV transfer error that pd-proxy does not recognise. Its cause is not known.",
    fix: "Start from the quoted error. Run `pd-proxy explain` on the other engine's log too, and search the engine's issues for these words.",
  },
  engine_crashed: {
    severity: "error",
    isSymptom: true,
    cause: "An engine's process died, or failed to start. Every transfer with it then fails.",
    fix: "Start from the quoted error, and from the lines just before it.",
  },
  other_error: {
    severity: "warning",
    isSymptom: true,
    cause:
      "This is the log's first error. pd-proxy does not recognise it, and cannot tell whether it concerns KV transfer.",
    fix: "Start from the quoted error. If transfers fail, run `pd-proxy explain` on both engines' logs.",
  },
} as const satisfies DiagnosisKinds;

// Whether the block size in a log is one that the engine's metric gets wrong.

import type { DiagnosisCode } from "../../faults/diagnoses.ts";
import { type Finding, finding } from "../finding.ts";
import type { StatedBlockSize } from "./startup.ts";

// The first 0.x in which each choice is made in the worker, out of the metric's sight. 0.23 reports it back.
const firstStaleMinor = { backend: 18, hybrid: 20, platform: Number.POSITIVE_INFINITY };

function verdictOnMetric({ version = "", setBy }: StatedBlockSize): DiagnosisCode {
  // A development build's version cannot be ordered.
  const release = /^(\d+)\.(\d+)\.\d+(\.post\d+)?(\+[a-z]+\d*)?$/.exec(version);
  if (!release) return "block_size_metric_doubtful";
  const minor = Number(release[2]);
  if (release[1] !== "0" || minor < 18 || minor > 22) return "block_size_known";
  return minor >= firstStaleMinor[setBy] ? "block_size_metric_stale" : "block_size_metric_doubtful";
}

export function blockSizeFinding(stated: StatedBlockSize): Finding {
  const { tokens, version, line, text } = stated;
  const facts = { value: String(tokens), source: `line ${line} of the log`, version };
  return finding(verdictOnMetric(stated), facts, { line, count: 1, evidence: [`line ${line}: ${text}`] });
}

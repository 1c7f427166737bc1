// What the two engines of a link must agree on. None of it shows before the first transfer.

import type { Connector } from "../../connectors/connector.ts";
import type { Trait } from "../../connectors/deployment.ts";
import { equalSizes } from "../../connectors/deployment.ts";
import type { DiagnosisCode } from "../../faults/diagnoses.ts";
import { admits, type BlockSize, describeSize } from "../../fleet/block-size.ts";
import type { Engine } from "../../fleet/engine.ts";
import { type Finding, finding } from "../finding.ts";
import type { Reports } from "./identity.ts";

function canConvert({ deployment }: Connector, prefill: BlockSize, decode: BlockSize): boolean {
  const rule = deployment.agreement.blockSize;
  const isExact = prefill.min === prefill.max && decode.min === decode.max;
  return (
    admits(prefill, decode) || (rule !== equalSizes && (!isExact || rule.allows(prefill.min, decode.min)))
  );
}

export function disagreements(
  connector: Connector,
  prefill: Engine,
  decode: Engine,
  reports: Reports,
): Finding[] {
  const engines = [prefill, decode];
  const [mine, theirs] = engines.map((engine) => reports.get(engine));
  const findings: Finding[] = [];
  const report = (code: DiagnosisCode, what: string, values: unknown[], severity?: "warning") => {
    const evidence = [`${what}: ${engines.map(({ name }, at) => `${values[at]} on ${name}`).join(", ")}`];
    findings.push(finding(code, {}, { evidence, ...(severity && { severity }) }));
  };

  const { enforced, tpSize } = connector.deployment.agreement;
  const model = prefill.models.sharedBase(decode.models) ?? "";
  const compared: Record<Trait, (string | null | undefined)[]> = {
    version: [mine?.version, theirs?.version],
    "model path": engines.map(({ models }) => models.cards?.get(model)?.root),
    dtype: [mine?.dtype, theirs?.dtype],
    "KV cache dtype": [mine?.cacheDtype, theirs?.cacheDtype],
  };
  for (const [what, [one, other]] of Object.entries(compared)) {
    if (!one || !other || one === other) continue;
    if (enforced?.traits.includes(what as Trait)) report(enforced.code, what, [one, other]);
    else if (what !== "version")
      report(what === "model path" ? "models_differ" : "kv_shapes_differ", what, [one, other], "warning");
  }

  if (mine?.tpSize && theirs?.tpSize && !tpSize.allows(mine.tpSize, theirs.tpSize)) {
    report("tensor_parallelism_differs", "tensor-parallel size", [mine.tpSize, theirs.tpSize]);
  }
  const [size, otherSize] = engines.map(({ blockSize: { best } }) =>
    best?.source === "doubtful_metric" ? undefined : best,
  );
  if (size && otherSize && !canConvert(connector, size, otherSize)) {
    report("block_sizes_differ", "block size", [size, otherSize].map(describeSize));
  }
  return findings;
}

// What the two engines of a link must agree on. None of it shows before the first transfer.

import type { Connector } from "../../connectors/connector.ts";
import type { DiagnosisCode } from "../../faults/diagnoses.ts";
import { admits, type BlockSize, describeSize } from "../../fleet/block-size.ts";
import type { Engine } from "../../fleet/engine.ts";
import { type Finding, finding } from "../finding.ts";
import type { Reports } from "./identity.ts";

const divides = (one: number, other: number) => Math.max(one, other) % Math.min(one, other) === 0;
const equal = (one: number, other: number) => one === other;

type Rule = (prefill: number, decode: number) => boolean;

const tpRules: Readonly<Record<string, Rule>> = {
  "p2p-nccl": equal,
  ascend: (prefill, decode) => prefill >= decode,
  "ascend-layerwise": () => true,
  sglang: () => true,
};

const blockRules: Readonly<Record<string, Rule>> = {
  nixl: divides,
  "nixl-push": divides,
  ascend: divides,
  "ascend-layerwise": (prefill, decode) => decode % prefill === 0,
};

function canConvert({ name }: Connector, prefill: BlockSize, decode: BlockSize): boolean {
  const rule = blockRules[name];
  const isExact = prefill.min === prefill.max && decode.min === decode.max;
  return admits(prefill, decode) || (rule !== undefined && (!isExact || rule(prefill.min, decode.min)));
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

  // NIXL refuses a peer that differs in any of these, and SGLang one with another KV dtype. The others do not look.
  const isNixl = connector.name.startsWith("nixl");
  const model = prefill.models.sharedBase(decode.models) ?? "";
  const compared = {
    version: isNixl ? [mine?.version, theirs?.version] : [],
    "model path": engines.map(({ models }) => models.cards?.get(model)?.root),
    dtype: [mine?.dtype, theirs?.dtype],
    "KV cache dtype": [mine?.cacheDtype, theirs?.cacheDtype],
  };
  for (const [what, [one, other]] of Object.entries(compared)) {
    if (!one || !other || one === other) continue;
    const isRefused = connector.name === "sglang" && what === "KV cache dtype";
    if (isNixl) report("nixl_engines_differ", what, [one, other]);
    else
      report(
        what === "model path" ? "models_differ" : "kv_shapes_differ",
        what,
        [one, other],
        isRefused ? undefined : "warning",
      );
  }

  if (mine?.tpSize && theirs?.tpSize && !(tpRules[connector.name] ?? divides)(mine.tpSize, theirs.tpSize)) {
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

// Everything that `doctor` does to a fleet, from the harmless to the intrusive.

import { atMost } from "../../clock.ts";
import { hostsIn } from "../../connectors/advertised.ts";
import { faultOf } from "../../connectors/releases.ts";
import { parseVersion } from "../../connectors/versions.ts";
import type { Engine } from "../../fleet/engine.ts";
import type { Pool } from "../../pool/pool.ts";
import { type Finding, finding } from "../finding.ts";
import type { ProbeDeps } from "../probe-request.ts";
import { addressFindings } from "./addresses.ts";
import { disagreements } from "./agreement.ts";
import { areRolesInDoubt, mistakesInIdentity, type Reports, withInferredRoles } from "./identity.ts";
import { blockSizeFindings, measureBlocks } from "./measure-blocks.ts";
import { readSelfReport, type SelfReport } from "./self-report.ts";
import { linkFindings, type Pair, survey } from "./survey.ts";

export interface ExamineOptions {
  /** `risky` also sends checks that can freeze or crash an engine. */
  readonly checks: "none" | "safe" | "risky";
  /** The longest that one link's check may take. */
  readonly budgetMs: number;
  progress(line: string): void;
}

export interface Examination {
  readonly pool: Pool;
  readonly reports: Reports;
  readonly findings: readonly Finding[];
}

export async function examine(deps: ProbeDeps, options: ExamineOptions): Promise<Examination> {
  const { pool, services } = deps;
  const { connector, fleet, links } = pool;
  const { progress, budgetMs } = options;
  const engines = [...fleet.engines];
  progress(`Asking ${engines.length} engines about themselves`);
  const answering = engines.filter(({ health }) => health.outage?.kind !== "gone" && !health.isUnheard);
  const stated = await Promise.all(
    answering.map(async (engine) => [engine, await readSelfReport(deps, engine)] as const),
  );
  const reports = await withInferredRoles(deps, new Map(stated));

  const own = new Map(engines.map((engine) => [engine, engineFindings(deps, engine, reports.get(engine))]));
  const findings = [...own.values()].flat();
  const sound = engines.filter((engine) => !own.get(engine)?.some(({ severity }) => severity === "error"));
  // Plain engines have no links, and need not agree on anything.
  if (pool.answeringRole === "plain" && engines.length > 0)
    return { pool, reports, findings: merged(findings) };
  const pairs = pairsOf(sound);
  if (pairs.length === 0 && sound.length === engines.length) findings.push(noPair(engines));

  progress("Comparing how the engines render a chat");
  await atMost(
    services.clock,
    budgetMs,
    Promise.all(sound.map(({ rendering }) => rendering.read(deps.authorization))),
  );
  const differences = pairs.map((pair) => ({ pair, fault: links.promptFaultOf(pair.prefill, pair.decode) }));
  for (const { pair, fault } of differences) {
    if (!fault) continue;
    const { name } = links.between(pair.prefill, pair.decode);
    findings.push(finding(fault.code, {}, { engine: name, evidence: fault.evidence }));
  }

  // A check's prompt could kill an engine that makes more tokens of it.
  const alike = differences.flatMap(({ pair, fault }) => (fault?.code === "tokenizers_differ" ? [] : pair));
  const { checkable, withheld } = chooseChecks(deps, alike, reports, options);
  if (checkable.length > 0) progress("Sending a small prompt over each link");
  const results = await survey(deps, checkable, budgetMs, progress);
  findings.push(...withheld, ...[...results].flatMap(([link, result]) => linkFindings(link, result)));

  progress("Checking block sizes and addresses");
  const isStuck = (engine: Engine) =>
    [...results].some(([link, { silent }]) => silent && link[silent] === engine);
  const deadline = performance.now() + budgetMs / 2;
  const later = sound.map(async (engine) => {
    const good = links.of(engine).find(({ verdict }) => verdict?.state === "proven" || verdict?.answered);
    if (options.checks !== "none" && !isStuck(engine)) await measureBlocks(deps, engine, good, deadline);
    const report = reports.get(engine);
    return [
      ...Array.from(engine.findings, ([code, seen]) =>
        finding(code, {}, { engine: engine.name, evidence: [seen] }),
      ),
      ...(report ? blockSizeFindings(engine, report) : []),
      ...(await addressFindings(pool, engine)),
    ];
  });
  findings.push(...(await Promise.all(later)).flat());
  findings.push(
    ...pairs.flatMap(({ prefill, decode }) => disagreements(connector, prefill, decode, reports)),
  );
  findings.push(...unseen(deps, sound, reports, pairs.length - results.size));
  return { pool, reports, findings: merged(findings) };
}

function engineFindings(
  { pool: { connector } }: ProbeDeps,
  engine: Engine,
  report: SelfReport | undefined,
): Finding[] {
  const about = (...evidence: string[]) => ({ engine: engine.name, evidence });
  const mistakes = report ? mistakesInIdentity(connector, engine, report) : [];
  if (mistakes.length > 0) return mistakes;
  const version = parseVersion(report?.version);
  const { releases } = connector.deployment;
  const fault = version && releases && faultOf(releases, version);
  const known = fault && {
    ...finding("version_fault", { version: report?.version }, about(fault.cause)),
    severity: fault.isFatal ? ("error" as const) : ("warning" as const),
    fix: fault.fix,
  };
  const { outage } = engine.health;
  if (outage && !fault?.isFatal) {
    const mayBeSwapped = connector.deployment.lookup && outage.reason.includes("bootstrap");
    const hint = mayBeSwapped
      ? ["a kv_consumer has no bootstrap server, so --prefill and --decode may be swapped"]
      : [];
    return [finding("engine_unusable", { address: engine.url }, about(outage.reason, ...hint))];
  }
  if (engine.models.isLocked)
    return [finding("engine_key_refused", {}, about("its /v1/models answers 401 or 403"))];
  return known ? [known] : [];
}

function pairsOf(engines: readonly Engine[]): Pair[] {
  const inRole = (role: Engine["role"]) => engines.filter((engine) => engine.role === role);
  return inRole("prefill").flatMap((prefill) =>
    inRole("decode")
      .filter((decode) => prefill.models.sharesBase(decode.models, undefined))
      .map((decode) => ({ prefill, decode })),
  );
}

function noPair(engines: readonly Engine[]): Finding {
  const evidence = engines.map(
    ({ name, models }) => `${name} serves ${[...(models.cards?.keys() ?? [])].join(", ")}`,
  );
  return finding("no_pair", {}, { evidence: evidence.length > 0 ? evidence : ["no engine was discovered"] });
}

function chooseChecks(
  { pool: { connector } }: ProbeDeps,
  pairs: Pair[],
  reports: Reports,
  { checks }: ExamineOptions,
) {
  if (checks === "none" || pairs.length === 0) return { checkable: [], withheld: [] };
  if (checks === "risky") return { checkable: pairs, withheld: [] };
  if (connector.kv.onFailure === "freeze")
    return { checkable: [], withheld: [finding("link_check_withheld")] };
  const inDoubt = pairs.filter(({ prefill, decode }) => areRolesInDoubt(connector, prefill, decode, reports));
  const withheld = inDoubt.map(({ prefill, decode }) =>
    finding("roles_unconfirmed", {}, { engine: `${prefill.name} → ${decode.name}` }),
  );
  return { checkable: pairs.filter((pair) => !inDoubt.includes(pair)), withheld };
}

function unseen(
  { pool: { connector } }: ProbeDeps,
  engines: readonly Engine[],
  reports: Reports,
  uncheckedLinks: number,
): Finding[] {
  const lacks: Readonly<Record<string, (engine: Engine, report: SelfReport | undefined) => boolean>> = {
    "the role": (_engine, report) => !report?.role,
    "the connector, the dtype and the tensor-parallel size": (_engine, report) => !report?.connector,
    "how it renders a chat": ({ rendering }) => !rendering.knowsChats,
    "the version": (_engine, report) => !parseVersion(report?.version),
    "the block size": ({ blockSize: { best } }) => !best || best.source === "doubtful_metric",
    "the address that it advertises": ({ role, ranks: [rank] }) =>
      role === "decode" && !(rank && hostsIn(connector.deployment.advertised(rank, role))[0]),
  };
  const evidence = Object.entries(lacks).flatMap(([what, isLacking]) => {
    const names = engines.filter((engine) => isLacking(engine, reports.get(engine))).map(({ name }) => name);
    return names.length > 0
      ? `unknown: ${what}, for ${names.length === engines.length ? "every engine" : names.join(", ")}`
      : [];
  });
  if (uncheckedLinks > 0) evidence.push(`${uncheckedLinks} link(s) were not checked`);
  return evidence.length > 0 ? [finding("not_visible", {}, { evidence })] : [];
}

const mostEvidence = 8;

/** One fault on many engines or links is one finding. */
function merged(findings: readonly Finding[]): Finding[] {
  const groups = new Map<string, Finding[]>();
  for (const each of findings) {
    const key = [each.severity, each.code, each.message, each.fix].join("\n");
    groups.set(key, [...(groups.get(key) ?? []), each]);
  }
  return Array.from(groups.values(), (group) => {
    const first = group[0] as Finding;
    if (group.length === 1) return first;
    const names = [...new Set(group.flatMap(({ engine }) => engine ?? []))];
    const lines = group.flatMap(({ engine, evidence }) =>
      evidence.map((line) => (names.length > 1 ? `${engine}: ${line}` : line)),
    );
    return {
      ...first,
      engine: names.join(", ") || undefined,
      evidence: [...new Set(lines)].slice(0, mostEvidence),
    };
  });
}

// Whether the address that one engine advertises is one that the peer can use. No I/O.

import { isIPv6 } from "node:net";
import { canonicalHost, isLoopback, isWildcard } from "../../address.ts";
import type { HostRule } from "../../connectors/host-rule.ts";
import type { DiagnosisCode, Facts } from "../../faults/diagnoses.ts";
import { type Details, type Finding, finding } from "../finding.ts";
import type { Choice } from "./choice.ts";
import { ruleOf } from "./choice.ts";
import type { Network } from "./network.ts";
import type { EngineProcess } from "./processes.ts";

export interface Advertiser
  extends Omit<EngineProcess, "pid" | "isInOtherNetwork" | "isPrefill" | "port">,
    Choice {
  /** Nothing for an engine that is only supposed, because none is visible. */
  readonly pid: number | undefined;
  /** `host` as an IP address, if it resolves. */
  readonly ip: string | undefined;
}

export const labelOf = (pid: number | undefined) => (pid === undefined ? undefined : `pid ${pid}`);

const isSame = (a: string, b: string) => canonicalHost(a) === canonicalHost(b);

export function isLocal(ip: string, { interfaces, facing }: Network): boolean {
  const own = [...interfaces.map(({ address }) => address), facing];
  return isLoopback(ip) || own.some((address) => address && isSame(address, ip));
}

function faultOfReach({ ip, isConfigured }: Advertiser, network: Network): DiagnosisCode | undefined {
  if (!ip || !(isWildcard(ip) || isLocal(ip, network))) return "address_not_local";
  if (isLocal(network.peer, network)) return undefined;
  if (isWildcard(ip) && !isConfigured) return "no_default_route";
  if (isWildcard(ip) || isLoopback(ip)) return "address_only_local";
  if (!network.facing || isSame(ip, network.facing)) return undefined;
  return isConfigured ? "address_on_other_network" : "wrong_interface";
}

interface Case {
  readonly engine: Advertiser;
  readonly rule: HostRule;
  readonly facts: Facts;
  readonly details: Details;
}

function ignoredVariables({ engine, rule, facts, details }: Case, isHarmless: boolean): Finding[] {
  const ignored = engine.isConfigured ? [] : rule.ignores.filter((name) => engine.variables?.[name]);
  const severity = isHarmless ? "note" : "warning";
  return ignored.map((value) => finding("variable_ignored", { ...facts, value }, { ...details, severity }));
}

/** `settled` is the address that the engine will have once the other advice is taken. */
function faultsOfFamily({ engine, rule, facts, details }: Case, settled: string | undefined): Finding[] {
  const { ip = "", variables } = engine;
  const right = facts.right && !isIPv6(facts.right) ? facts.right : undefined;
  if (rule.ipv6Fault && isIPv6(ip)) return [finding(rule.ipv6Fault, { ...facts, right }, details)];
  const usesIpv6 = variables?.MC_USE_IPV6 !== undefined;
  if (!rule.usesMooncake || !settled || isIPv6(settled) === usesIpv6) return [];
  // The engine may be using another transfer backend.
  const weighed: Details = rule.usesMooncake === "by default" ? { ...details, severity: "warning" } : details;
  const code = usesIpv6 ? "mooncake_ipv4_off" : "mooncake_ipv6_off";
  return [finding(code, { ...facts, address: settled, right }, weighed)];
}

export function judge(engine: Advertiser, network: Network): Finding[] {
  const { pid, connector, host, ip, source, setting } = engine;
  const about = { engine: labelOf(pid) };
  const rule = ruleOf(connector);
  if (rule.isUnusedByDecode && engine.isDecode && !engine.isConfigured) {
    return [finding("address_unused", {}, about)];
  }
  const { peer, facing = "" } = network;
  const isFacingUseless = rule.ipv6Fault !== undefined && isIPv6(facing);
  // An engine may have other peers, so a loopback address is never the advice.
  const right = facing && !isFacingUseless && !isLoopback(facing) ? facing : undefined;
  const facts = { address: host, peer, right, variable: setting };
  const details: Details = {
    ...about,
    evidence: [`It advertises ${JSON.stringify(host)}, from ${source}.`],
    // What rests on variables that could not be read may be no fault.
    ...(!engine.variables && { severity: "warning" }),
  };

  let reach = faultOfReach(engine, network);
  if (isFacingUseless && (reach === "wrong_interface" || reach === "address_on_other_network")) {
    reach = isIPv6(ip ?? "") ? undefined : "peer_needs_ipv4";
  }
  const mustMove = reach !== undefined && reach !== "address_on_other_network";
  const seen = { engine, rule, facts, details };
  return [
    ...(reach ? [finding(reach, facts, details)] : []),
    ...ignoredVariables(seen, !reach),
    ...faultsOfFamily(seen, mustMove ? (right ?? ip) : ip),
  ];
}

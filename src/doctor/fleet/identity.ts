// Whether each engine is what the proxy takes it for. Nothing here sends a leg, which could crash one that is not.

import { Agent } from "undici";
import { dialled, isLoopback } from "../../address.ts";
import { portsIn } from "../../connectors/advertised.ts";
import type { Connector } from "../../connectors/connector.ts";
import type { Role } from "../../connectors/peer.ts";
import { createConnector } from "../../connectors/registry.ts";
import type { Engine } from "../../fleet/engine.ts";
import { kvCountersOf } from "../../fleet/gauges.ts";
import { probe } from "../../fleet/probe.ts";
import { type Finding, finding } from "../finding.ts";
import { findEngines } from "../host/processes.ts";
import type { ProbeDeps } from "../probe-request.ts";
import type { SelfReport } from "./self-report.ts";

export type Reports = ReadonlyMap<Engine, SelfReport>;

export function mistakesInIdentity(connector: Connector, engine: Engine, report: SelfReport): Finding[] {
  const about = (evidence: string) => ({ engine: engine.name, evidence: [evidence] });
  const { role, connector: runs, mode, bootstrapPort } = report;
  if (engine.role === "plain") {
    // An engine with a connector serves a plain pool too, unless a request without parameters would crash it.
    if (!runs || runs === "none" || createConnector(runs).kv.servesAlone) return [];
    return [
      finding(
        "connector_mismatch",
        { value: runs, right: runs },
        about("its /server_info says so, and it is listed as a plain engine"),
      ),
    ];
  }
  if (runs && runs !== connector.name) {
    const facts = runs === "none" ? { value: "no KV connector" } : { value: runs, right: runs };
    return [
      finding(
        "connector_mismatch",
        facts,
        about(`its /server_info says so, and --connector is ${connector.name}`),
      ),
    ];
  }
  if (role && role !== "both" && role !== engine.role) {
    return [
      finding(
        "roles_misassigned",
        {},
        about(`it is given as --${engine.role}, and runs as a ${role} engine`),
      ),
    ];
  }
  if (runs && mode && mode !== (connector.deployment.mode ?? mode)) {
    const facts = { value: `MoRIIO in ${mode} mode`, key: "transfer-mode", right: mode };
    return [finding("connector_mismatch", facts, about(`its read_mode is ${mode === "read"}`))];
  }
  const told = engine.ranks[0] ? portsIn(connector.deployment.advertised(engine.ranks[0], engine.role)) : [];
  if (bootstrapPort && told.some(({ port }) => port !== bootstrapPort)) {
    const evidence = `its --disaggregation-bootstrap-port is ${bootstrapPort}`;
    return [finding("sglang_bootstrap_unreachable", {}, about(evidence))];
  }
  return [];
}

/** Fills in the roles that `/server_info` did not give, for a connector whose engines crash on the other's leg. */
export async function withInferredRoles(deps: ProbeDeps, reports: Reports): Promise<Reports> {
  if (!deps.pool.connector.deployment.lookup) return reports;
  const engines = [...reports.keys()];
  const processes = engines.some(isLocal) ? await findEngines() : [];
  const inferred = await Promise.all(
    engines.map(async (engine): Promise<[Engine, SelfReport]> => {
      const report = reports.get(engine) as SelfReport;
      const port = Number(new URL(engine.url).port);
      const own = processes.filter((each) => isLocal(engine) && !each.isInOtherNetwork && each.port === port);
      const launched =
        own.length === 1 && ((own[0]?.isDecode && "decode") || (own[0]?.isPrefill && "prefill"));
      const role = report.role ?? (launched || (await roleByBootstrap(deps, engine, engines)));
      // An engine that has received KV is no producer, but may be kv_both.
      const hasReceived = engine.role === "decode" && Boolean(kvCountersOf(report.metrics)?.transferred);
      return [engine, { ...report, role: role ?? (hasReceived ? "decode" : undefined) }];
    }),
  );
  return new Map(inferred);
}

const isLocal = ({ address }: Engine) => isLoopback(dialled(address.host));

/** Only a producer runs a bootstrap server, which shows its role where it has a host to itself. */
async function roleByBootstrap(
  { pool, services }: ProbeDeps,
  engine: Engine,
  fleet: readonly Engine[],
): Promise<Role | undefined> {
  const { lookup } = pool.connector.deployment;
  const others = fleet.filter(({ role }) => role !== engine.role);
  if (!lookup || others.some(({ address }) => address.host === engine.address.host)) return undefined;
  if (engine.role === "prefill") return engine.ranks[0]?.engineId ? "prefill" : undefined;
  const dispatcher = new Agent();
  const lacking = others.filter(({ ranks }) => !ranks[0]?.engineId);
  const found = await Promise.all(
    lacking.map(async ({ settings }) => {
      const reply = await probe(
        services.clock,
        dispatcher,
        lookup.url({ address: engine.address, settings }),
      ).catch(() => {});
      return lookup.read(reply?.json);
    }),
  );
  await dispatcher.destroy();
  return found.some(Boolean) ? "prefill" : undefined;
}

/** Two Mooncake engines on one other host can be swapped with nothing to show it. */
export function areRolesInDoubt(
  connector: Connector,
  prefill: Engine,
  decode: Engine,
  reports: Reports,
): boolean {
  const isUnknown = [prefill, decode].every((engine) => !reports.get(engine)?.role);
  return (
    connector.deployment.lookup !== undefined && isUnknown && prefill.url !== decode.url && !isLocal(prefill)
  );
}

// Whether each engine is what the proxy takes it for. Nothing here sends a leg, which could crash one that is not.

import { Agent } from "undici";
import { dialled, isLoopback } from "../../address.ts";
import type { Connector, Role } from "../../connectors/connector.ts";
import type { Engine } from "../../fleet/engine.ts";
import { kvCountersOf } from "../../fleet/gauges.ts";
import { probe } from "../../fleet/probe.ts";
import { type Finding, finding } from "../finding.ts";
import { findEngines } from "../host/processes.ts";
import type { SelfReport } from "./self-report.ts";

export type Reports = ReadonlyMap<Engine, SelfReport>;

export function mistakesInIdentity(connector: Connector, engine: Engine, report: SelfReport): Finding[] {
  const about = (evidence: string) => ({ engine: engine.name, evidence: [evidence] });
  const { role, connector: runs, readsKv, bootstrapPort } = report;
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
  // Only MoRIIO's write mode can overlap its legs.
  if (runs === "moriio" && readsKv !== undefined && readsKv === (connector.concurrentParams !== undefined)) {
    const right = readsKv ? "read" : "write";
    const facts = { value: `MoRIIO in ${right} mode`, key: "transfer-mode", right };
    return [finding("connector_mismatch", facts, about(`its read_mode is ${readsKv}`))];
  }
  if (
    engine.role === "prefill" &&
    bootstrapPort &&
    bootstrapPort !== (engine.settings.bootstrap_port ?? 8998)
  ) {
    const evidence = `its --disaggregation-bootstrap-port is ${bootstrapPort}`;
    return [finding("sglang_bootstrap_unreachable", {}, about(evidence))];
  }
  return [];
}

/** Fills in the roles that `/server_info` did not give, for a connector whose engines crash on the other's leg. */
export async function withInferredRoles(connector: Connector, reports: Reports): Promise<Reports> {
  if (!connector.lookup) return reports;
  const engines = [...reports.keys()];
  const processes = engines.some(isLocal) ? await findEngines() : [];
  const inferred = await Promise.all(
    engines.map(async (engine): Promise<[Engine, SelfReport]> => {
      const report = reports.get(engine) as SelfReport;
      const port = Number(new URL(engine.url).port);
      const own = processes.filter((each) => isLocal(engine) && !each.isInOtherNetwork && each.port === port);
      const launched =
        own.length === 1 && ((own[0]?.isDecode && "decode") || (own[0]?.isPrefill && "prefill"));
      const role = report.role ?? (launched || (await roleByBootstrap(connector, engine, engines)));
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
  { lookup }: Connector,
  engine: Engine,
  fleet: readonly Engine[],
): Promise<Role | undefined> {
  const others = fleet.filter(({ role }) => role !== engine.role);
  if (!lookup || others.some(({ address }) => address.host === engine.address.host)) return undefined;
  if (engine.role === "prefill") return engine.ranks[0]?.engineId ? "prefill" : undefined;
  const dispatcher = new Agent();
  const lacking = others.filter(({ ranks }) => !ranks[0]?.engineId);
  const found = await Promise.all(
    lacking.map(async ({ settings }) => {
      const reply = await probe(dispatcher, lookup.url({ address: engine.address, settings })).catch(
        () => {},
      );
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
  return connector.lookup !== undefined && isUnknown && prefill.url !== decode.url && !isLocal(prefill);
}

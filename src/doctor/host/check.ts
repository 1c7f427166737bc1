// Everything that `doctor --this-host` checks.

import type { ConnectorName } from "../../connectors/registry.ts";
import { type Finding, finding } from "../finding.ts";
import { chooseAddress } from "./choice.ts";
import { type Advertiser, isLocal, judge, labelOf } from "./judge.ts";
import { type Network, resolve } from "./network.ts";
import type { EngineProcess } from "./processes.ts";

export interface HostCheck {
  readonly network: Network;
  readonly engines: readonly Advertiser[];
  readonly findings: readonly Finding[];
}

const supposedEngine = {
  pid: undefined,
  connector: undefined,
  isDecode: false,
  hostIp: undefined,
  variables: {},
};

/** `connector` outranks what the engines' command lines say. */
export async function checkHost(
  network: Network,
  processes: readonly EngineProcess[],
  connector?: ConnectorName,
): Promise<HostCheck> {
  const { peer, facing } = network;
  const findings: Finding[] = [];
  if (!facing) findings.push(finding("no_route_to_peer", { peer }));
  else if (isLocal(peer, network)) findings.push(finding("peer_is_this_host", { peer }));
  if (processes.length === 0) findings.push(finding("no_engine_process"));

  const engines: Advertiser[] = [];
  for (const found of processes.length > 0 ? processes : [supposedEngine]) {
    const about = { engine: labelOf(found.pid) };
    if ("isInOtherNetwork" in found && found.isInOtherNetwork) {
      findings.push(finding("engine_in_other_network", { pid: String(found.pid) }, about));
      continue;
    }
    const launched = { ...found, connector: connector ?? found.connector };
    const choice = chooseAddress(launched, found.variables ?? {}, network);
    const engine = { ...launched, ...choice, ip: await resolve(choice.host) };
    engines.push(engine);
    if (!found.variables) findings.push(finding("engine_environment_unreadable", {}, about));
    if (!engine.connector) findings.push(finding("connector_unknown", {}, about));
    findings.push(...judge(engine, network));
  }
  return { network, engines, findings };
}

// The addresses that an engine advertises, and whether anything listens there.

import { isIP } from "node:net";
import { canonicalHost, dialled } from "../../address.ts";
import { advertisedHosts, shareHost } from "../../fleet/advertised.ts";
import type { Engine } from "../../fleet/engine.ts";
import type { Pool } from "../../pool/pool.ts";
import { type Finding, finding } from "../finding.ts";
import { faultOfHost, hasFixedId } from "../links/cause.ts";
import { closedPorts, describeClosed } from "../links/ports.ts";

export async function addressFindings({ connector, fleet, links }: Pool, engine: Engine): Promise<Finding[]> {
  const { variable } = connector.deployment.host;
  const ownHost = dialled(engine.address.host);
  const isDistant = fleet.engines.some((peer) => peer.role !== engine.role && !shareHost(engine, peer));
  const verdicts = links.of(engine).flatMap(({ verdict }) => verdict ?? []);
  const works = verdicts.some(({ state }) => state === "proven");
  const findings: Finding[] = [];

  for (const address of advertisedHosts(connector, engine)) {
    const code = faultOfHost(connector, address, isDistant);
    const details = { engine: engine.name, evidence: [`its peers are told ${address}`] };
    const differs = isIP(ownHost) && isIP(address) && canonicalHost(address) !== canonicalHost(ownHost);
    // A check has the last word: MC_USE_IPV6 may be set, and a tunnel can make two hosts one.
    const isJudged = works || verdicts.some(({ fault }) => fault?.code === code);
    // A NIXL prefill engine names its own address, and until it has, the URL's is only a guess.
    const isTold = engine.ranks[0]?.reported || !connector.kv.servesAlone || connector.deployment.lookup;
    if (!isTold) continue;
    if (code && !isJudged) {
      findings.push(
        finding(
          code,
          { address, variable },
          code === "mooncake_ipv6_off" ? { ...details, severity: "warning" } : details,
        ),
      );
    } else if (!code && differs)
      findings.push(finding("advertised_host_differs", { address, peer: ownHost, variable }, details));
  }

  for (const port of works ? [] : await closedPorts(connector, engine)) {
    const isSurelyClosed = port.code === "ECONNREFUSED" && port.host === ownHost;
    const details = { engine: engine.name, evidence: [describeClosed(engine, port)] };
    findings.push(
      finding("side_channel_closed", port, { ...details, severity: isSurelyClosed ? "error" : "warning" }),
    );
  }
  if (hasFixedId(engine)) {
    findings.push(
      finding(
        "engine_id_fixed",
        {},
        { engine: engine.name, evidence: [`its id is ${engine.ranks[0]?.engineId}`] },
      ),
    );
  }
  return findings;
}

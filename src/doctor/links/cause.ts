// The likeliest cause of a broken link, from its connector and from what its engines show.

import { isIPv6 } from "node:net";
import { isLoopback, isWildcard } from "../../address.ts";
import type { Connector } from "../../connectors/connector.ts";
import type { DiagnosisCode } from "../../faults/diagnoses.ts";
import { advertisedHosts, shareHost } from "../../fleet/advertised.ts";
import type { Engine } from "../../fleet/engine.ts";
import type { EngineMetrics } from "../../fleet/engine-metrics.ts";
import { kvCountersOf } from "../../fleet/gauges.ts";
import type { Link, LinkFault } from "../../fleet/links.ts";

/** What is wrong with an advertised host by its form alone, for a peer that is `isDistant`. */
export function faultOfHost(
  { deployment }: Connector,
  host: string,
  isDistant: boolean,
): DiagnosisCode | undefined {
  const { ipv6Fault, usesMooncake } = deployment.host;
  if (isDistant && (isLoopback(host) || isWildcard(host))) return "address_only_local";
  if (!isIPv6(host)) return undefined;
  return ipv6Fault ?? (usesMooncake ? "mooncake_ipv6_off" : undefined);
}

type Metrics = Partial<Record<"prefill" | "decode", EngineMetrics | undefined>>;

export function likelyCause(
  connector: Connector,
  link: Link,
  metrics: Metrics,
): Pick<LinkFault, "code" | "facts"> {
  const { prefill, decode } = link;
  const { variable } = connector.deployment.host;
  const [peer, address] = [prefill, decode].map((engine) => advertisedHosts(connector, engine)[0]);
  for (const engine of [prefill, decode]) {
    for (const host of advertisedHosts(connector, engine)) {
      const code = faultOfHost(connector, host, !shareHost(prefill, decode));
      if (code) return { code, facts: { variable, address: host } };
    }
  }
  if (hasStaleWorkers(link, metrics)) return { code: "prefill_restarted_under_fixed_id", facts: {} };
  const code = connector.deployment.linkFault;
  return {
    code,
    facts: code === "decode_address_unreachable" ? { variable, address, peer } : { variable, address: peer },
  };
}

export function hasFixedId({ ranks }: Engine): boolean {
  const random = /^[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}(_dp\d+)?$/;
  return ranks.some(({ engineId }) => engineId !== undefined && !random.test(engineId));
}

/** A Mooncake decode engine keeps the ports that it first learnt for an engine id. */
function hasStaleWorkers({ prefill }: Link, metrics: Metrics): boolean {
  const startOf = (of: EngineMetrics | undefined) => of?.samples("process_start_time_seconds")[0]?.value;
  const gap = Number(startOf(metrics.prefill)) - Number(startOf(metrics.decode));
  const received = kvCountersOf(metrics.decode)?.transferred;
  if (gap <= 0) return false;
  if (prefill.movedUnderSameId) return true;
  // Having received KV before, the decode engine has both a sound address and ports to remember.
  return hasFixedId(prefill) && (received === undefined ? gap > 0 : received > 0);
}

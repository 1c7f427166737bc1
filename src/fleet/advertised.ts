// The addresses that engines are known by, and warnings about those that a peer cannot dial.

import { dialled, isLoopback, isWildcard } from "../address.ts";
import { hostsIn } from "../connectors/advertised.ts";
import type { Connector } from "../connectors/connector.ts";
import type { Engine } from "./engine.ts";

/** The hosts that an engine's peers are told, as far as they are known. */
export function advertisedHosts({ deployment }: Connector, { ranks, role }: Engine): string[] {
  const workers = ranks.flatMap(({ workerHosts = [] }) => workerHosts);
  return [...new Set([...workers, ...(ranks[0] ? hostsIn(deployment.advertised(ranks[0], role)) : [])])];
}

export function shareHost({ address: { host } }: Engine, { address: { host: other } }: Engine): boolean {
  return host === other || (isLoopback(dialled(host)) && isLoopback(dialled(other)));
}

/** Warns when `engine` is known by an address that a peer on another host cannot dial. */
export function warnIfUnreachable(connector: Connector, engine: Engine, fleet: readonly Engine[]): void {
  const local = advertisedHosts(connector, engine).find((host) => isLoopback(host) || isWildcard(host));
  if (!local) return;
  const distant = fleet.find((peer) => peer.role !== engine.role && !shareHost(engine, peer));
  if (!distant) return;
  engine.warnOnce(
    `it is advertised as ${local}, which ${distant.name} on another host cannot reach. ${connector.deployment.fixes.loopback}`,
  );
}

/** For a proxy whose callback URL is a loopback one. */
export function warnIfCallbackIsLocal(engine: Engine): void {
  if (engine.role !== "decode" || isLoopback(dialled(engine.address.host))) return;
  engine.warnOnce(
    "it must call the proxy back, but the proxy listens on loopback, which another host cannot reach. " +
      "Set --host 0.0.0.0, or give an address that reaches the proxy in --callback-url.",
  );
}

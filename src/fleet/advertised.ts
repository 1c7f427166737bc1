import { bare, dialled, isLoopback, isWildcard, parseEngineAddress } from "../address.ts";
import type { Connector } from "../connectors/connector.ts";
import type { Engine } from "./engine.ts";

/** The hosts that an engine's peers are told, as far as they are known. */
export function advertisedHosts(connector: Connector, engine: Engine): string[] {
  const [first] = engine.ranks;
  if (!first) return [];
  const { remote_host, remote_bootstrap_addr, bootstrap_host } = connector.advertised(first, engine.role);
  const hosts = [
    ...engine.ranks.flatMap(({ workerHosts = [] }) => workerHosts),
    remote_host ?? (bootstrap_host && bare(String(bootstrap_host))),
    remote_bootstrap_addr && parseEngineAddress(String(remote_bootstrap_addr))?.host,
  ];
  return [...new Set(hosts.filter((host) => typeof host === "string"))];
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
    `it is advertised as ${local}, which ${distant.name} on another host cannot reach. ${connector.loopbackFix}`,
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

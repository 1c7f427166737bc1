import { dialled, isLoopback, isWildcard, parseEngineAddress } from "../address.ts";
import type { Connector } from "../connectors/connector.ts";
import type { Engine } from "./engine.ts";

/** Warns when `engine` is known by an address that a peer on another host cannot dial. */
export function warnIfUnreachable(connector: Connector, engine: Engine, fleet: readonly Engine[]): void {
  const [first] = engine.ranks;
  if (!first) return;
  const { remote_host, remote_bootstrap_addr } = connector.advertised(first, engine.role);
  const hosts = [
    remote_host,
    remote_bootstrap_addr && parseEngineAddress(String(remote_bootstrap_addr))?.host,
    ...engine.ranks.flatMap(({ workerHosts = [] }) => workerHosts),
  ];
  const local = hosts.find((host) => typeof host === "string" && (isLoopback(host) || isWildcard(host)));
  if (!local) return;
  const sharesHost = ({ address }: Engine) =>
    address.host === engine.address.host || (isLoopback(address.host) && isLoopback(engine.address.host));
  const distant = fleet.find((peer) => peer.role !== engine.role && !sharesHost(peer));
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

// Whether anything listens on the ports that an engine advertises.

import { once } from "node:events";
import { connect } from "node:net";
import { hostAndPort } from "../../address.ts";
import { portsIn } from "../../connectors/advertised.ts";
import type { Connector } from "../../connectors/connector.ts";
import type { Engine } from "../../fleet/engine.ts";
import { errorCode } from "../../fleet/socket-errors.ts";

const timeoutMs = 2000;

export interface ClosedPort {
  readonly host: string;
  readonly address: string;
  /** The setting or the reply's key that gave the port. */
  readonly key: string;
  readonly code: string;
}

/** The side-channel ports of the first rank, as far as they are known and not merely assumed. */
function portsOf(connector: Connector, engine: Engine): { host: string; port: number; key: string }[] {
  const [rank] = engine.ranks;
  if (!rank) return [];
  // Where the reply is forwarded whole, the configured port plays no part.
  const isKnown = rank.reported || !connector.kv.servesAlone;
  const [workerHost, workerPort] = [rank.workerHosts?.[0], rank.workerPorts?.[0]];
  return [
    ...(isKnown ? portsIn(connector.deployment.advertised(rank, engine.role)) : []),
    ...(workerHost && workerPort ? [{ host: workerHost, port: workerPort, key: "worker_addr" }] : []),
  ];
}

/** Connects and closes at once. One stray byte can end an engine's ZMQ listener for good. */
export async function closedPorts(connector: Connector, engine: Engine): Promise<ClosedPort[]> {
  const probes = portsOf(connector, engine).map(async ({ host, port, key }) => {
    try {
      const socket = connect({ host, port, signal: AbortSignal.timeout(timeoutMs) });
      await once(socket, "connect");
      socket.destroy();
      return [];
    } catch (error) {
      const code = errorCode(error);
      return [
        { host, key, address: hostAndPort(host, port), code: code === "ABORT_ERR" ? "ETIMEDOUT" : code },
      ];
    }
  });
  return (await Promise.all(probes)).flat();
}

export function describeClosed({ name }: Engine, { address, key, code }: ClosedPort): string {
  return `${name}'s ${key}, ${address}, takes no connection from here (${code}); its peer may see it otherwise`;
}

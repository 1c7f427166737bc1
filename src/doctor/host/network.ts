// This network namespace's addresses and routes. Nothing here sends a packet to the address it asks about.

import { createSocket } from "node:dgram";
import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { isIPv6 } from "node:net";
import { networkInterfaces } from "node:os";

export interface Interface {
  readonly name: string;
  readonly address: string;
}

export interface Network {
  readonly interfaces: readonly Interface[];
  /** The source address of the default route. */
  readonly defaultSource: string | undefined;
  /** The peer's IP address, or its name if that does not resolve. */
  readonly peer: string;
  /** The source address of the route to the peer. */
  readonly facing: string | undefined;
}

/** Connecting a UDP socket only looks the route up, and nothing is written to it. */
async function sourceTowards(address: string): Promise<string | undefined> {
  const socket = createSocket(isIPv6(address) ? "udp6" : "udp4");
  try {
    socket.connect(80, address);
    await once(socket, "connect");
    return socket.address().address;
  } catch {
    return undefined;
  } finally {
    socket.close();
  }
}

/** Prefers IPv4, which every connector can use. */
export async function resolve(host: string): Promise<string | undefined> {
  if (!/^[\w.:-]+$/.test(host)) return undefined;
  return (await lookup(host, { verbatim: false }).catch(() => undefined))?.address;
}

export async function observeNetwork(peerHost: string): Promise<Network> {
  const interfaces = Object.entries(networkInterfaces()).flatMap(([name, addresses = []]) =>
    addresses.map(({ address }) => ({ name, address })),
  );
  const peer = await resolve(peerHost);
  return {
    interfaces,
    // The destinations that vLLM's get_ip() asks about, in its order.
    defaultSource: (await sourceTowards("8.8.8.8")) ?? (await sourceTowards("2001:4860:4860::8888")),
    peer: peer ?? peerHost,
    facing: peer && (await sourceTowards(peer)),
  };
}

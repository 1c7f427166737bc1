// Finds a caller's address behind load balancers.

import type { IncomingMessage } from "node:http";
import { isIP } from "node:net";
import { bare, inNetworks, splitHostAndPort } from "../address.ts";

export type AddressReader = (request: IncomingMessage) => string | undefined;

export const peerAddress: AddressReader = ({ socket }) => socket.remoteAddress;

/** Some balancers add the caller's port. */
const addressIn = (hop: string) => [bare(hop), splitHostAndPort(hop).host].find((text) => isIP(text));

/** Each hop appends its caller to X-Forwarded-For, so the list is believed from its end, while the hops are ours. */
export function clientAddressBehind(trustedNetworks: readonly string[]): AddressReader {
  if (trustedNetworks.length === 0) return peerAddress;
  const isTrusted = inNetworks(trustedNetworks);
  return (request) => {
    const hops = String(request.headers["x-forwarded-for"] ?? "").split(",");
    let address = peerAddress(request);
    while (address && isTrusted(address)) {
      const caller = addressIn(hops.pop()?.trim() ?? "");
      if (!caller) break;
      address = caller;
    }
    return address;
  };
}

// Addresses as engines write them.

import { isIP } from "node:net";
import { bare, hostAndPort } from "../../address.ts";

export interface LoggedAddress {
  readonly host: string;
  readonly family: "ipv4" | "ipv6" | "name";
  /** With its port, and IPv6 in brackets. */
  readonly text: string;
}

/** Reads the address that `text` starts with. Engines leave IPv6 bare, so the port follows the last colon. */
export function addressAt(text: string): LoggedAddress | undefined {
  const word = /^[\w.:%[\]-]{0,260}[\w\]]/.exec(text.replace(/^[ '"]{0,3}(?:[a-z]{3,5}:\/\/)?/, ""))?.[0];
  if (!word) return undefined;
  const [, beforePort = "", port] = /^(.+):(\d{1,5})$/.exec(word) ?? [];
  const hasPort = port !== undefined && (isIP(bare(beforePort)) > 0 || !beforePort.includes(":"));
  const host = bare(hasPort ? beforePort : word);
  const family = (["name", "ipv4", "ipv6"] as const)[[0, 4, 6].indexOf(isIP(host))] ?? "name";
  if (family === "name" && !/^\w[\w.-]*$/.test(host)) return undefined;
  return { host, family, text: hasPort ? hostAndPort(host, port) : host };
}

export function addressAfter(marker: string, text: string): LoggedAddress | undefined {
  const at = text.indexOf(marker);
  return at < 0 ? undefined : addressAt(text.slice(at + marker.length));
}

/** The first `host:port` in a message that has no fixed place for it. */
export function firstAddressIn(text: string): LoggedAddress | undefined {
  const words = text.split(/[\s,'"()=]+/, 40).map(addressAt);
  return words.find((address) => address && address.text !== address.host);
}

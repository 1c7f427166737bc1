// Hosts, ports, networks and engines' URLs.

import { BlockList, isIP, isIPv6 } from "node:net";

export interface EngineAddress {
  readonly origin: string;
  /** A path that comes before every route, for an engine behind a gateway; usually empty. */
  readonly basePath: string;
  /** Bare, so without brackets for IPv6. */
  readonly host: string;
}

export const loopbackNetworks = ["127.0.0.0/8", "::1"];

const familyOf = (ip: string) => (isIPv6(ip) ? "ipv6" : "ipv4");

/** Whether the text is a CIDR block or one address. */
export function isNetwork(text: string): boolean {
  const [, ip = "", prefix = 0] = /^([^/%]+)(?:\/(\d{1,3}))?$/.exec(text) ?? [];
  return isIP(ip) !== 0 && Number(prefix) <= (isIPv6(ip) ? 128 : 32);
}

export function inNetworks(networks: readonly string[]): (ip: string) => boolean {
  const list = new BlockList();
  for (const [ip = "", prefix] of networks.map((network) => network.split("/"))) {
    if (prefix === undefined) list.addAddress(ip, familyOf(ip));
    else list.addSubnet(ip, Number(prefix), familyOf(ip));
  }
  return (ip) => list.check(ip, familyOf(ip));
}

const isLoopbackIp = inNetworks(loopbackNetworks);

export function isLoopback(host: string): boolean {
  return host.toLowerCase() === "localhost" || isLoopbackIp(host);
}

export function isWildcard(host: string): boolean {
  return /^(\*|[0.:]+)$/.test(bare(host));
}

/** Where a connection to `host` arrives: people often copy an engine's `0.0.0.0` into its URL. */
export function dialled(host: string): string {
  if (!isWildcard(host)) return host;
  return host.includes(":") ? "::1" : "127.0.0.1";
}

export function bare(host: string): string {
  return host.replace(/^\[(.*)\]$/, "$1");
}

export function hostAndPort(host: string, port: number | string): string {
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}

/** Splits at the last colon, because engines write IPv6 without brackets. */
export function splitHostAndPort(text: string): { host: string; port: string } {
  const colon = text.lastIndexOf(":");
  return { host: bare(text.slice(0, Math.max(colon, 0))), port: text.slice(colon + 1) };
}

export function urlOf({ origin, basePath }: EngineAddress): string {
  return origin + basePath;
}

export function parseUrl(text: string): URL | undefined {
  return URL.canParse(text) ? new URL(text) : undefined;
}

/** One spelling per host, for comparisons. */
export function canonicalHost(host: string): string {
  const spelled = bare(parseUrl(`http://${hostAndPort(host, 80)}`)?.hostname ?? host);
  return spelled === "localhost" ? "127.0.0.1" : spelled;
}

/** Reads an address with or without a scheme, a trailing slash or `/v1`. */
export function parseEngineAddress(text: string): EngineAddress | undefined {
  const typed = text.trim();
  // URL parsing would take a lone port number for an IPv4 address, and a mistyped scheme for a host.
  if (/^(\d+(\/|$)|https?(\/|:(?!\/\/)))/i.test(typed)) return undefined;
  const url = parseUrl(typed.includes("://") ? typed : `http://${typed}`);
  if (!url || !/^https?:$/.test(url.protocol) || url.port === "0") return undefined;
  if (url.username || url.password || url.search || url.hash || /[,;]/.test(url.href)) return undefined;
  const basePath = url.pathname.replace(/\/+$/, "").replace(/\/v1(\/(chat\/)?completions)?$/, "");
  return { origin: url.origin, basePath, host: bare(url.hostname) };
}

// `\b` would miss an address between underscores, as P2P NCCL request ids have them.
const addressPatterns = [
  /\b[a-z]{2,8}:\/\/[^\s"']+/,
  /\[[\da-f]*:[\da-f:.]+\](:\d+)?/,
  /(?<![a-z\d])\d{1,3}(\.\d{1,3}){3}(:\d+)?/,
  /(?<![a-z\d:])[\da-f]{0,4}(:[\da-f]{0,4}){2,8}(?![a-z\d:])/,
  /(?<![a-z\d])[a-z][\w.-]{0,252}:\d{4,5}(?![a-z\d])/,
];
const anyAddress = new RegExp(addressPatterns.map(({ source }) => source).join("|"), "gi");

/** Makes an engine's words fit for a caller, who may learn engine names but not addresses. */
export function hideAddresses(text: string): string {
  return text.replace(anyAddress, "<address>");
}

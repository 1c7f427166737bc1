// Reads hosts and ports out of what any connector advertises.

import { bare, parseEngineAddress } from "../address.ts";
import type { Params } from "./params/parse.ts";

export function hostsIn({ remote_host, remote_bootstrap_addr, bootstrap_host }: Params): string[] {
  return [
    remote_host ?? (bootstrap_host && bare(String(bootstrap_host))),
    remote_bootstrap_addr && parseEngineAddress(String(remote_bootstrap_addr))?.host,
  ].filter((host) => typeof host === "string");
}

export function portsIn(advertised: Params): { host: string; port: number; key: string }[] {
  const [host = ""] = hostsIn(advertised);
  return Object.entries(advertised)
    .filter(([key, port]) => key.endsWith("_port") && port)
    .map(([key, port]) => ({ host, port: Number(port), key }));
}

/** The ports on which both would listen. Other connectors' engines report their own, so a default proves nothing. */
export function sharedPorts(one: Params, other: Params): string[] {
  return ["remote_handshake_port", "remote_notify_port"].filter(
    (key) => one.remote_host === other.remote_host && one[key] && one[key] === other[key],
  );
}

/** Words a problem with parameters as one with the settings that they are made from. */
export const asSetting = (text: string): string =>
  text.replaceAll("kv_transfer_params.", "").replaceAll("remote_dp_size", "dp_size");

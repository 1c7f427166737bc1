// The address that an engine on this host would advertise.

import { type HostChoice, type HostRule, type Variables, vllmHostRule } from "../../connectors/host-rule.ts";
import { type ConnectorName, createConnector } from "../../connectors/registry.ts";
import type { Network } from "./network.ts";

export const ruleOf = (connector: ConnectorName | undefined): HostRule =>
  connector ? createConnector(connector).deployment.host : vllmHostRule;

export interface Choice extends HostChoice {
  /** The variable or key that would change it. */
  readonly setting: string;
}

export function chooseAddress(
  { connector, hostIp }: { connector: ConnectorName | undefined; hostIp: string | undefined },
  variables: Variables,
  { interfaces, defaultSource }: Network,
): Choice {
  const { variable: setting, takesHostIp, fallback } = ruleOf(connector);
  if (takesHostIp && hostIp)
    return { host: hostIp, source: "host_ip", isConfigured: true, setting: "host_ip" };
  const value = variables[setting];
  if (value) return { host: value, source: setting, isConfigured: true, setting };
  const addressesOn = (device: string) =>
    interfaces.filter(({ name }) => name === device).map(({ address }) => address);
  const byRoute = {
    host: defaultSource ?? "0.0.0.0",
    source: defaultSource ? "the default route" : "no default route",
    isConfigured: false,
  };
  return { ...(fallback?.(variables, addressesOn) ?? byRoute), setting };
}

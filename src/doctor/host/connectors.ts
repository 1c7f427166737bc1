// How each connector chooses the address that it advertises.

import { isIPv6 } from "node:net";
import type { Network } from "./network.ts";

/** The only variables of an engine that are ever read. */
export const addressVariables = [
  "VLLM_HOST_IP",
  "VLLM_NIXL_SIDE_CHANNEL_HOST",
  "SGLANG_HOST_IP",
  "SGLANG_LOCAL_IP_NIC",
  "HOST_IP",
  "MC_TCP_BIND_ADDRESS",
  "MC_USE_IPV6",
] as const;

type Variable = (typeof addressVariables)[number];
export type Variables = Readonly<Partial<Record<Variable, string>>>;

export interface AddressRule {
  readonly variable: Variable;
  /** Variables that people set in its place. */
  readonly ignores: readonly Variable[];
  /** Whether Mooncake's transfer engine moves the KV, so that MC_USE_IPV6 decides the address family. */
  readonly usesMooncake?: boolean;
  /** The fault that an IPv6 address is, if the connector has no IPv6. */
  readonly ipv6Fault?: "p2p_nccl_ipv6" | "connector_lacks_ipv6";
}

export const vllmRule: AddressRule = {
  variable: "VLLM_HOST_IP",
  ignores: ["HOST_IP", "MC_TCP_BIND_ADDRESS"],
};
const nixl: AddressRule = { variable: "VLLM_NIXL_SIDE_CHANNEL_HOST", ignores: ["VLLM_HOST_IP", "HOST_IP"] };
const ascend: AddressRule = { ...vllmRule, usesMooncake: true };

export const addressRules = {
  mooncake: { ...vllmRule, usesMooncake: true, ipv6Fault: "connector_lacks_ipv6" },
  moriio: { ...vllmRule, ipv6Fault: "connector_lacks_ipv6" },
  nixl,
  "nixl-push": nixl,
  ascend,
  "ascend-layerwise": ascend,
  "p2p-nccl": { ...vllmRule, ipv6Fault: "p2p_nccl_ipv6" },
  sglang: {
    variable: "SGLANG_HOST_IP",
    ignores: ["VLLM_HOST_IP", "MC_TCP_BIND_ADDRESS"],
    usesMooncake: true,
  },
} satisfies Record<string, AddressRule>;

export type ConnectorFamily = keyof typeof addressRules;
export const connectorFamilies = Object.keys(addressRules) as ConnectorFamily[];

/** By `kv_connector` in `--kv-transfer-config`. */
export const connectorsByClass = new Map<string, ConnectorFamily>([
  ["MooncakeConnector", "mooncake"],
  ["MoRIIOConnector", "moriio"],
  ["NixlConnector", "nixl"],
  ["NixlPullConnector", "nixl"],
  ["NixlPushConnector", "nixl-push"],
  ["P2pNcclConnector", "p2p-nccl"],
  ["MooncakeConnectorV1", "ascend"],
  ["MooncakeHybridConnector", "ascend"],
  ["MooncakeLayerwiseConnector", "ascend-layerwise"],
]);

export const ruleOf = (connector: ConnectorFamily | undefined): AddressRule =>
  connector ? addressRules[connector] : vllmRule;

export interface Choice {
  readonly host: string;
  /** The variable or key that gave it, or else how the engine arrives at it. */
  readonly source: string;
  readonly isConfigured: boolean;
  /** The variable or key that would change it. */
  readonly setting: string;
}

export function chooseAddress(
  { connector, hostIp }: { connector: ConnectorFamily | undefined; hostIp: string | undefined },
  variables: Variables,
  { interfaces, defaultSource }: Network,
): Choice {
  const { variable: setting } = ruleOf(connector);
  const configured = (host: string, source: string) => ({ host, source, isConfigured: true, setting });
  const guessed = (host: string, source: string) => ({ host, source, isConfigured: false, setting });

  if (connector === "moriio" && hostIp) return { ...configured(hostIp, "host_ip"), setting: "host_ip" };
  const value = variables[setting];
  if (value) return configured(value, setting);
  if (setting === nixl.variable) return guessed("localhost", "NIXL's default");
  if (connector === "sglang") {
    const { HOST_IP: host, SGLANG_LOCAL_IP_NIC: device } = variables;
    const onDevice = interfaces.filter(({ name }) => name === device).map(({ address }) => address);
    if (host) return configured(host, "HOST_IP");
    if (device) {
      return configured(
        onDevice.find((each) => !isIPv6(each)) ?? onDevice[0] ?? device,
        "SGLANG_LOCAL_IP_NIC",
      );
    }
  }
  return defaultSource ? guessed(defaultSource, "the default route") : guessed("0.0.0.0", "no default route");
}

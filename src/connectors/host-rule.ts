// How an engine chooses the host that it tells its peers.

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

export interface HostChoice {
  readonly host: string;
  /** The variable or key that gave it, or else how the engine arrives at it. */
  readonly source: string;
  readonly isConfigured: boolean;
}

export interface HostRule {
  readonly variable: Variable;
  /** Variables that people set in its place. */
  readonly ignores: readonly Variable[];
  /** Set where `host_ip` in the extra config outranks the variable. */
  readonly takesHostIp?: true;
  /** Set where no peer dials a decode engine. */
  readonly isUnusedByDecode?: true;
  /** Whether Mooncake's transfer engine moves the KV, so that MC_USE_IPV6 decides the address family. */
  readonly usesMooncake?: "always" | "by default";
  /** The fault that an IPv6 address is, if the connector has no IPv6. */
  readonly ipv6Fault?: "p2p_nccl_ipv6" | "connector_lacks_ipv6";
  /** What the engine takes when the variable is unset, if not the source of its default route. */
  fallback?(variables: Variables, addressesOn: (device: string) => string[]): HostChoice | undefined;
}

export const vllmHostRule: HostRule = {
  variable: "VLLM_HOST_IP",
  ignores: ["HOST_IP", "MC_TCP_BIND_ADDRESS"],
};

// An engine advertises an address or a port that its peer cannot use.

import { aside, assignment, type DiagnosisKinds, type Facts, readdress } from "./kind.ts";

const ipv4 = (facts: Facts) => assignment({ ...facts, right: facts.right ?? "<an IPv4 address>" });
const nixlHost = (facts: Facts) => ({ ...facts, variable: "VLLM_NIXL_SIDE_CHANNEL_HOST" });

export const addressFaults = {
  decode_address_unreachable: {
    severity: "error",
    cause: ({ address, peer }) =>
      `The link from the prefill engine${aside(peer)} to the address that the decode engine advertises${aside(address)} fails, so the KV does not arrive. Usually the decode host has several interfaces and advertises the wrong one; a firewall or an RDMA fault looks the same.`,
    fix: (facts) => readdress("decode", facts),
  },
  prefill_address_unreachable: {
    severity: "error",
    cause: ({ address }) =>
      `The decode engine got no answer from the ZMQ address that the prefill engine advertises${aside(address)}.`,
    fix: (facts) =>
      `${readdress("prefill", facts)} Open its ZMQ ports, which are random. If it restarted under a fixed engine_id, restart the decode engine instead.`,
  },
  peer_rpc_unreachable: {
    severity: "error",
    cause: ({ address }) =>
      `Mooncake cannot connect to the address that its peer advertises${aside(address)}. It is on the wrong interface or filtered, or the peer has stopped.`,
    fix: (facts) => `${readdress("peer", facts)} Open TCP ports 15000 to 17000 between the hosts.`,
  },
  bootstrap_unreachable: {
    severity: "error",
    cause: ({ address }) =>
      `The decode engine cannot reach the prefill engine's bootstrap server${aside(address)}. A loopback address works only on one host.`,
    fix: "In `--prefill URL BOOTSTRAP_PORT`, give a host that the decode engine can reach, and the prefill engine's VLLM_MOONCAKE_BOOTSTRAP_PORT.",
  },
  bootstrap_port_shared: {
    severity: "error",
    cause: "Two prefill engines share a bootstrap port.",
    fix: "Give each prefill engine on a host its own VLLM_MOONCAKE_BOOTSTRAP_PORT, and name it in `--prefill URL BOOTSTRAP_PORT`.",
  },
  nixl_handshake_failed: {
    severity: "error",
    cause: ({ address }) =>
      `The handshake with the prefill engine's NIXL side channel${aside(address)} failed. \`Resource temporarily unavailable\` means that nothing answered there; the default host is localhost.`,
    fix: (facts) =>
      `${readdress("prefill", nixlHost(facts))} Open VLLM_NIXL_SIDE_CHANNEL_PORT (5600) plus each data-parallel rank. If it is open, the engines differ in version, model path or dtype: the decode engine's log says which.`,
  },
  nixl_wrong_engine: {
    severity: "error",
    cause: ({ address }) =>
      `Another engine answered at the prefill engine's side channel${aside(address)}. The prefill engine advertises localhost, so the decode engine reached itself; or the prefill engine restarted.`,
    fix: (facts) => readdress("prefill", nixlHost(facts)),
  },
  callback_unreachable: {
    severity: "error",
    cause: ({ address }) => `The Ascend layerwise decode engine cannot call the proxy back${aside(address)}.`,
    fix: "Set --callback-url to an address of this proxy that the decode engine can reach.",
  },
  sglang_bootstrap_unreachable: {
    severity: "error",
    cause: ({ address }) =>
      `The decode engine cannot reach the SGLang prefill engine's bootstrap server${aside(address)}, which binds to 127.0.0.1 by default.`,
    fix: "Start the prefill engine with a --host that the decode engine can reach, and give the proxy its --disaggregation-bootstrap-port in `--prefill URL BOOTSTRAP_PORT`.",
  },
  side_channel_port_in_use: {
    severity: "error",
    cause: ({ address }) => `The engine's ZMQ port${aside(address)} is taken, usually by another engine.`,
    fix: "Give each engine on a host its own VLLM_NIXL_SIDE_CHANNEL_PORT or kv_port, with room for its ranks. On Ascend, keep kv_port at or above 20000 + 1000 × the number of NPUs.",
  },
  address_not_local: {
    severity: "error",
    cause: ({ address }) =>
      `The engine's configured address${aside(address)} belongs to no working interface of its host, so the engine cannot listen there. A NAT or service address, brackets and a port all have this effect.`,
    fix: (facts) =>
      `${readdress("", facts)}${facts.variable ? "" : " With NIXL, the variable is VLLM_NIXL_SIDE_CHANNEL_HOST."}`,
  },
  no_default_route: {
    severity: "error",
    cause: "The host has no default route, so the engine advertises 0.0.0.0, which no other host can dial.",
    fix: (facts) => readdress("", facts),
  },
  variable_ignored: {
    severity: "warning",
    cause: ({ value = "A variable such as HOST_IP" }) =>
      `${value} is set, but has no effect on the address that this connector advertises.`,
    fix: (facts) => readdress("", facts),
  },

  mooncake_ipv6_off: {
    severity: "error",
    cause: ({ address }) =>
      `The KV did not arrive, or will not: an engine advertises an IPv6 address${aside(address)}, and Mooncake resolves only IPv4 unless MC_USE_IPV6 is set. On Ascend the reply can still be status 200, with garbage.`,
    fix: (facts) =>
      `Restart both engines with \`export MC_USE_IPV6=1\` and Mooncake 0.3.8 or later, or each with an IPv4 address: ${ipv4(facts)}.`,
  },
  mooncake_transport_lacks_ipv6: {
    severity: "error",
    cause:
      "The KV did not arrive: this Mooncake shakes hands over IPv6, but its TCP transport has only IPv4.",
    fix: (facts) =>
      `Install Mooncake 0.3.8 or later, on Ascend built with -DUSE_ASCEND_DIRECT=ON. Or unset MC_USE_IPV6 and restart each engine with ${ipv4(facts)}.`,
  },
  mooncake_ipv4_off: {
    severity: "error",
    cause: ({ address }) =>
      `Mooncake cannot resolve an IPv4 address${aside(address)} while MC_USE_IPV6 is set. Any value turns it on, even 0.`,
    fix: "Restart both engines after `unset MC_USE_IPV6`.",
  },
  peer_name_unresolved: {
    severity: "error",
    cause: ({ address }) =>
      `Mooncake cannot resolve the name that its peer advertises${aside(address)}. The name is unknown here, or MC_USE_IPV6 is set and it has no IPv6 address.`,
    fix: (facts) => `Restart the peer engine with a literal address: ${ipv4(facts)}, and MC_USE_IPV6 unset.`,
  },
  p2p_nccl_ipv6: {
    severity: "error",
    cause: ({ address }) =>
      `P2P NCCL has no IPv6 support in any version, and the engine's address${aside(address)} is IPv6.`,
    fix: (facts) =>
      `Restart the engine with an IPv4 VLLM_HOST_IP: ${ipv4(facts)}. Or use another connector, such as NIXL.`,
  },
  connector_lacks_ipv6: {
    severity: "error",
    cause: ({ address }) =>
      `The engine's address${aside(address)} is IPv6, but vLLM's Mooncake and MoRIIO connectors listen only on IPv4.`,
    fix: (facts) => `Restart the engine with ${ipv4(facts)}. Or use another connector, such as NIXL.`,
  },
} as const satisfies DiagnosisKinds;

// An engine advertises an address or a port that its peer cannot use.

import { aside, assignment, type DiagnosisKinds, type Facts, perServer, readdress } from "./kind.ts";

const ipv4 = (facts: Facts) => assignment({ ...facts, right: facts.right ?? "<an IPv4 address>" });
/** For a fault in a library that both engines use. */
const ifSglang = ({ variable, server }: Facts) =>
  variable || server ? "" : " In SGLang, the variable is SGLANG_HOST_IP.";
const nixlHost = (facts: Facts) => ({ ...facts, variable: "VLLM_NIXL_SIDE_CHANNEL_HOST" });

export const addressFaults = {
  decode_address_unreachable: {
    severity: "error",
    isSymptom: true,
    cause: ({ address, peer }) =>
      `The link from the prefill engine${aside(peer)} to the address that the decode engine advertises${aside(address)} fails, so the KV does not arrive. A wrong address, a firewall and a transport fault all look like this.`,
    fix: (facts) =>
      `Mooncake's own lines in the prefill engine's log say which. If the decode host has several interfaces and advertises the wrong one: ${readdress("decode", facts)}`,
  },
  prefill_address_unreachable: {
    severity: "error",
    isSymptom: true,
    cause: ({ address }) =>
      `The decode engine got no answer from the ZMQ address that the prefill engine advertises${aside(address)}.`,
    fix: (facts) =>
      `Check that it is running, and that its ZMQ ports, which are random, are open. If it restarted under a fixed engine_id, restart the decode engine. If the address is wrong: ${readdress("prefill", facts)}`,
  },
  peer_rpc_unreachable: {
    severity: "error",
    isSymptom: true,
    cause: ({ address }) =>
      `Mooncake cannot connect to the address that its peer advertises${aside(address)}. It is on the wrong interface or filtered, or the peer is not running.`,
    fix: (facts) =>
      `Check that the peer is running and has not restarted, and that TCP ports 15000 to 17000 are open. If the address is wrong: ${readdress("peer", facts)}${ifSglang(facts)}`,
  },
  bootstrap_unreachable: {
    severity: "error",
    isSymptom: true,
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
    isSymptom: true,
    cause: ({ address }) =>
      `The handshake with the prefill engine's NIXL side channel${aside(address)} failed.`,
    fix: (facts) =>
      `The exception in the decode engine's log says whether the engines differ, or nothing answered. If nothing did, open VLLM_NIXL_SIDE_CHANNEL_PORT (5600) plus each data-parallel rank, and check the host, whose default is localhost: ${readdress("prefill", nixlHost(facts))}`,
  },
  nixl_wrong_engine: {
    severity: "error",
    cause: ({ address }) =>
      `Another engine answered at the prefill engine's side channel${aside(address)}, as when the prefill engine advertises localhost and the decode engine reaches itself, or the prefill engine has restarted.`,
    fix: (facts) => readdress("prefill", nixlHost(facts)),
  },
  callback_unreachable: {
    severity: "error",
    isSymptom: true,
    cause: ({ address }) => `The Ascend layerwise decode engine cannot call the proxy back${aside(address)}.`,
    fix: "Set --callback-url to an address of this proxy that the decode engine can reach.",
  },
  sglang_bootstrap_unreachable: {
    severity: "error",
    isSymptom: true,
    cause: ({ address }) =>
      `The decode engine cannot reach the SGLang prefill engine's bootstrap server${aside(address)}.`,
    fix: "Check that the prefill engine is running, with a --host that the decode engine can reach (the default is 127.0.0.1), and give the proxy its --disaggregation-bootstrap-port in `--prefill URL BOOTSTRAP_PORT`.",
  },
  side_channel_port_in_use: {
    severity: "error",
    cause: ({ address }) => `The engine's ZMQ port${aside(address)} is taken, usually by another engine.`,
    fix: (facts) =>
      `\`ss -ltnp\` shows who has it. Give each engine on a host its own ${perServer(facts, "VLLM_NIXL_SIDE_CHANNEL_PORT or kv_port", "--port and --dist-init-addr")}, with room for its ranks.${facts.server === "sglang" ? "" : " On Ascend, keep kv_port at or above 20000 + 1000 × the number of NPUs."}`,
  },
  address_not_local: {
    severity: "error",
    cause: ({ address }) =>
      `The engine's configured address${aside(address)} belongs to no working interface of its host, so the engine cannot listen there. A NAT or service address, brackets and a port all have this effect.`,
    fix: (facts) =>
      `${readdress("", facts)}${facts.variable ? "" : " With NIXL, the variable is VLLM_NIXL_SIDE_CHANNEL_HOST."}${ifSglang(facts)} If ${perServer(facts, "--data-parallel-address", "--dist-init-addr")} gives that address, correct it there.`,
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
      `Restart both engines with \`export MC_USE_IPV6=1\` and Mooncake 0.3.8 or later, or each with an IPv4 address: ${ipv4(facts)}.${ifSglang(facts)}`,
  },
  mooncake_transport_lacks_ipv6: {
    severity: "error",
    cause:
      "The KV did not arrive: this Mooncake shakes hands over IPv6, but its TCP transport has only IPv4.",
    fix: (facts) =>
      `Install Mooncake 0.3.8 or later, on Ascend built with -DUSE_ASCEND_DIRECT=ON. Or unset MC_USE_IPV6 and restart each engine with ${ipv4(facts)}.${ifSglang(facts)}`,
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
    fix: (facts) =>
      `Restart the peer engine with a literal address: ${ipv4(facts)}, and MC_USE_IPV6 unset.${ifSglang(facts)}`,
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

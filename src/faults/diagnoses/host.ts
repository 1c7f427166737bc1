// What shows on an engine's own host, and what keeps a check from seeing.

import { aside, assignment, type DiagnosisKinds, readdress } from "./kind.ts";

export const hostFaults = {
  wrong_interface: {
    severity: "error",
    cause: ({ address, right, peer }) =>
      `The engine advertises the default route's address${aside(address)}, but another address${aside(right)} faces the peer${aside(peer)}.`,
    fix: (facts) => readdress("", facts),
  },
  address_on_other_network: {
    severity: "warning",
    cause: ({ address, right, peer }) =>
      `The engine is set to advertise one address${aside(address)}, but another${aside(right)} faces the peer${aside(peer)}. That is right only if the KV has a network of its own.`,
    fix: (facts) =>
      `If it has, give --peer the peer's address on that network. If not, restart the engine with ${assignment(facts)}.`,
  },
  address_only_local: {
    severity: "error",
    cause: ({ address, peer }) =>
      `The engine advertises a loopback or unspecified address${aside(address)}, which a peer on another host${aside(peer)} cannot dial.`,
    fix: (facts) => readdress("", facts),
  },
  address_unused: {
    severity: "note",
    cause:
      "A NIXL decode engine dials the prefill engine, so its own address matters only with bidirectional_kv_xfer.",
    fix: "Run this command on the prefill engine's host.",
  },
  no_route_to_peer: {
    severity: "error",
    cause: ({ peer }) => `This host has no route to the peer${aside(peer)}, or cannot resolve its name.`,
    fix: "Check --peer, and attach the engine's host or container to the peer's network.",
  },
  peer_needs_ipv4: {
    severity: "warning",
    cause: ({ peer }) =>
      `The peer's address${aside(peer)} is IPv6 and this connector moves KV only over IPv4, so the interface that faces the peer is unknown.`,
    fix: "Give --peer the peer's IPv4 address. If it has none, use another connector, such as NIXL.",
  },
  peer_is_this_host: {
    severity: "note",
    cause: ({ peer }) => `The peer${aside(peer)} is this host, so any of its addresses will do.`,
    fix: "If the other engine runs elsewhere, give --peer its URL.",
  },
  no_engine_process: {
    severity: "warning",
    cause:
      "No engine process is visible, so this answer may be for the wrong network. It holds for an engine started here with no address set; this shell's variables are not read.",
    fix: "Run this command in the engine's network and process namespaces, as docs/troubleshooting.md shows for Docker and Kubernetes.",
  },
  engine_in_other_network: {
    severity: "warning",
    cause:
      "The engine runs in another network namespace, so the interfaces here are not its own, and it was not checked.",
    fix: ({ pid = "<pid>" }) =>
      `As root, put \`nsenter --target ${pid} --net\` before this command, and add \`--pid ${pid}\`.`,
  },
  engine_environment_unreadable: {
    severity: "warning",
    cause:
      "The engine's variables cannot be read, so this answer holds only if it has no address set and shares this network namespace.",
    fix: "Run this command as the engine's user, or as root with SYS_PTRACE. A worker erases its own variables, so the process that launched it must be visible.",
  },
  connector_unknown: {
    severity: "note",
    cause:
      "No command line names a known connector, so this answer is for those that use VLLM_HOST_IP. NIXL and SGLang do not.",
    fix: "Add --connector NAME.",
  },
  log_empty: {
    severity: "warning",
    cause: "The log is empty, so nothing was checked.",
    fix: "Pass on standard error too, as in `docker logs NAME 2>&1`. For a container that restarted, use `kubectl logs --previous`.",
  },
} as const satisfies DiagnosisKinds;

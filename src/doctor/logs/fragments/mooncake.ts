// Mooncake's transfer engine, under vLLM, vllm-ascend and SGLang.

import { addressAt } from "../addresses.ts";
import { type Fragments, ifLineHas, type Match, type Sighting, withAddress, withValue } from "./meaning.ts";
import { failedCompletion, failedConnection, failedQueue, failedRegistration } from "./rdma.ts";

function unresolvedPeer({ after }: Match): Sighting {
  const address = addressAt(after);
  const codes = {
    ipv6: "mooncake_ipv6_off",
    ipv4: "mooncake_ipv4_off",
    name: "peer_name_unresolved",
  } as const;
  return { code: codes[address?.family ?? "name"], address: address?.text };
}

/** Mooncake says "forced or no HCA detected" for both, so an earlier line must say which. */
const choseNvlink = ({ before, startup }: Match): Sighting | undefined =>
  startup.rdmaDevices === 0 && /NVLink|MNNVL/i.test(before) ? { code: "nvlink_fallback" } : undefined;

const tcpReason = /(?:Error|xception): ([\w :/]{1,60}\w)/;
const failedTcpBody = ifLineHas(
  /Bad address/,
  "tcp_cannot_use_device_memory",
  withValue("tcp_transfer_failed", tcpReason),
);
const failedDial = ifLineHas(
  /refused|timed out|unreachable|No route/,
  withAddress("peer_rpc_unreachable"),
  withValue("tcp_transfer_failed", tcpReason),
);
const fromMooncake = /\b(topology|rdma_\w+)\.cpp/;

export const mooncakeFragments: Fragments = {
  // Finding the peer
  "SocketHandShakePlugin: connect()": withAddress("peer_rpc_unreachable"),
  "failed to get IP address of peer server": unresolvedPeer,
  "readString: failed to read length": "mooncake_handshake_cut",
  "readString: incomplete handshake length": "mooncake_handshake_cut",
  "failed to receive handshake message": "mooncake_handshake_cut",
  "Failed to retrieve segment descriptor": "mooncake_peer_unknown",
  "Cannot get target segment description": "mooncake_peer_unknown",
  "Cannot reload target segment": "mooncake_peer_unknown",
  "Cannot find segment descriptor": "mooncake_peer_unknown",
  "failed to get segment description": "mooncake_peer_unknown",
  "openSegment failed for": "mooncake_peer_unknown",
  "StoragePlugin: unable to": "metadata_server_failed",
  "Error from http client": "metadata_server_failed",
  "Error from etcd client": "metadata_server_failed",
  "Duplicate rpc_meta key": "metadata_server_failed",

  // Starting
  "No RDMA devices found": "no_rdma_device",
  "Found 0 HCAs": "no_rdma_device",
  "or no HCA detected)": choseNvlink,
  "without nvidia-peermem": "gpu_direct_missing",
  "No suitable GID found": "no_usable_gid",
  "GID is NULL": "no_usable_gid",
  "Failed to query GID": ifLineHas(fromMooncake, "rdma_device_skipped"),
  "Failed to open device": ifLineHas(fromMooncake, "rdma_device_skipped"),
  "Disable device ": ifLineHas(fromMooncake, "rdma_device_skipped"),
  "port not active": ifLineHas(fromMooncake, "rdma_device_skipped"),
  "has no active ports, skipping": "rdma_device_skipped",
  "Skipping unavailable device": "rdma_device_skipped",
  "No matched device found": "rdma_device_unusable",
  "No available RNIC": "rdma_device_unusable",
  "cannot initialize RDMA resources": "transfer_engine_not_started",
  "Failed to install RDMA transport": "transfer_engine_not_started",
  "Failed to install Ascend transport": "transfer_engine_not_started",
  "Failed to initialize AdxlEngine": "transfer_engine_not_started",
  "Transfer Engine initialization failed": "transfer_engine_not_started",
  "TransferEngine initialization failed": "transfer_engine_not_started",
  "Mooncake initialization failed": "transfer_engine_not_started",

  // RDMA
  "Failed to register memory": failedRegistration,
  "memory registration failed": "memory_registration_failed",
  "Failed to retrieve dmabuf": "memory_registration_failed",
  "exceeds device max_mr_size": "memory_exceeds_device_limit",
  "not registered by any": "memory_not_registered",
  "Failed to create QP": failedQueue,
  "Failed to create completion queue": failedQueue,
  "Failed to modify QP to": failedConnection,
  "Process failed for slice": failedCompletion,
  "transport retry counter exceeded": "rdma_path_broken",
  "local protection error": "rdma_access_refused",
  "remote access error": "rdma_access_refused",
  "Cannot make connection for endpoint": "rdma_transfer_failed",
  "Sync batch data transfer timeout": "transfer_timed_out",
  "Sync data transfer timeout": "transfer_timed_out",

  // TCP and NVLink
  "TcpTransport::getConnection failed": failedDial,
  "TcpTransport::startTransfer encountered": failedDial,
  "TcpTransport::startTransfer failed to get connection to": withAddress("peer_rpc_unreachable"),
  "resolve: Host not found": ifLineHas(/TcpTransport::/, (match) => ({
    code: "mooncake_transport_lacks_ipv6",
    assumption: match.startup.ownHost?.includes(":") ? undefined : "the peer's address is IPv6",
  })),
  "Session::writeBody failed": failedTcpBody,
  "Session::readBody failed": failedTcpBody,
  "NvlinkTransport: ": ifLineHas(/failed|cannot/, "nvlink_transfer_failed"),
  "Requested address ": ifLineHas(/nvlink_transport/, "nvlink_transfer_failed"),

  // Ascend's device link
  "is not set correctly": ifLineHas(/device.ip/, "ascend_device_address_missing"),
  "Failed to connect to target: ": withAddress("ascend_link_failed"),
  "Failed to connect to segment: ": "ascend_device_transfer_failed",
  "Connect timeout to: ": withAddress("ascend_link_timed_out"),
  "Transfer timeout to: ": withAddress("ascend_link_timed_out"),
  "Transfer slice failed with status": withValue("ascend_device_transfer_failed", /^: (\d{1,10})/),
  "Transfer failed to: ": "ascend_device_transfer_failed",
};

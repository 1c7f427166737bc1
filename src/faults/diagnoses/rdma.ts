// RDMA devices, their memory and their paths, whichever library drives them.

import { aside, type DiagnosisKinds, type Facts, perServer } from "./kind.ts";

/** What chooses the devices. */
function devices(facts: Facts): string {
  if (facts.library === "ucx") return "UCX_NET_DEVICES";
  if (facts.library === "mori") return "MORI_RDMA_DEVICES";
  return perServer(facts, "device_name of kv_connector_extra_config", "--disaggregation-ib-device");
}

const gidIndex = ({ library = "mooncake" }: Facts) =>
  ({ mooncake: "MC_GID_INDEX", ucx: "UCX_IB_GID_INDEX", mori: "MORI_IB_GID_INDEX" })[library];

const loadPeerMemory = ({ library = "mooncake" }: Facts) =>
  `run \`modprobe nvidia-peermem\` on the host${library === "mooncake" ? ", or use DMA-BUF, with the open kernel driver and WITH_NVIDIA_PEERMEM=0" : ""}`;

export const rdmaFaults = {
  no_rdma_device: {
    severity: "warning",
    cause: "The engine sees no RDMA device, so the KV needs another transport.",
    fix: "If the host has RDMA, give the engine's container /dev/infiniband and the device's verbs library, until `ibv_devinfo` lists it there.",
  },
  nvlink_fallback: {
    severity: "warning",
    cause:
      "Mooncake found no RDMA device (HCA), so it chose cross-node NVLink, not TCP. That works only between GPUs in one NVLink domain.",
    fix: "Give the engine's container /dev/infiniband. With neither RDMA nor such a domain, restart both engines with `export MC_FORCE_TCP=1`.",
  },
  rdma_device_unusable: {
    severity: "error",
    isSymptom: true,
    cause: "An RDMA device that the engine needs is missing, is down or cannot be opened.",
    fix: (facts) =>
      `In the engine's container, \`ibv_devinfo\` must show it as PORT_ACTIVE. Name only such devices in ${devices(facts)}.`,
  },
  rdma_device_skipped: {
    severity: "warning",
    cause: "Mooncake left out an RDMA device, or one of its GIDs, that is down or cannot be opened.",
    fix: (facts) =>
      `Nothing, if the KV does not need it. Otherwise check it with \`ibv_devinfo\`, and ${devices(facts)}.`,
  },
  no_usable_gid: {
    severity: "error",
    cause: "An RDMA device has no usable GID.",
    fix: (facts) =>
      `Set ${gidIndex(facts)} to an index that \`show_gids\` lists in the engine's container. Mooncake needs 0.3.10 or later for GIDs that are all IPv6.`,
  },
  gpu_direct_missing: {
    severity: "error",
    cause:
      "RDMA cannot reach GPU memory: that takes nvidia-peermem or DMA-BUF, and the one in use is not available.",
    fix: "Run `modprobe nvidia-peermem` on the host and set WITH_NVIDIA_PEERMEM=1, which Mooncake before 0.3.11 takes as a build option. Or move the KV without RDMA, with `export MC_FORCE_TCP=1` on both engines.",
  },
  gpu_memory_not_registered: {
    severity: "error",
    isSymptom: true,
    cause: "The RDMA driver refused the address of the KV cache, so it cannot reach that memory.",
    fix: (facts) =>
      `On NVIDIA, if \`lsmod\` lacks nvidia_peermem, ${loadPeerMemory(facts)}. If PYTORCH_CUDA_ALLOC_CONF has expandable_segments:True, remove it.`,
  },
  memory_registration_failed: {
    severity: "error",
    isSymptom: true,
    cause: ({ value }) =>
      `Memory could not be registered with the transport${aside(value)}, so no KV can move through it.`,
    fix: "Check that `ulimit -l` is unlimited in the engine's container, that the driver for GPU RDMA (on NVIDIA, nvidia-peermem) is loaded, that PYTORCH_CUDA_ALLOC_CONF lacks expandable_segments:True, and `dmesg` for a limit of the device.",
  },
  memory_exceeds_device_limit: {
    severity: "error",
    cause:
      "A buffer is larger than the RDMA device can register (its max_mr_size), so transfers cannot use all of it.",
    fix: "Upgrade Mooncake, whose later releases split such a buffer, or keep it under the max_mr_size in `ibv_devinfo -v`.",
  },
  memory_not_registered: {
    severity: "error",
    isSymptom: true,
    cause: "A transfer named memory that is not registered with the transport.",
    fix: "Look for a failed registration in both engines' start-up. If there is none, compare their versions, models and parallel sizes.",
  },
  locked_memory_limited: {
    severity: "error",
    cause: "The limit on locked memory is too low for RDMA.",
    fix: "Start the engine after `ulimit -l unlimited`. In Docker, add `--ulimit memlock=-1`; in Kubernetes, the IPC_LOCK capability.",
  },
  rdma_queues_unavailable: {
    severity: "error",
    isSymptom: true,
    cause: ({ value }) => `The RDMA device refused to create a queue${aside(value)}.`,
    fix: (facts) =>
      `Check that \`ulimit -l\` is unlimited, and compare \`rdma resource\` with the limits in \`ibv_devinfo -v\`. Fewer devices in ${devices(facts)} need fewer queues.`,
  },
  rdma_settings_differ: {
    severity: "error",
    isSymptom: true,
    cause: ({ value }) => `An RDMA device refused to connect a queue pair to the peer${aside(value)}.`,
    fix: (facts) =>
      `Compare the two ends' link layer, MTU and GID with \`ibv_devinfo -v\`, then set ${gidIndex(facts)} and ${devices(facts)} to suit both.${(facts.library ?? "mooncake") === "mooncake" ? " MC_MTU sets the MTU." : ""}`,
  },
  rdma_path_broken: {
    severity: "error",
    isSymptom: true,
    cause: ({ address }) => `The chosen RDMA device got no answer from the peer's device${aside(address)}.`,
    fix: (facts) =>
      `If the peer was running, test that pair of devices with \`ib_write_bw\`. If it fails, name only devices that reach each other in ${devices(facts)}, and check ${gidIndex(facts)}. If transfers fail only under load, look for packet loss in the fabric.`,
  },
  rdma_access_refused: {
    severity: "error",
    isSymptom: true,
    cause: ({ value }) => `An RDMA device refused to read or write the memory of a transfer${aside(value)}.`,
    fix: "Check that the peer did not restart, that both engines have the same version, model and KV layout, that their ports have the same MTU, and that PYTORCH_CUDA_ALLOC_CONF lacks expandable_segments:True.",
  },
  rdma_transfer_failed: {
    severity: "error",
    isSymptom: true,
    cause: ({ address }) => `An RDMA connection or transfer with the peer${aside(address)} failed.`,
    fix: "Find the first RDMA error in either engine's log. A `Work Request Flushed Error` only follows from it.",
  },
  rdma_send_queue_full: {
    severity: "warning",
    cause: "MoRI's RDMA send queue was full, so a transfer waited or failed.",
    fix: "Raise MORI_IO_QP_MAX_SEND_WR, or send fewer requests at once.",
  },
} as const satisfies DiagnosisKinds;

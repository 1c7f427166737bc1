// NIXL and UCX, under vLLM and SGLang.

import { type Fragments, ifLineHas, type Match, type Meaning, type Sighting, writtenBy } from "./meaning.ts";
import { failedCompletion, failedConnection, failedQueue, failedRegistration } from "./rdma.ts";

const peerGone = /Endpoint timeout|Connection reset/;

const fromUcx = (meaning: Meaning) => ifLineHas(/UCX +ERROR/, meaning);

function unavailable({ before }: Match): Sighting {
  const value = /(?:transports?|devices?) ('.{1,120}') (?:is|are) $/.exec(before)?.[1];
  return { code: "ucx_setting_unavailable", value };
}

export const nixlFragments: Fragments = writtenBy(
  { library: "ucx" },
  {
    NIXL_ERR_BACKEND: "nixl_backend_failed",
    NIXL_ERR_REMOTE_DISCONNECT: "nixl_peer_lost",
    "Unexpected UCX error": ifLineHas(peerGone, "nixl_peer_lost", "nixl_backend_failed"),
    "UCX error handling callback was invoked": ifLineHas(peerGone, "nixl_peer_lost"),
    "UCX endpoint create failed": "nixl_backend_failed",
    "registration failed for the specified or all": "memory_registration_failed",
    ", in register_memory": ifLineHas(/nixl\w*\/_api\.py/, "memory_registration_failed"),
    "Failed to load plugin ": ifLineHas(
      /nixl_plugin_manager/,
      ifLineHas(/plugin_UCX\.so|'UCX'/, "nixl_plugin_missing", "nixl_plugin_skipped"),
    ),
    "createBackend: unsupported backend": "nixl_plugin_missing",
    "Unsupported backend: ": ifLineHas(/nixl_agent/, "nixl_plugin_missing"),
    "Please install the required NIXL plugin": "nixl_plugin_missing",
    "No plugins available": ifLineHas(/NIXL|transfers/, "nixl_plugin_missing"),
    "backend creation failed for": "transfer_engine_not_started",
    "Failed to create UCX": "transfer_engine_not_started",
    "memory is detected as host": "ucx_lacks_gpu_support",
    "UCX CUDA support was not found": "ucx_lacks_gpu_support",
    "UCX ROCm support was not found": "ucx_lacks_gpu_support",
    "UCX does not advertise required device memory": "ucx_lacks_gpu_support",

    "UCP version is incompatible": { code: "library_too_old", value: "UCX" },
    "UCP API version is incompatible": { code: "library_too_old", value: "UCX" },
    "not available, please use one or more of": unavailable,
    "no usable transports/devices": "ucx_no_transport",
    " transport to ": fromUcx("ucx_no_transport"),
    // UCX gives this advice after any failed registration.
    "Please set max locked memory": ifLineHas(/Cannot allocate memory/, "locked_memory_limited"),
    "failed to register address": fromUcx(failedRegistration),
    "ibv_reg_mr(": fromUcx(failedRegistration),
    "ibv_reg_dmabuf_mr(": fromUcx(failedRegistration),
    "ibv_create_cq(": fromUcx(failedQueue),
    "ibv_create_ah(": fromUcx(failedConnection),
    // 0x503 moves a queue pair to "ready to receive".
    "_modify(opcode=0x503) failed": "ucx_connection_failed",
    "_modify(503) failed": "ucx_connection_failed",
    "Transport retry count exceeded": "rdma_path_broken",
    "ib_mlx5_log.c:": (match) => (/ on \w+:\d/.test(match.after) ? failedCompletion(match) : undefined),
  },
);

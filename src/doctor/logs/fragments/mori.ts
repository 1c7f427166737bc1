// MoRI's transfer library, under vLLM and SGLang.

import { type Fragments, writtenBy } from "./meaning.ts";
import { failedCompletion, failedConnection, failedQueue, failedRegistration } from "./rdma.ts";

export const moriFragments: Fragments = writtenBy(
  { library: "mori" },
  {
    "no active RDMA device": "rdma_device_unusable",
    "Failed to auto-detect a valid GID": "no_usable_gid",
    "failed to select a valid RDMA GID": "no_usable_gid",
    "Failed to query user-specified gid index": "no_usable_gid",
    "RegisterRdmaMemoryRegion failed": failedRegistration,
    "RegisterRdmaMemoryRegionAuto failed": failedRegistration,
    "ibv_create_cq failed: ": failedQueue,
    "ibv_create_qp failed: ": failedQueue,
    "ibv_modify_qp(": (match) =>
      /^[^)]*\) failed: err=/.test(match.after) ? failedConnection(match) : undefined,
    "CQE error: ": failedCompletion,
    "SQ full ": "rdma_send_queue_full",
  },
);

// SGLang's own messages, over any transfer backend.

import { hostAndPort } from "../../../address.ts";
import type { DiagnosisCode } from "../../../faults/diagnoses.ts";
import { firstAddressIn } from "../addresses.ts";
import { type Fragments, ifLineHas, type Reader, withAddress, writtenBy } from "./meaning.ts";

/** Python's `requests` gives the host and the port apart. */
const dialling =
  (code: DiagnosisCode): Reader =>
  ({ after }) => {
    const [, host, port] = /\(host='([\w.:-]{1,253})', port=(\d{1,5})\)/.exec(after) ?? [];
    return { code, address: host && port ? hostAndPort(host, port) : firstAddressIn(after)?.text };
  };

const oldMooncake = { code: "library_too_old", value: "mooncake-transfer-engine" } as const;

export const sglangFragments: Fragments = writtenBy(
  { server: "sglang" },
  {
    "Error fetching prefill ": dialling("sglang_bootstrap_unreachable"),
    "Could not fetch prefill ": dialling("sglang_bootstrap_unreachable"),
    "Could not fetch bootstrap info": "sglang_bootstrap_unreachable",
    "Failed to get prefill server info": "sglang_bootstrap_refused",
    "Failed to get prefill parallel info": "sglang_bootstrap_refused",
    "ailed to register to bootstrap server": dialling("sglang_registration_failed"),
    "Prefill Failed to connect to bootstrap server": "sglang_registration_failed",
    "Prefill instance failed to connect to bootstrap server": "sglang_registration_failed",
    " connection with prefill instance": withAddress("sglang_prefill_lost"),
    "is healthy before, but now it is down": "sglang_prefill_lost",

    "timed out when bootstrapping": "sglang_room_never_announced",
    "s in KVPoll.Bootstrapping": "sglang_room_never_announced",
    "Some requests fail to receive KV Cache transfer done signal": "sglang_waiting_timeout",
    "s in KVPoll.WaitingForInput": "sglang_waiting_timeout",
    "Aborted by AbortReq": "sglang_request_aborted",
    "Aborted by decode-side abort": "sglang_request_aborted",
    "without bootstrap room id": "sglang_room_missing",
    "without boostrap room id": "sglang_room_missing",
    "bootstrap_room should not be None": "sglang_room_missing",
    "follow_bootstrap_room conflict": "sglang_rank_conflict",

    "Page size mismatch": "block_sizes_differ",
    "KV cache dtype mismatch": "kv_shapes_differ",
    "PD KV layout mismatch": "kv_shapes_differ",
    "Mamba slot size mismatch": "kv_shapes_differ",
    "Mamba state layouts differ": "kv_shapes_differ",
    "does NOT support PD different TP sizes": "tensor_parallelism_differs",
    "does NOT support different attention TP sizes": "tensor_parallelism_differs",
    "PD with different TP sizes per DP rank": "tensor_parallelism_differs",
    "Only support Prefill TP size >= Decode TP size": "tensor_parallelism_differs",
    "does not support TP-mismatched": "tensor_parallelism_differs",
    "heterogeneous TP not supported for": "tensor_parallelism_differs",
    "requires mooncake-transfer-engine >=": oldMooncake,
    "requires a newer version of mooncake": oldMooncake,

    "Decode handshake failed": "sglang_transfer_failed",
    "Decode transfer failed": "sglang_transfer_failed",
    "Prefill bootstrap failed": "sglang_transfer_failed",
    "Prefill transfer failed": "sglang_transfer_failed",
    "KVTransferError(bootstrap_room": "sglang_transfer_failed",
    "Failed to send kv chunk": "sglang_transfer_failed",
    "Failed to get kvcache from prefill instance": "sglang_transfer_failed",
    "remote mooncake session": "sglang_transfer_failed",
    "] Session ": ifLineHas(/^\S+:\d+ failed\./, "sglang_transfer_failed"),
  },
);

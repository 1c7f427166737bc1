// The errors of the verbs library, which Mooncake, UCX and MoRI each wrap in their own words.

import { addressAfter } from "../addresses.ts";
import { type Reader, withValue } from "./meaning.ts";

/** The C library's words for an error number, as they end a message. */
const errno =
  /\b(Bad address|Cannot allocate memory|Invalid argument|Input\/output error|Resource temporarily unavailable|Operation not (?:permitted|supported)|Permission denied|No such device|No data available|No space left on device)/;

const refusal =
  /(?:local|remote) (?:protection|access|length|invalid request|operation|QP operation)(?: error)?/i;

/** A work completion, whose status says whether the peer was silent or a device refused. */
export const failedCompletion: Reader = ({ after }) => {
  const address = addressAfter("peer_nic:", after)?.text;
  if (/transport retry count/i.test(after)) return { code: "rdma_path_broken", address };
  const value = refusal.exec(after)?.[0];
  return { code: value ? "rdma_access_refused" : "rdma_transfer_failed", address, value };
};

export const failedRegistration: Reader = ({ after }) => {
  const value = errno.exec(after)?.[0];
  return {
    code: value === "Bad address" ? "gpu_memory_not_registered" : "memory_registration_failed",
    value,
  };
};

/** Under RoCE, connecting looks up the peer's MAC address, which fails if there is no path. */
export const failedConnection: Reader = ({ after }) =>
  /timed out|unreachable|No route/.test(after)
    ? { code: "rdma_path_broken" }
    : { code: "rdma_settings_differ", value: errno.exec(after)?.[0] };

export const failedQueue = withValue("rdma_queues_unavailable", errno);

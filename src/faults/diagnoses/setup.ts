// An engine's transfer library is missing, is built wrongly or cannot do what it is set to.

import { aside, type DiagnosisKinds } from "./kind.ts";

export const setupFaults = {
  library_missing: {
    severity: "error",
    cause: ({ value }) =>
      `The package that moves the KV${aside(value)} is not installed, or cannot be imported.`,
    fix: ({ value = "the connector's package" }) =>
      `Install ${value} in the engine's environment, in the build for its accelerator and CUDA or ROCm version. If it is installed, import it in Python to see why it fails.`,
  },
  shared_library_missing: {
    severity: "error",
    cause: ({ value }) =>
      `A package that the engine imports needs a shared library${aside(value)} that cannot be loaded.`,
    fix: "Install it, or add its folder to LD_LIBRARY_PATH. If it belongs to another CUDA version, install that package's build for yours.",
  },
  library_too_old: {
    severity: "error",
    cause: ({ value }) => `The transfer library${aside(value)} is older than its caller needs.`,
    fix: "Upgrade it on both engines, and check that LD_LIBRARY_PATH does not lead to an older copy.",
  },
  nixl_plugin_missing: {
    severity: "error",
    cause: "NIXL cannot find or load the plugin of its backend, such as UCX or LIBFABRIC.",
    fix: "Install a NIXL build that has the plugin, and the libraries that it links to. Check NIXL_PLUGIN_DIR and LD_LIBRARY_PATH.",
  },
  nixl_plugin_skipped: {
    severity: "warning",
    cause: "NIXL could not load one of its optional plugins.",
    fix: "Nothing, unless the engine is set to use that backend. If it is, install what the quoted line says is missing.",
  },
  ucx_lacks_gpu_support: {
    severity: "error",
    cause: "UCX has no CUDA or ROCm support in this process, so it cannot use GPU memory.",
    fix: "Install the NIXL build for this CUDA or ROCm version, or a UCX built with that support, and let no other UCX load first. If UCX_TLS is set, it must include cuda_copy or rocm. With a kv_buffer_device of cpu, none of this is needed.",
  },
  ucx_setting_unavailable: {
    severity: "warning",
    cause: ({ value }) => `UCX is set to use a device or a transport that it does not have${aside(value)}.`,
    fix: "Name in UCX_NET_DEVICES and UCX_TLS only what `ucx_info -d` lists in the engine's container, or unset them.",
  },
  ucx_no_transport: {
    severity: "error",
    isSymptom: true,
    cause: "UCX has no transport that it can use towards the peer.",
    fix: "Compare `ucx_info -d` on both engines with UCX_TLS and UCX_NET_DEVICES. They need tcp or an RDMA transport in common, even on one host.",
  },
  tcp_cannot_use_device_memory: {
    severity: "error",
    cause:
      "Mooncake's TCP transport was given memory that it cannot read or write, as when a build without support for the accelerator is given the KV cache.",
    fix: "Use RDMA, or Mooncake 0.3.6 or later built with -DUSE_CUDA=ON. On Ascend, build it with -DUSE_ASCEND_DIRECT=ON.",
  },
  expandable_segments_set: {
    severity: "error",
    cause:
      "PyTorch's expandable segments can move the KV cache after the connector has registered it, so vLLM refuses them.",
    fix: "Remove expandable_segments:True from PYTORCH_CUDA_ALLOC_CONF.",
  },
  hybrid_cache_unsupported: {
    severity: "error",
    cause: "The connector, in this release or mode, does not support vLLM's hybrid KV cache manager.",
    fix: "Add --disable-hybrid-kv-cache-manager. A model that needs the manager needs a connector that supports it.",
  },
  transfer_engine_not_started: {
    severity: "error",
    isSymptom: true,
    cause: "The transfer library failed to start.",
    fix: "The library writes its reason to standard error just before this line. Include that in the log.",
  },
  metadata_server_failed: {
    severity: "error",
    isSymptom: true,
    cause: "A request from Mooncake to its metadata server failed.",
    fix: "Check that the server in metadata_server runs, is reached without http_proxy, and holds no entry from an earlier run.",
  },
  open_files_exhausted: {
    severity: "error",
    cause: "The engine reached its limit on open files.",
    fix: "Raise `ulimit -n` for the engine. If its count of open files only grows, it leaks them.",
  },
} as const satisfies DiagnosisKinds;

// Each library's and engine's faults, in lines written to the formats of their messages.

import { describe, expect, test } from "vitest";
import { codesIn, explain, glog, sglang, ucx, vllm, words } from "./explain-support.ts";

const slice = (status) =>
  glog(
    "worker_pool",
    `Worker: Process failed for slice (opcode: 1, peer_nic: 192.0.2.20:15001@mlx5_0): ${status}`,
  );
const decodeFailed = (reason) =>
  sglang(
    `Decode transfer failed for request rank=0 with exception KVTransferError(bootstrap_room=7): ${reason}`,
  );
const noGid = glog("rdma_context", "No suitable GID found on mlx5_4/1");

describe("a message is told from its look-alikes", () => {
  // biome-ignore format: one case a line
  test.each([
    [slice("transport retry counter exceeded"), "rdma_path_broken"],
    [slice("local protection error"), "rdma_access_refused"],
    [slice("Work Request Flushed Error"), "rdma_transfer_failed"],
    [glog("rdma_endpoint", "Failed to modify QP to RTR, check mtu: Connection timed out [110]"), "rdma_path_broken"],
    [glog("rdma_endpoint", "Failed to modify QP to RTR, check mtu: Invalid argument [22]"), "rdma_settings_differ"],
    [glog("rdma_context", "Failed to register memory 0x7f00: Bad address [14]"), "gpu_memory_not_registered"],
    [glog("rdma_context", "Failed to register memory 0x7f00: Cannot allocate memory [12]"), "memory_registration_failed"],
    [glog("rdma_transport", "RdmaTransport: No available RNIC"), "rdma_device_unusable"],
    [glog("tcp_transport", "Session::writeBody failed. Error: Bad address (value: 14)"), "tcp_cannot_use_device_memory"],
    [glog("tcp_transport", "Session::readBody failed. Error: End of file (value: 2)"), "tcp_transfer_failed"],
    [glog("tcp_transport", "TcpTransport::getConnection failed to create connection to 192.0.2.20:15001. Error: connect: Connection refused"), "peer_rpc_unreachable"],
    [glog("tcp_transport", "TcpTransport::startTransfer encountered an ASIO exception. Exception: connect: Cannot assign requested address"), "tcp_ports_exhausted"],
    [glog("ascend_direct_transport", "Connect timeout to: 192.0.2.10:20033, errmsg: none"), "ascend_link_timed_out"],
    [glog("ascend_direct_transport", "Transfer slice failed with status: 503900"), "ascend_device_transfer_failed"],
    [ucx("ib_md", "ibv_reg_mr(address=0x7f00, length=64) failed: Cannot allocate memory : Please set max locked memory (ulimit -l) to 'unlimited'"), "locked_memory_limited"],
    [ucx("ib_md", "ibv_reg_mr(address=0x7f00, length=64) failed: Bad address : Please set max locked memory (ulimit -l) to 'unlimited'"), "gpu_memory_not_registered"],
    [ucx("select", "no active messages transport to <no debug data>: self/memory - no peer failure handler"), "ucx_no_transport"],
    [ucx("ib_mlx5_log", "Remote access error on mlx5_0:1/IB (synd 0x13)"), "rdma_access_refused"],
    [ucx("ib_mlx5_dv", "mlx5dv_devx_qp_modify(503) failed, syndrome 0: Invalid argument"), "ucx_connection_failed"],
    ["ucp_context.c:1 UCX  WARN  network device 'mlx5_9:1' is not available, please use one or more of: 'eth0'(tcp)", "ucx_setting_unavailable"],
    ["nixl_cu12._bindings.nixlRemoteDisconnectError: NIXL_ERR_REMOTE_DISCONNECT", "nixl_peer_lost"],
    [glog("nixl_plugin_manager", "Failed to load plugin from /lib/libplugin_UCX.so: libucp.so.0: no such file"), "nixl_plugin_missing"],
    [glog("nixl_plugin_manager", "Failed to load plugin from /lib/libplugin_GDS.so: libcufile.so.0: no such file"), "nixl_plugin_skipped"],
    [glog("rdma_context", "Failed to query GID 4 on mlx5_0/1: No data available [61]"), "rdma_device_skipped"],
    [sglang("Scheduler watchdog timeout (self.watchdog_timeout=300)"), "engine_crashed"],
    ["ImportError: /opt/lib/a_transport.so: cannot open shared object file: No such file", "shared_library_missing"],
    [glog("ucx_utils", "ep 0x1: UCX error handling callback was invoked with status -25 (Connection reset by remote peer)", "I"), "nixl_peer_lost"],
    ["[ERROR] HCCL(41,):2027-01-02 [a.cc:9] 'device_ip' is not set correctly", "ascend_device_address_missing"],
    [vllm("core", "    assert req_id in self.requests"), "finished_request_unknown"],
    ["Thread 0x00007f00 (most recent call first):", "engine_crashed"],
    ["[host:41:0:41]  ucp_ep.c:9  Assertion `ep != NULL' failed", "engine_crashed"],
    [glog("rdma_context", "The buffer length exceeds device max_mr_size, shrink it to 1024", "W"), "memory_exceeds_device_limit"],
    ["ModuleNotFoundError: No module named 'nixl_cu13'", "library_missing"],
    ["[io] [error] ProcessOneCqe: [ROOT CAUSE] CQE error: wr_id=1 status=12(transport retry counter exceeded)", "rdma_path_broken"],
    ["[application] [error] RegisterRdmaMemoryRegion failed! addr:0x7f00, errno:22 (Invalid argument)", "memory_registration_failed"],
    [decodeFailed("Aborted by AbortReq."), "sglang_request_aborted"],
    [decodeFailed("Request 7 timed out after 300.0s in KVPoll.WaitingForInput"), "sglang_waiting_timeout"],
    [decodeFailed("Failed to get kvcache from prefill instance, it might be dead"), "sglang_transfer_failed"],
    [sglang("Prefill Failed to connect to bootstrap server: 500, no"), "sglang_registration_failed"],
    [sglang("Failed to get prefill server info: 404, Not Found"), "sglang_bootstrap_refused"],
    [sglang("Losing connection with prefill instance (bootstrap_addr: 192.0.2.10:8998), 3 requests affected"), "sglang_prefill_lost"],
    [`${sglang("Init")}\nzmq.error.ZMQError: No such device (addr='tcp://2001:db8::1:9000')`, "address_not_local"],
    [vllm("mooncake_connector", "req a: local blocks(3) less than remote blocks(4)!"), "block_counts_differ"],
    [vllm("scheduler", "Failing 1 request(s) due to KV load failure (failure_policy=fail)"), "kv_load_failed"],
  ])("%s", async (line, code) => expect(await codesIn(line)).toEqual([code]));

  test.each([
    "WARNING 01-02 10:00:00 [nixl_utils.py:9] NIXL is not available",
    "WARNING 01-02 10:00:00 [a.py:9] ImportError: liba.so.1: cannot open shared object file",
    "WARNING 01-02 10:00:00 [import_utils.py:9] No module named 'mori'",
    glog("transfer_engine_impl", "Using cross-node NVLink transport (forced or no HCA detected)", "I"),
    vllm(
      "system_utils",
      "Found ulimit of 20000 and failed to automatically increase with error current limit exceeds maximum limit. This can cause fd limit errors like `OSError: [Errno 24] Too many open files`. Consider increasing with ulimit -n",
      "WARNING",
    ),
  ])("no alarm for: %s", async (line) => expect(await explain(line)).toEqual([]));

  test("NVLink is a fallback only after no device was found", async () => {
    const log = [
      "Topology discovery complete. Found 0 HCAs.",
      "Using cross-node NVLink transport (forced or no HCA detected)",
    ];
    expect(await codesIn(...log)).toEqual(["no_rdma_device", "nvlink_fallback"]);
  });

  test("a device without a GID is only a warning beside one that works", async () => {
    const opened = glog("rdma_context", "RDMA device: mlx5_0, LID: 0, GID: (GID_Index 3) 00:ff", "I");
    expect(await explain(noGid)).toMatchObject([{ code: "no_usable_gid", severity: "error" }]);
    expect(await explain(noGid, opened)).toMatchObject([{ code: "no_usable_gid", severity: "warning" }]);
  });
});

describe("a fix names the setting of the engine that wrote the log", () => {
  const retries = slice("transport retry counter exceeded");
  const refused = glog(
    "transfer_metadata_plugin",
    "SocketHandShakePlugin: connect()192.0.2.20:15001: Connection refused",
  );

  // biome-ignore format: one case a line
  test.each([
    [[sglang("Decode batch. #running-req: 1"), retries], "--disaggregation-ib-device", "device_name"],
    [[retries, "Prefill transfer failed for request rank=0"], "--disaggregation-ib-device", "device_name"],
    [[vllm("loggers", "Engine 000", "INFO"), retries], "device_name", "--disaggregation-ib-device"],
    [[retries], "device_name of kv_connector_extra_config (SGLang: --disaggregation-ib-device)", "UCX_"],
    [[ucx("ib_mlx5_log", "Transport retry count exceeded on mlx5_0:1/RoCE")], "UCX_NET_DEVICES", "MC_"],
    [["[io] [error] CQE error: status=12(transport retry counter exceeded)"], "MORI_RDMA_DEVICES", "MC_"],
    [[sglang("Init"), refused], "export SGLANG_HOST_IP", "VLLM_"],
    [[refused], "In SGLang, the variable is SGLANG_HOST_IP", "NIXL"],
    [[sglang("Page size mismatch: prefill server has page_size=1")], "--page-size", "--block-size"],
    [["Request a timed out after 480 seconds without being sent."], "VLLM_MOONCAKE_ABORT_REQUEST_TIMEOUT", "NIXL"],
    [["Releasing expired KV blocks for request a"], "kv_lease_duration", "MOONCAKE"],
  ])("%j", async (log, right, wrong) => {
    const [{ fix }] = await explain(...log);
    expect(fix).toContain(right);
    expect(fix).not.toContain(wrong);
  });

  test("SGLang's bootstrap address is read from the error of its HTTP client", async () => {
    const line = sglang(
      "Error fetching prefill info from bootstrap: HTTPConnectionPool(host='192.0.2.10', port=8998): no",
    );
    expect(await explain(line)).toMatchObject([{ addresses: ["192.0.2.10:8998"] }]);
  });
});

describe("causes and symptoms", () => {
  test("a symptom alone says that it is one", async () => {
    const findings = await explain(decodeFailed("Failed due to an unknown reason from another rank"));
    expect(findings).toMatchObject([{ symptom: true }]);
    expect(words(findings)).toMatch(/This is a symptom/);
    expect(words(findings)).not.toMatch(/HOST_IP/);
  });

  test("once the log shows the cause, its symptoms suggest nothing else", async () => {
    const findings = await explain(
      glog("rdma_context", "DMA BUF supported required for GPU RDMA without nvidia-peermem"),
      glog("rdma_transport", "RdmaTransport: No available RNIC"),
      vllm("mooncake_connector", "pulling kv_caches for ['a'] failed: Mooncake transfer engine returned -1"),
    );
    expect(findings).toMatchObject([
      { code: "gpu_direct_missing", symptom: false },
      { code: "rdma_device_unusable", follows: ["gpu_direct_missing"] },
      { code: "decode_address_unreachable" },
    ]);
    expect(words(findings)).not.toMatch(/HOST_IP|GID_INDEX|ibv_devinfo/);
  });

  test("a cause that rests on what the log does not show says so", async () => {
    const error = "zmq.error.ZMQError: No such device (addr='tcp://2001:db8::10:21001')";
    const [doubtful] = await explain(error);
    const [certain] = await explain("Creating v1 connector with name: P2pNcclConnector", error);
    expect(doubtful.message).toMatch(/^If the connector is P2P NCCL, which the log does not show: /);
    expect(certain.message).toMatch(/^P2P NCCL has no IPv6/);
  });
});

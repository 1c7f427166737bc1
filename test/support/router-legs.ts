// The legs that other routers and the engines' own proxies build, written out from their source.

const prefill = { do_remote_decode: true, do_remote_prefill: false };
const decode = { do_remote_decode: false, do_remote_prefill: true };
const noBlocks = { remote_engine_id: null, remote_block_ids: null };
const unaddressed = { ...prefill, ...noBlocks, remote_host: null, remote_port: null };
const transfer_id = "tx-1";
const zmq = (host) => `host:${host},handshake:6301,notify:61005`;
const addressedId = `___prefill_addr_${zmq("192.0.2.1")}___decode_addr_${zmq("192.0.2.2")}_${"a".repeat(32)}`;
const address = { remote_host: "192.0.2.1", remote_handshake_port: 6301, remote_notify_port: 61005 };
const pinned = { remote_dp_rank: 0, remote_dp_rank_override: true, tp_size: 8, remote_dp_size: 1 };
const twoNodes = { remote_dp_rank: 11, remote_dp_size: 16, remote_dp_size_local: 8, tp_size: 1 };
const remote_hosts = ["192.0.2.1", "192.0.2.3"];
const blocks = { remote_engine_id: "e", remote_block_ids: [[1, 2]] };
const moriioReply = { ...decode, ...address, ...pinned, ...blocks, transfer_id, remote_dp_size_local: 1 };
const sideChannel = { remote_engine_id: "e", remote_host: "192.0.2.1", remote_port: 5600, tp_size: 1 };
const nixlReply = { ...decode, ...sideChannel, ...blocks, remote_request_id: "r", remote_num_tokens: 20 };
const pushDecode = { ...decode, ...sideChannel, remote_request_id: "r" };
const offloaded = { remote_kv_source: { kv_request_id: "r", remote_host: "192.0.2.4", remote_port: 7777 } };
const bootstrap = { remote_bootstrap_addr: "http://192.0.2.1:8998", remote_engine_id: "e", transfer_id };
const room = { bootstrap_host: "192.0.2.1", bootstrap_port: 8998, bootstrap_room: 2 ** 62 };
const llmdWrite = { ...unaddressed, ...address, ...pinned, transfer_id };
const routerWrite = { ...noBlocks, transfer_id, remote_dp_size: 8, remote_tp_size: 1, remote_dp_rank: 3 };

const legsOf = (connector, mode, rows) =>
  rows.map(([sender, leg, params, requestId]) => ({ connector, mode, sender, leg, params, requestId }));

export const routerLegs = [
  ...legsOf("nixl", undefined, [
    ["vllm-router and vLLM's toy proxy", "prefill", { ...unaddressed, transfer_id }],
    ["vLLM's toy proxy", "decode", { ...nixlReply, transfer_id }],
    ["SMG", "prefill", prefill],
    ["llm-d", "prefill", unaddressed],
    ["llm-d with an offloaded prefix", "prefill", { ...unaddressed, ...offloaded }],
    ["llm-d without a prefill", "decode", offloaded],
    ["every router", "decode", nixlReply],
    ["vLLM's multi-turn proxy", "prefill", { ...nixlReply, ...prefill }],
  ]),
  ...legsOf("nixl-push", undefined, [
    ["vllm-router", "prefill", { ...unaddressed, transfer_id }],
    ["vllm-router", "decode", { ...pushDecode, transfer_id }],
    ["vLLM's push proxy", "prefill", unaddressed],
    ["vLLM's push proxy", "decode", { ...pushDecode, pp_size: 1 }],
  ]),
  ...legsOf("mooncake", undefined, [
    ["every router", "prefill", { ...prefill, transfer_id }],
    ["every router", "decode", { ...decode, ...bootstrap }],
  ]),
  ...legsOf("moriio", "write", [
    ["vllm-router and vLLM's toy proxy", "prefill", { ...prefill, ...routerWrite }, addressedId],
    ["vllm-router and vLLM's toy proxy", "decode", { ...decode, ...routerWrite }, addressedId],
    ["llm-d", "prefill", llmdWrite],
    ["llm-d with a rank from its picker", "prefill", { ...llmdWrite, remote_dp_rank: 2 }],
    ["llm-d on two nodes", "prefill", { ...llmdWrite, ...twoNodes, remote_hosts }],
    ["llm-d with hosts and no local size", "prefill", { ...llmdWrite, remote_dp_size: 16, remote_hosts }],
    ["llm-d", "decode", moriioReply],
    ["llm-d on two nodes", "decode", { ...moriioReply, ...twoNodes, remote_hosts }],
    [
      "llm-d with both legs at once",
      "decode",
      {
        ...moriioReply,
        remote_block_ids: [],
        remote_port: 6301,
        remote_request_id: "r",
        is_request_leader: true,
      },
    ],
  ]),
  ...legsOf("moriio", "read", [
    ["vllm-router", "prefill", { ...prefill, ...noBlocks, transfer_id, remote_dp_size: 8 }, addressedId],
    ["vllm-router", "decode", moriioReply, addressedId],
    ["vllm-router on two nodes", "decode", { ...moriioReply, ...twoNodes }, addressedId],
    ["vLLM's toy proxy", "decode", { ...decode, ...routerWrite, ...blocks, tp_size: 1 }, addressedId],
    ["llm-d", "prefill", unaddressed],
    ["llm-d", "decode", { ...moriioReply, transfer_id: "sidecar-r" }],
  ]),
  ...legsOf("ascend", undefined, [
    ["vllm-ascend's proxy", "prefill", unaddressed],
    ["vllm-router", "prefill", { ...unaddressed, transfer_id }],
  ]),
  ...legsOf("sglang", undefined, [
    ["llm-d and SMG", "prefill", room],
    ["llm-d over IPv6", "decode", { ...room, bootstrap_host: "2001:db8::1" }],
    ["sglang-router without a port", "decode", { ...room, bootstrap_port: null }],
    [
      "sglang-router with a batch",
      "decode",
      { bootstrap_host: ["p", "p"], bootstrap_port: [null, null], bootstrap_room: [1, 2] },
    ],
  ]),
];

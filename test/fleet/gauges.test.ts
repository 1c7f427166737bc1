import { once } from "node:events";
import { createServer } from "node:http";
import { expect, test } from "vitest";
import { systemClock } from "../../src/clock.ts";
import { GaugeReader } from "../../src/fleet/gauges.ts";
import { engineOf, placerOf } from "../placement/rig.ts";

const twoRanks = `# HELP vllm:num_requests_waiting Number of requests waiting.
vllm:num_requests_running{engine="0",model_name="m"} 3.0
vllm:num_requests_running{engine="1",model_name="m"} 0.0
vllm:num_requests_waiting{engine="0",model_name="m"} 4.0
vllm:num_requests_waiting{engine="1",model_name="m"} 0.0
vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} 4.0
vllm:kv_cache_usage_perc{engine="0",model_name="m"} 0.75
vllm:kv_cache_usage_perc{engine="1",model_name="m"} 0.25
vllm:cache_config_info{block_size="16",engine="0",kv_cache_size_tokens="None",num_gpu_blocks="1000"} 1.0
vllm:cache_config_info{block_size="16",engine="1",kv_cache_size_tokens="None",num_gpu_blocks="1000"} 1.0
`;

/** Rank 0 has two leases, of which one starts and ends during the read. Only the other has sent its leg from here. */
async function gaugesFrom(text, dp_size, owned_by = "vllm", path = "/metrics") {
  const models = JSON.stringify({ data: [{ id: "m", owned_by }] });
  const server = createServer(({ url }, response) => {
    if (url === path) claim().end();
    response.end(url === "/v1/models" ? models : url === path ? text : "");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const engine = engineOf("prefill", 0, { url: `http://127.0.0.1:${server.address().port}`, dp_size });
  const claim = () => placerOf(systemClock, [engine]).claim(engine.ranks[0].id);
  claim();
  engine.ranks[0].progress.add({ sentAt: 0 });
  await engine.models.read(undefined);
  await new GaugeReader(systemClock, engine, undefined).read();
  await engine.connections.dispatcher.destroy();
  server.close();
  return engine.ranks.map(({ gauges }) => gauges);
}

test("each rank has its own gauges, in which our own legs are not foreign", async () => {
  expect(await gaugesFrom(twoRanks, 2)).toEqual([
    { running: 3, waiting: 4, queued: 4, foreignLegs: 6, unclaimedLegs: 5, kvUsage: 0.75, cacheTokens: 8000 },
    { running: 0, waiting: 0, queued: 0, foreignLegs: 0, unclaimedLegs: 0, kvUsage: 0.25, cacheTokens: 8000 },
  ]);
});

test("ranks that the proxy does not know of count as one", async () => {
  expect(await gaugesFrom(twoRanks, 1)).toEqual([
    {
      running: 3,
      waiting: 4,
      queued: 4,
      foreignLegs: 6,
      unclaimedLegs: 5,
      kvUsage: 0.5,
      cacheTokens: 16_000,
    },
  ]);
});

test("metrics of another kind give none", async () => {
  expect(await gaugesFrom("other_total 1\n", 1)).toEqual([undefined]);
});

const sglangLoads = JSON.stringify({
  loads: [
    { dp_rank: 0, num_running_reqs: 3, num_waiting_reqs: 4, token_usage: 0.75, queues: { waiting: 1 } },
    { dp_rank: 1, num_running_reqs: 0, num_waiting_reqs: 0, token_usage: 0.25, queues: { waiting: 0 } },
  ].map((load) => ({ ...load, max_total_num_tokens: 8000 })),
});
const sglangMetrics = `sglang:num_running_reqs{dp_rank="0",priority="",tp_rank="0"} 3.0
sglang:num_running_reqs{dp_rank="0",priority="",tp_rank="1"} 3.0
sglang:num_running_reqs{dp_rank="0",priority="5",tp_rank="0"} 2.0
sglang:num_running_reqs{dp_rank="1",priority="",tp_rank="0"} 0.0
sglang:num_queue_reqs{dp_rank="0"} 1.0
sglang:num_decode_prealloc_queue_reqs{dp_rank="0"} 2.0
sglang:num_decode_transfer_queue_reqs{dp_rank="0"} 1.0
sglang:token_usage{dp_rank="0"} 0.75
sglang:token_usage{dp_rank="1"} 0.25
sglang:max_total_num_tokens{dp_rank="0"} 8000.0
sglang:max_total_num_tokens{dp_rank="1"} 8000.0
sglang:max_total_num_tokens_swa{dp_rank="1"} 99000.0
`;

test.for([
  ["/v1/loads", sglangLoads],
  ["/metrics", sglangMetrics],
])("SGLang's load is read from %s", async ([path, text]) => {
  const busy = { running: 3, waiting: 4, queued: 1, foreignLegs: 6, unclaimedLegs: 5 };
  const idle = { running: 0, waiting: 0, queued: 0, foreignLegs: 0, unclaimedLegs: 0 };
  expect(await gaugesFrom(text, 2, "sglang", path)).toEqual([
    { ...busy, kvUsage: 0.75, cacheTokens: 8000 },
    { ...idle, kvUsage: 0.25, cacheTokens: 8000 },
  ]);
  expect(await gaugesFrom(text, 1, "sglang", path)).toEqual([{ ...busy, kvUsage: 0.5, cacheTokens: 16_000 }]);
});

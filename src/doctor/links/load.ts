// How busy an engine says that it is.

import { z } from "zod";
import type { Engine } from "../../fleet/engine.ts";
import { EngineMetrics } from "../../fleet/engine-metrics.ts";

export interface Load {
  readonly running: number;
  /** Requests that wait for the engine itself. Those that wait for a peer are left out, where it tells them apart. */
  readonly queued: number;
  /** Whether it spreads requests over ranks that the proxy does not know of. */
  readonly hasHiddenRanks: boolean;
}

const count = z.number().catch(0);
const sglangLoads = z.object({
  loads: z
    .array(
      z.object({ num_running_reqs: z.number(), queues: z.object({ waiting: count, prealloc_ready: count }) }),
    )
    .min(1),
});

/** Undefined means unknown, and never idle. */
export async function readLoad(engine: Engine, authorization: string | undefined): Promise<Load | undefined> {
  const metrics = await EngineMetrics.of(engine, authorization);
  return (metrics && loadIn(metrics, engine)) ?? readSglangLoad(engine, authorization);
}

function loadIn(metrics: EngineMetrics, { ranks }: Engine): Load | undefined {
  const running = metrics.sum("vllm:num_requests_running") ?? metrics.sum("sglang:num_running_reqs");
  const sglangQueued = metrics.sum("sglang:num_queue_reqs");
  const queued =
    metrics.sum("vllm:num_requests_waiting_by_reason", { reason: "capacity" }) ??
    metrics.sum("vllm:num_requests_waiting") ??
    (sglangQueued === undefined
      ? undefined
      : sglangQueued + (metrics.sum("sglang:num_decode_prealloc_queue_reqs") ?? 0));
  if (running === undefined || queued === undefined) return undefined;
  return {
    running,
    queued,
    hasHiddenRanks: metrics.samples("vllm:num_requests_running").length > ranks.length,
  };
}

/** SGLang has no `/metrics` by default, and always has this route. */
async function readSglangLoad({ connections }: Engine, authorization: string | undefined) {
  const reply = await connections.probe("/v1/loads", { authorization }).catch(() => {});
  return sglangLoads.safeParse(reply?.json).data?.loads.reduce<Load>(
    ({ running, queued }, { num_running_reqs, queues }) => ({
      running: running + num_running_reqs,
      queued: queued + queues.waiting + queues.prealloc_ready,
      hasHiddenRanks: false,
    }),
    { running: 0, queued: 0, hasHiddenRanks: false },
  );
}

// Reads an SGLang engine's load. It always serves /v1/loads, and has /metrics only with --enable-metrics.

import { z } from "zod";
import type { Engine, Reading } from "./engine.ts";
import { EngineMetrics } from "./engine-metrics.ts";
import type { Census } from "./progress.ts";

const count = z.number().catch(0);
const rankLoad = z.object({
  dp_rank: count,
  num_running_reqs: z.number(),
  /** It includes those that wait for a peer. */
  num_waiting_reqs: z.number(),
  token_usage: z.number().optional().catch(undefined),
  max_total_num_tokens: count,
  queues: z.object({ waiting: count, retracted: count, prealloc_ready: count }).catch({
    waiting: 0,
    retracted: 0,
    prealloc_ready: 0,
  }),
});
const report = z.object({ loads: z.array(rankLoad).min(1) });

type RankLoad = z.infer<typeof rankLoad>;

// Releases differ in which of these they have.
const queuesForPeers = ["prefill_bootstrap", "prefill_prealloc", "decode_prealloc", "decode_transfer"];

/** A guard passes on only `/metrics`, which also needs no key. */
function loadsIn(metrics: EngineMetrics): RankLoad[] {
  // The total has an empty priority, and the processes of one rank repeat each other.
  const samplesOf = (name: string) =>
    metrics.samples(`sglang:${name}`).filter(({ labels }) => !labels.priority);
  const ranks = new Set(samplesOf("num_running_reqs").map(({ labels }) => labels.dp_rank));
  return Array.from(ranks, (rank) => {
    const read = (name: string) =>
      samplesOf(name).reduce(
        (most, { labels, value }) => (labels.dp_rank === rank ? Math.max(most, value) : most),
        0,
      );
    const waiting = read("num_queue_reqs");
    return {
      dp_rank: Number(rank ?? 0),
      num_running_reqs: read("num_running_reqs"),
      num_waiting_reqs: queuesForPeers.reduce((sum, queue) => sum + read(`num_${queue}_queue_reqs`), waiting),
      token_usage: read("token_usage"),
      max_total_num_tokens: read("max_total_num_tokens"),
      queues: { waiting, retracted: 0, prealloc_ready: 0 },
    };
  });
}

const total = (loads: readonly RankLoad[], read: (load: RankLoad) => number) =>
  loads.reduce((sum, load) => sum + read(load), 0);

function censusOf(loads: readonly RankLoad[]): Census {
  const hasUsage = loads.every(({ token_usage }) => token_usage !== undefined);
  return {
    // Its count of tokens rises only when a request ends, and so shows no step.
    tokens: undefined,
    running: total(loads, (load) => load.num_running_reqs),
    waiting: total(loads, (load) => load.num_waiting_reqs),
    queued: total(loads, ({ queues }) => queues.waiting + queues.retracted + queues.prealloc_ready),
    kvUsage: hasUsage ? total(loads, (load) => load.token_usage ?? 0) / loads.length : undefined,
  };
}

export async function readSglang(
  engine: Engine,
  authorization: string | undefined,
): Promise<Reading | undefined> {
  const reply = await engine.connections.probe("/v1/loads", { authorization }).catch(() => {});
  if (!reply) return undefined;
  const loads =
    report.safeParse(reply.json).data?.loads ??
    loadsIn((await EngineMetrics.of(engine, authorization)) ?? new EngineMetrics(""));
  const { ranks } = engine;
  // An engine with one known rank may have more, and balances them by itself.
  const byRank = Map.groupBy(loads, ({ dp_rank }) => (ranks.length === 1 ? 0 : dp_rank));
  return {
    censuses: Object.fromEntries(byRank.entries().map(([rank, own]) => [rank, censusOf(own)])),
    cacheTokens: total(loads, (load) => load.max_total_num_tokens) / byRank.size || undefined,
    kvCounters: undefined,
  };
}

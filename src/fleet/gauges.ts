// Keeps each rank's load, progress and cache size up to date from what its engine reports.

import type { Clock } from "../clock.ts";
import type { Engine, Gauges, KvCounters, Rank, Reading } from "./engine.ts";
import { EngineMetrics } from "./engine-metrics.ts";
import type { Census } from "./progress.ts";
import { readSglang } from "./sglang-load.ts";

const retryMs = 5000;

export class GaugeReader {
  readonly #clock: Clock;
  readonly #engine: Engine;
  readonly #source: () => Promise<Reading | undefined>;
  #nextAt = 0;

  /** `source` is the engines' key, or else gives a reading that begins after it is called. */
  constructor(
    clock: Clock,
    engine: Engine,
    source: string | undefined | (() => Promise<Reading | undefined>),
  ) {
    this.#clock = clock;
    this.#engine = engine;
    this.#source = typeof source === "function" ? source : () => readFrom(engine, source);
  }

  /** Does nothing while a read is under way, or for a while after one that found no gauges. */
  async read(): Promise<void> {
    if (this.#clock.now() < this.#nextAt) return;
    this.#nextAt = Number.POSITIVE_INFINITY;
    const engine = this.#engine;
    const startedAt = this.#clock.now();
    const before = engine.ranks.map((rank) => ({
      rank,
      ended: rank.progress.ended,
      released: rank.claims.legsEver - rank.claims.legs,
      endCensus: rank.progress.startCensus(startedAt),
    }));
    const reading = await this.#source();
    for (const { rank, ended, released, endCensus } of before) {
      const census = reading?.censuses[rank.rank];
      endCensus(census);
      // Any leg of ours that was open at some time during the read may be in the engine's count.
      const legs = { sent: rank.progress.sent - ended, claimed: rank.claims.legsEver - released };
      rank.gauges = census && gaugesOf(census, reading?.cacheTokens, legs);
    }
    engine.kvCounters = reading?.kvCounters;
    const isOfUse = engine.kvCounters || engine.ranks.some(({ gauges }) => gauges);
    this.#nextAt = isOfUse ? 0 : this.#clock.now() + retryMs;
  }
}

async function readFrom(engine: Engine, authorization: string | undefined): Promise<Reading | undefined> {
  const listeners = engine.readingListeners.splice(0);
  const reading = await (engine.models.owner === "sglang" ? readSglang : readVllm)(engine, authorization);
  for (const listener of listeners) listener(reading);
  return reading;
}

async function readVllm(engine: Engine, authorization: string | undefined): Promise<Reading | undefined> {
  const metrics = await EngineMetrics.of(engine, authorization);
  return (
    metrics && {
      censuses: Object.fromEntries(engine.ranks.map((rank) => [rank.rank, censusOf(rank, metrics)])),
      cacheTokens: cacheTokensOf(engine, metrics),
      kvCounters: engine.role === "decode" ? kvCountersOf(metrics) : undefined,
    }
  );
}

const total = (values: readonly number[]) =>
  values.length > 0 ? values.reduce((sum, value) => sum + value) : undefined;

function censusOf({ engine, rank }: Rank, metrics: EngineMetrics): Census {
  // An engine with one known rank may have more, and balances them by itself.
  const valuesOf = (name: string, reason?: string) =>
    metrics
      .samples(`vllm:${name}`)
      .filter(({ labels }) => engine.ranks.length === 1 || labels.engine === String(rank))
      .filter(({ labels }) => !reason || labels.reason === reason)
      .map(({ value }) => value);
  const usages = [...valuesOf("kv_cache_usage_perc"), ...valuesOf("gpu_cache_usage_perc")];
  const usage = total(usages);
  const waiting = total(valuesOf("num_requests_waiting"));
  return {
    tokens: total(valuesOf("generation_tokens_total")),
    running: total(valuesOf("num_requests_running")),
    waiting,
    queued: total(valuesOf("num_requests_waiting_by_reason", "capacity")) ?? waiting,
    kvUsage: usage && usage / usages.length,
  };
}

function gaugesOf(
  { running, waiting, queued, kvUsage }: Census,
  cacheTokens: number | undefined,
  { sent, claimed }: { sent: number; claimed: number },
): Gauges | undefined {
  const hasRequests = (running ?? waiting) !== undefined;
  if (!hasRequests && kvUsage === undefined && !cacheTokens) return undefined;
  const beyond = (own: number) =>
    hasRequests ? Math.max(0, (running ?? 0) + (waiting ?? 0) - own) : undefined;
  return {
    running: running ?? 0,
    waiting: waiting ?? 0,
    queued: queued ?? 0,
    foreignLegs: beyond(sent),
    unclaimedLegs: beyond(claimed),
    kvUsage,
    cacheTokens,
  };
}

export function kvCountersOf(metrics: EngineMetrics | undefined): KvCounters | undefined {
  const tokensFrom = (source: string) => metrics?.sum("vllm:prompt_tokens_by_source_total", { source });
  const computed = tokensFrom("local_compute");
  if (computed === undefined) return undefined;
  const failedTransfers = metrics?.sum("vllm:nixl_num_failed_transfers_total");
  return { computed, transferred: tokensFrom("external_kv_transfer") ?? 0, failedTransfers };
}

function cacheTokensOf({ ranks, blockSize }: Engine, metrics: EngineMetrics): number | undefined {
  const series = metrics.samples("vllm:cache_config_info");
  const { kv_cache_size_tokens, num_gpu_blocks, block_size } = series[0]?.labels ?? {};
  const tokensPerBlock = Math.max(Number(block_size), blockSize.best?.min ?? 0);
  // The first is for one rank. The blocks are those of all ranks, in every series.
  const tokens = Number(kv_cache_size_tokens) * series.length || Number(num_gpu_blocks) * tokensPerBlock;
  return tokens > 0 ? tokens / ranks.length : undefined;
}

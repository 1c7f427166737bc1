// Keeps each rank's load and cache size up to date from vLLM's /metrics.

import type { Engine, Gauges, Rank } from "./engine.ts";
import { EngineMetrics } from "./engine-metrics.ts";

const retryMs = 5000;

export class GaugeReader {
  readonly #engine: Engine;
  readonly #authorization: string | undefined;
  #nextAt = 0;

  constructor(engine: Engine, authorization: string | undefined) {
    this.#engine = engine;
    this.#authorization = authorization;
  }

  /** Does nothing while a read is under way, or for a while after one that found no gauges. */
  async read(): Promise<void> {
    if (performance.now() < this.#nextAt) return;
    this.#nextAt = Number.POSITIVE_INFINITY;
    const engine = this.#engine;
    const before = engine.ranks.map((rank) => ({ rank, ended: rank.legsEver - rank.load }));
    const metrics = await EngineMetrics.of(engine, this.#authorization);
    // Any leg of ours that was open at some time during the read may be in the engine's count.
    for (const { rank, ended } of before)
      rank.gauges = metrics && gaugesOf(rank, metrics, rank.legsEver - ended);
    this.#nextAt = engine.ranks.some(({ gauges }) => gauges) ? 0 : performance.now() + retryMs;
  }
}

const total = (values: readonly number[]) => values.reduce((sum, value) => sum + value, 0);

function gaugesOf({ engine, rank }: Rank, metrics: EngineMetrics, ownLegs: number): Gauges | undefined {
  // An engine with one known rank may have more, and balances them by itself.
  const valuesOf = (name: string) =>
    metrics
      .samples(`vllm:${name}`)
      .filter(({ labels }) => engine.ranks.length === 1 || labels.engine === String(rank))
      .map(({ value }) => value);
  const waiting = valuesOf("num_requests_waiting");
  const requests = [...waiting, ...valuesOf("num_requests_running")];
  const usages = [...valuesOf("kv_cache_usage_perc"), ...valuesOf("gpu_cache_usage_perc")];
  const cacheTokens = cacheTokensOf(engine, metrics);
  if (requests.length + usages.length === 0 && !cacheTokens) return undefined;
  return {
    waiting: total(waiting),
    foreignLegs: requests.length > 0 ? Math.max(0, total(requests) - ownLegs) : undefined,
    kvUsage: usages.length > 0 ? total(usages) / usages.length : undefined,
    cacheTokens,
  };
}

function cacheTokensOf({ ranks, blockSize }: Engine, metrics: EngineMetrics): number | undefined {
  const series = metrics.samples("vllm:cache_config_info");
  const { kv_cache_size_tokens, num_gpu_blocks, block_size } = series[0]?.labels ?? {};
  const tokensPerBlock = Math.max(Number(block_size), blockSize.best?.min ?? 0);
  // The first is for one rank. The blocks are those of all ranks, in every series.
  const tokens = Number(kv_cache_size_tokens) * series.length || Number(num_gpu_blocks) * tokensPerBlock;
  return tokens > 0 ? tokens / ranks.length : undefined;
}

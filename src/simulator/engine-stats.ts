// An engine's prefix cache and counters, and what it shows of them.

import type { Core } from "./core.ts";
import type { Job } from "./job.ts";
import type { Json } from "./model.ts";
import type { Setup } from "./setup.ts";

const connectorClasses = {
  mooncake: "MooncakeConnector",
  moriio: "MoRIIOConnector",
  nixl: "NixlConnector",
  "nixl-push": "NixlPushConnector",
  ascend: "MooncakeConnectorV1",
  "ascend-layerwise": "MooncakeLayerwiseConnector",
  "p2p-nccl": "P2pNcclConnector",
};

const mostCached = 256;

export class EngineStats {
  readonly #engine: Setup;
  readonly #core: Core;
  readonly #startedAt = Date.now() / 1000;
  readonly #tokens = { local_compute: 0, local_cache_hit: 0, external_kv_transfer: 0 };
  readonly #cache: { prompt: string; kv: string; tokens: number; own: string }[] = [];

  constructor(engine: Setup, core: Core) {
    this.#core = core;
    this.#engine = engine;
  }

  get #blockSize(): number {
    return this.#engine.options.blockSize ?? 128;
  }

  /** Counts a prompt whose KV is in place. A cached one keeps the KV that it had, garbage included. */
  admit(
    job: Job,
    kv: string | undefined,
    isRemote: boolean,
  ): { kv: string | undefined; cachedTokens: number; writtenTokens: number } {
    const { tokens, kv: own } = job.prompt;
    if (kv === undefined) return { kv, cachedTokens: 0, writtenTokens: 0 };
    const { options, pace } = this.#engine;
    let cachedTokens = pace.cachedTokens;
    let kept = kv;
    if (options.cachesPrefixes) {
      const prompt = `${job.body.prompt},`;
      const hit = this.#cache.find((entry) => entry.prompt.startsWith(prompt));
      cachedTokens = hit ? Math.floor((tokens - 1) / this.#blockSize) * this.#blockSize : 0;
      if (hit?.own === own) kept = hit.kv;
      else if (this.#cache.push({ prompt, kv, tokens, own }) > mostCached) this.#cache.shift();
    }
    this.#tokens[isRemote ? "external_kv_transfer" : "local_compute"] += Math.max(0, tokens - cachedTokens);
    this.#tokens.local_cache_hit += cachedTokens;
    if (isRemote) return { kv: kept, cachedTokens: tokens, writtenTokens: 0 };
    const writtenTokens = Math.max(0, tokens - (tokens % this.#blockSize) - cachedTokens);
    return { kv: kept, cachedTokens, writtenTokens };
  }

  emptyCache(): void {
    this.#cache.length = 0;
  }

  metrics(): string {
    const { connector, labelledBlockSize, kvTokens: kvCapacity = 1_000_000 } = this.#engine.options;
    const lines = [`process_start_time_seconds ${this.#startedAt}`];
    if (connector === "sglang") return lines.join("\n");
    const mamba = labelledBlockSize ?? "None";
    const cache = `block_size="${labelledBlockSize ?? this.#blockSize}",cache_dtype="auto",mamba_block_size="${mamba}"`;
    lines.push(`vllm:cache_config_info{${cache},engine="0"} 1.0`);
    const { running, waiting, loading, kvTokens } = this.#core.gauges();
    lines.push(
      `vllm:num_requests_running{engine="0"} ${running}.0`,
      `vllm:num_requests_waiting{engine="0"} ${waiting}.0`,
      `vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} ${waiting - loading}.0`,
      `vllm:kv_cache_usage_perc{engine="0"} ${Math.min(1, kvTokens / kvCapacity)}`,
      `vllm:generation_tokens_total{engine="0"} ${this.#core.tokens}.0`,
    );
    for (const [source, count] of Object.entries(this.#tokens)) {
      lines.push(`vllm:prompt_tokens_by_source_total{engine="0",source="${source}"} ${count}.0`);
    }
    return `${lines.join("\n")}\n`;
  }

  /** SGLang's report of its load, which needs no flag. */
  loads(): Json {
    const { running, waiting, loading, kvTokens } = this.#core.gauges();
    const { kvTokens: capacity = 1_000_000 } = this.#engine.options;
    const load = {
      dp_rank: 0,
      num_running_reqs: running,
      num_waiting_reqs: waiting,
      token_usage: Math.min(1, kvTokens / capacity),
      max_total_num_tokens: capacity,
      queues: { waiting: waiting - loading, prealloc_ready: 0 },
    };
    return { loads: [load] };
  }

  serverInfo(): Json {
    const { options, ports } = this.#engine;
    const { connector, role, mode, devMode, apiKey, holdMs, isBidirectional } = options;
    if (connector === "sglang") {
      const bootstrap = ports.bootstrap ?? 8998;
      return {
        version: options.version,
        disaggregation_mode: role,
        disaggregation_bootstrap_port: bootstrap,
        page_size: this.#blockSize,
        api_key: apiKey,
      };
    }
    const kv_transfer_config = {
      kv_connector: connectorClasses[connector],
      kv_role: role === "prefill" ? "kv_producer" : "kv_consumer",
      kv_connector_extra_config:
        connector === "moriio"
          ? { read_mode: mode === "read" }
          : { kv_lease_duration: holdMs && holdMs / 1000, bidirectional_kv_xfer: isBidirectional },
    };
    return devMode && { vllm_config: { kv_transfer_config } };
  }
}

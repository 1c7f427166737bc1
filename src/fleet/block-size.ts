// What an engine's tokens per KV block are, from the best source that has spoken.

import type { BlockCount } from "../connectors/connector.ts";

export interface BlockSize {
  readonly min: number;
  /** Infinity while only a single block has been seen. */
  readonly max: number;
  readonly source:
    | "engine_reply"
    | "server_info"
    | "block_ids"
    | "cached_tokens"
    | "metric"
    | "doubtful_metric";
}

export const exactly = (size: number, source: BlockSize["source"]): BlockSize => ({
  min: size,
  max: size,
  source,
});

export class BlockSizeEvidence {
  /** The label of `vllm:cache_config_info`, which some versions leave stale. */
  metric: BlockSize | undefined;
  /** A size that the engine stated, or that was measured exactly. */
  stated: BlockSize | undefined;
  #min = 0;
  #max = Number.POSITIVE_INFINITY;

  /** k ids hold T tokens when (k - 1) × size < T ≤ k × size. */
  count({ ids, leastTokens, mostTokens, size }: BlockCount): void {
    if (size) {
      if (size !== this.stated?.min) this.stated = exactly(size, "engine_reply");
      return;
    }
    if (!ids || !leastTokens || !mostTokens) return;
    const min = Math.ceil(leastTokens / ids);
    const max = ids > 1 ? Math.floor((mostTokens - 1) / (ids - 1)) : Number.POSITIVE_INFINITY;
    if (min > max) return;
    // Replies that contradict the earlier ones come from an engine that has changed.
    const agrees = min <= this.#max && max >= this.#min;
    this.#min = agrees ? Math.max(min, this.#min) : min;
    this.#max = agrees ? Math.min(max, this.#max) : max;
  }

  get counted(): BlockSize | undefined {
    return this.#min > 0 ? { min: this.#min, max: this.#max, source: "block_ids" } : undefined;
  }

  get best(): BlockSize | undefined {
    const { metric, counted } = this;
    if (this.stated) return this.stated;
    if (!counted || !metric) return counted ?? metric;
    const isMetricOfUse = metric.source === "metric" || counted.max === Number.POSITIVE_INFINITY;
    return isMetricOfUse && admits(counted, metric) && counted.min < counted.max ? metric : counted;
  }

  /** Whether a better source has shown the metric to be wrong. */
  get isMetricStale(): boolean {
    const { best, metric } = this;
    return best !== undefined && metric !== undefined && !admits(best, metric);
  }
}

/** Whether the two can be the same size. */
export const admits = (one: BlockSize, other: BlockSize) => one.min <= other.max && other.min <= one.max;

export function describeSize({ min, max }: BlockSize): string {
  if (min === max) return String(min);
  return Number.isFinite(max) ? `${min} to ${max}` : `at least ${min}`;
}

export function sizeAsJson({ best, metric, isMetricStale }: BlockSizeEvidence) {
  if (!best) return null;
  const { min, max, source } = best;
  const bounds = { tokens: min === max ? min : null, min, max: Number.isFinite(max) ? max : null };
  return { ...bounds, source, metric: metric?.min ?? null, metric_is_stale: isMetricStale };
}

// What a decode engine's own counters say about a check.

import type { KvCounters } from "../../fleet/engine.ts";
import type { EngineMetrics } from "../../fleet/engine-metrics.ts";
import { kvCountersOf } from "../../fleet/gauges.ts";

/**
 * Where the KV of a fresh prompt came from. Other traffic only adds to the counters, so each can rule a
 * source out. Where neither does, the answer's own cached tokens or NIXL's count of failures decide.
 */
export function sourceOfKv(
  readings: readonly (EngineMetrics | undefined)[],
  promptTokens: number,
  cachedTokens: number | undefined,
): { source: "transfer" | "recompute" | undefined; evidence: string } {
  const [before, after] = readings.map(kvCountersOf);
  // Counters that an engine has yet to show stand at zero.
  const rise = (key: keyof KvCounters) => Number(after?.[key]) - Number(readings[0] && (before?.[key] ?? 0));
  const [moved, computed, failed] = [rise("transferred"), rise("computed"), rise("failedTransfers")];
  const most = promptTokens / 2;
  const hasCounters = moved >= 0 && computed >= 0;
  const counted = `the decode engine counted ${moved} tokens transferred and ${computed} computed, for a prompt of ${promptTokens}`;
  if (hasCounters && moved >= most && computed < most) return { source: "transfer", evidence: counted };
  if (hasCounters && moved < most && computed >= most) return { source: "recompute", evidence: counted };
  const cached = `the decode engine reported ${cachedTokens} cached tokens of a new prompt's ${promptTokens}`;
  if ((cachedTokens ?? 0) >= most) return { source: "transfer", evidence: cached };
  // Engines from before the counters may leave transferred tokens out of that count.
  if (hasCounters && cachedTokens !== undefined && computed >= most)
    return { source: "recompute", evidence: cached };
  if (hasCounters && moved >= most && failed >= 0) {
    return {
      source: failed > 0 ? "recompute" : "transfer",
      evidence: `${counted}, and ${failed} failed transfers`,
    };
  }
  const cause = hasCounters
    ? "other traffic blurs its counters"
    : "it has no vllm:prompt_tokens_by_source_total; try --enable-prompt-tokens-details";
  return {
    source: undefined,
    evidence: `nothing shows whether the decode engine recomputed the prompt: ${cause}`,
  };
}

// The standard OTEL_* variables for sampling and batching, which the trace SDK leaves to its caller.

import { diag } from "@opentelemetry/api";
import { getNumberFromEnv, getStringFromEnv } from "@opentelemetry/core";
import {
  AlwaysOffSampler,
  AlwaysOnSampler,
  ParentBasedSampler,
  type Sampler,
  TraceIdRatioBasedSampler,
} from "@opentelemetry/sdk-trace";

const samplers = new Map<string, () => Sampler>([
  ["always_on", () => new AlwaysOnSampler()],
  ["always_off", () => new AlwaysOffSampler()],
  ["traceidratio", () => new TraceIdRatioBasedSampler(getNumberFromEnv("OTEL_TRACES_SAMPLER_ARG") ?? 1)],
]);

/** Undefined leaves the SDK's default, which follows the caller and samples everything else. */
export function samplerFromEnvironment(): Sampler | undefined {
  const name = getStringFromEnv("OTEL_TRACES_SAMPLER")?.trim().toLowerCase();
  if (!name) return undefined;
  const rootName = name.replace(/^parentbased_/, "");
  const root = samplers.get(rootName)?.();
  if (!root) diag.warn(`OTEL_TRACES_SAMPLER is ignored. Use one of ${[...samplers.keys()].join(", ")}.`);
  return root && rootName !== name ? new ParentBasedSampler({ root }) : root;
}

export const batchingFromEnvironment = () => ({
  maxExportBatchSize: getNumberFromEnv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE"),
  maxQueueSize: getNumberFromEnv("OTEL_BSP_MAX_QUEUE_SIZE"),
  scheduledDelayMillis: getNumberFromEnv("OTEL_BSP_SCHEDULE_DELAY"),
  exportTimeoutMillis: getNumberFromEnv("OTEL_BSP_EXPORT_TIMEOUT"),
});

// Says once when a proxy of one process has run out of its core.

import { availableParallelism } from "node:os";
import { performance } from "node:perf_hooks";
import { type Clock, every } from "../clock.ts";
import type { Logger } from "../telemetry/log.ts";

const spanMs = 10_000;
const fullShare = 0.9;

export function watchCore(clock: Clock, logger: Logger): void {
  let before = performance.eventLoopUtilization();
  const stop = every(clock, spanMs, () => {
    const now = performance.eventLoopUtilization();
    const { utilization } = performance.eventLoopUtilization(now, before);
    before = now;
    if (utilization < fullShare) return;
    stop();
    const fix = availableParallelism() > 1 ? "Add --workers auto" : "Give it more cores and --workers auto";
    logger.warn(`The proxy's one core is its limit, which delays tokens. ${fix}, or run more replicas.`);
  });
}

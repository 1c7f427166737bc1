// What a request does when it fails for want of an engine: it waits, if one is expected back.

import type { Engine } from "../fleet/engine.ts";
import { checkIntervalMs } from "../fleet/monitor.ts";
import type { Call } from "./call.ts";
import type { Failover } from "./failover.ts";
import { waitUntil } from "./queue.ts";

// A silent engine will finish what it is sent, so it is waited for as long as it is expected back.
// One that has ended may not return at all.
const restartPatienceMs = 60_000;

/** Resolves to whether another attempt is worth making. */
export async function waitForEngine(call: Call, failover: Failover): Promise<boolean> {
  const { fleet, deadlines } = call.services;
  const startedAt = performance.now();
  const isGiven = Number.isFinite(deadlines.queue);
  const leftMs = (isGiven ? deadlines.queue : restartPatienceMs) - failover.outageMs;
  const isExpected = (now: number) => {
    const isWorthIt = (engine: Engine) =>
      failover.couldUse(engine) && (now - startedAt < leftMs || (engine.outage === "silent" && !isGiven));
    return fleet.expectsBack(isWorthIt, now);
  };
  if (!isExpected(startedAt) || (call.record.queue_ms ?? 0) >= deadlines.queue) return false;
  const hasReturned = ({ usable, usableAt }: Engine) => usable && usableAt >= startedAt;
  await waitUntil(call, (now) => fleet.engines.some(hasReturned) || !isExpected(now));
  failover.outageMs += performance.now() - startedAt;
  return true;
}

/** Resolves to whether an attempt that began at `startedAt` failed in an engine's outage, once checks can tell. */
export async function waitForDiagnosis(call: Call, startedAt: number): Promise<boolean> {
  const { engines } = call.services.fleet;
  const [failedAt, spanMs] = [performance.now(), 2 * checkIntervalMs];
  const isExplained = () => engines.some(({ lostAt }) => lostAt > startedAt - spanMs);
  const isChecked = (now: number) =>
    now > failedAt + spanMs && engines.every(({ outage, heardAt }) => outage || heardAt > failedAt);
  if (!isExplained()) await waitUntil(call, (now) => isExplained() || isChecked(now));
  return isExplained();
}

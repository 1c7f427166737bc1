// What a request does when it fails for want of an engine: it waits, if one is expected back.

import type { Engine } from "../fleet/engine.ts";
import { checkIntervalMs } from "../fleet/monitor.ts";
import { couldServe } from "../pool/availability.ts";
import type { Candidate } from "../pool/balancer.ts";
import { waitUntil } from "../request/queue.ts";
import type { Request } from "../request/request.ts";

// A silent or paused engine will finish what it is sent, so it is waited for as long as it is expected back.
// One that has ended may not return at all.
const restartPatienceMs = 60_000;

/** Resolves to how long it waited, or to nothing if no engine is worth waiting for. `waitedMs` is earlier waits. */
export async function waitForEngine(
  request: Request,
  candidates: readonly Candidate[],
  waitedMs: number,
): Promise<number | undefined> {
  const { clock, deadlines, pools } = request.services;
  const startedAt = clock.now();
  const isGiven = Number.isFinite(deadlines.queue);
  const leftMs = (isGiven ? deadlines.queue : restartPatienceMs) - waitedMs;
  const isWorthIt = ({ health }: Engine, now: number) =>
    now - startedAt < leftMs ||
    ((health.outage ? health.outage.kind === "silent" : health.pause !== undefined) && !isGiven);
  const isExpected = (now: number) =>
    candidates.some(({ pool, demand }) =>
      pool.fleet.expectsBack((engine) => couldServe(pool, demand, engine) && isWorthIt(engine, now)),
    );
  if (!isExpected(startedAt) || (request.queuedMs ?? 0) >= deadlines.queue) return undefined;
  await waitUntil(
    request,
    (now) => pools.some(({ fleet }) => fleet.hasGainedEngine(startedAt)) || !isExpected(now),
  );
  return clock.now() - startedAt;
}

/** Resolves to whether an attempt that began at `startedAt` failed in an engine's outage, once checks can tell. */
export async function waitForDiagnosis(
  request: Request,
  engines: readonly Engine[],
  startedAt: number,
): Promise<boolean> {
  const [failedAt, spanMs] = [request.services.clock.now(), 2 * checkIntervalMs];
  const isExplained = () => engines.some(({ health }) => health.lostAt > startedAt - spanMs);
  const isChecked = (now: number) =>
    now > failedAt + spanMs && engines.every(({ health }) => health.outage || health.heardAt > failedAt);
  if (!isExplained()) await waitUntil(request, (now) => isExplained() || isChecked(now));
  return isExplained();
}

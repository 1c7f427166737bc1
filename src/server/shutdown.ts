import type { Server } from "node:http";
import { Server as Listener } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { Services } from "../exchange/services.ts";
import { Fault } from "../faults/fault.ts";
import type { Status } from "./status-routes.ts";

// Time for error events to go out, and for legs that are safe to close to be closed in order.
const lastWordsMs = 500;

export interface ShutdownPlan {
  readonly delayMs: number;
  readonly drainMs: number;
  /** Closes the other listeners along with the main one, so that a successor can start during the drain. */
  freePorts(): void;
}

export async function shutDown(
  server: Server,
  { watchdog, fleet, connector, callbacks, admission, replyBudget, logger }: Services,
  status: Status,
  { delayMs, drainMs, freePorts }: ShutdownPlan,
  hurry: AbortSignal,
): Promise<void> {
  status.isStopping = true;
  logger.info({ delay_ms: delayMs, drain_ms: drainMs }, "stopping");
  await waitUntil(() => hurry.aborted, delayMs);
  const drainEnds = performance.now() + drainMs;
  if (connector.order === "decode first") {
    // Decode engines must still be able to call back, also for the requests that are queued.
    await waitUntil(() => callbacks.size + admission.queued === 0 || hurry.aborted, drainMs);
  }
  // HTTP's own `close` would also cut finished replies that callers are still reading.
  Listener.prototype.close.call(server);
  freePorts();
  const isDrained = () => watchdog.size === 0 && replyBudget.held === 0;
  await waitUntil(() => isDrained() || hurry.aborted, drainEnds - performance.now());
  // Waiting once drained would let in a request on a kept connection, only to cut its answer short.
  if (!isDrained()) {
    watchdog.stopAll(
      new Fault("no_engine_available", "The proxy stopped before this request ended (--drain-timeout)."),
    );
    await waitUntil(isDrained, lastWordsMs);
  }
  if (watchdog.size > 0)
    logger.warn({ legs: watchdog.size }, "closing unfinished legs; raise --drain-timeout");
  server.closeAllConnections();
  await fleet.stop();
}

async function waitUntil(condition: () => boolean, limitMs: number): Promise<void> {
  const deadline = performance.now() + limitMs;
  do await sleep(20);
  while (!condition() && performance.now() < deadline);
}

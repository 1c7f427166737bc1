// Stops the proxy without failing a request that has time to end.

import type { Server } from "node:http";
import { Server as Listener } from "node:net";
import { pollUntil } from "../clock.ts";
import { Fault } from "../faults/fault.ts";
import type { Services } from "../request/services.ts";
import type { Status } from "./status-routes.ts";

// Time for error events to go out, and for legs that are safe to close to be closed in order.
const lastWordsMs = 500;

export interface ShutdownPlan {
  readonly delayMs: number;
  readonly drainMs: number;
  /** Called as the main listener closes. */
  readonly onClosing?: (() => void) | undefined;
}

export async function shutDown(
  server: Server,
  { clock, watchdog, pools, callbacks, admission, replyBudget, logger }: Services,
  status: Status,
  { delayMs, drainMs, onClosing }: ShutdownPlan,
  hurry: AbortSignal,
): Promise<void> {
  status.isStopping = true;
  await pollUntil(clock, () => hurry.aborted, delayMs);
  const drainEnds = clock.now() + drainMs;
  if (pools.some(({ connector }) => connector.order.kind === "decode first")) {
    // Decode engines must still be able to call back, also for the requests that are queued.
    await pollUntil(clock, () => callbacks.size + admission.queued === 0 || hurry.aborted, drainMs);
  }
  // HTTP's own `close` would also cut finished replies that callers are still reading.
  Listener.prototype.close.call(server);
  onClosing?.();
  const isDrained = () => watchdog.size === 0 && replyBudget.buffered === 0;
  await pollUntil(clock, () => isDrained() || hurry.aborted, drainEnds - clock.now());
  // Waiting once drained would let in a request on a kept connection, only to cut its answer short.
  if (!isDrained()) {
    watchdog.stopAll(
      new Fault("no_engine_available", "The proxy stopped before this request ended (--drain-timeout)."),
    );
    await pollUntil(clock, isDrained, lastWordsMs);
  }
  if (watchdog.size > 0)
    logger.warn({ legs: watchdog.size }, "closing unfinished legs; raise --drain-timeout");
  server.closeAllConnections();
}

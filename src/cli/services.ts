// Builds what every request shares.

import { ByteBudget } from "../api/byte-budget.ts";
import { toMs } from "../config/values.ts";
import type { Connector } from "../connectors/connector.ts";
import { Callbacks } from "../exchange/callbacks.ts";
import type { Deadlines, Services } from "../exchange/services.ts";
import { Watchdog } from "../exchange/watchdog.ts";
import { Fleet } from "../fleet/fleet.ts";
import { Links } from "../fleet/links.ts";
import { Admission } from "../scheduler/admission.ts";
import { systemClock } from "../scheduler/clock.ts";
import { RetryBudget } from "../scheduler/retry-budget.ts";
import { Scheduler } from "../scheduler/scheduler.ts";
import { inBackground } from "../telemetry/background.ts";
import type { Log } from "../telemetry/log.ts";
import { Metrics } from "../telemetry/metrics.ts";
import type { ProxyOptions, ProxySettings } from "./proxy.ts";

function deadlinesFrom(settings: ProxySettings, connector: Connector): Deadlines {
  const { first_token_timeout: firstToken, idle_timeout: idle, request_timeout: request } = settings;
  // Whoever bounds the wait for a first token, and not the prefill, means to bound that too.
  const prefill = settings.prefill_timeout ?? firstToken;
  return {
    queue: toMs(settings.queue_timeout ?? Number.POSITIVE_INFINITY),
    prefill: toMs(prefill ?? 600),
    firstToken: toMs(firstToken ?? 120),
    idle: toMs(idle ?? 300),
    request: toMs(request ?? 3600),
    isFirm: {
      prefill: prefill !== undefined,
      firstToken: firstToken !== undefined,
      idle: idle !== undefined,
      request: request !== undefined,
    },
    heartbeat: toMs(settings.heartbeat_interval),
    kvHold: toMs(settings.kv_hold_timeout ?? connector.holdSeconds),
    isKvHoldGiven: settings.kv_hold_timeout !== undefined,
  };
}

export function buildServices(
  options: ProxyOptions,
  bodyBudget: ByteBudget,
  log: Pick<Log, "logger" | "dropped">,
): Services {
  const { logger } = log;
  const { settings, secrets, connector } = options;
  const fleet = new Fleet({
    connector: options.guarded ? undefined : connector,
    authorization: secrets.engineAuthorization,
    ca: secrets.engineCa,
    connectTimeoutMs: toMs(settings.connect_timeout),
    maxDetachedLegs: settings.max_detached_legs,
    logger,
  });
  const deadlines = deadlinesFrom(settings, connector);
  const scheduler = new Scheduler(fleet.engines, {
    policy: settings.policy,
    clock: systemClock,
    queueTimeoutMs: deadlines.queue,
    kvHoldMs: deadlines.kvHold,
    localPrefillTokens: options.config?.serving.settings.local_prefill_below ?? 0,
  });
  const admission = new Admission(settings.max_in_flight, settings.max_queued);
  const replyBudget = new ByteBudget(
    Math.max(settings.max_held_bytes, ByteBudget.toFit(settings.max_reply_size)),
  );
  const links = new Links(options.config?.serving.settings.trust_transfers === true);
  const metrics = new Metrics({
    engines: fleet.engines,
    links,
    admission,
    budgets: [bodyBudget, replyBudget],
    log,
  });
  fleet.listen({ left: (engine) => inBackground(metrics.forget(engine), logger) });
  fleet.listen({ left: (engine) => links.forget(engine) });
  return {
    connector,
    fleet,
    links,
    fallsBack: options.config?.serving.settings.fallback === "decode-only",
    admission,
    replyBudget,
    logger,
    scheduler,
    dispatch: settings.dispatch,
    callbacks: new Callbacks(settings.callback_url),
    retryBudget: new RetryBudget(),
    watchdog: new Watchdog(),
    deadlines,
    maxReplyBytes: settings.max_reply_size,
    metrics,
  };
}

// The composition root: builds a proxy from checked settings.

import type { AddressInfo } from "node:net";
import { hostAndPort, isLoopback } from "../address.ts";
import { ByteBudget } from "../api/byte-budget.ts";
import { ConfigError } from "../config/layer.ts";
import type { Loaded } from "../config/load.ts";
import type { Secrets } from "../config/secrets.ts";
import type { settings as settingTable } from "../config/settings.ts";
import type { Connector, Role } from "../connectors/connector.ts";
import { Callbacks } from "../exchange/callbacks.ts";
import type { Deadlines, Services } from "../exchange/services.ts";
import { Watchdog } from "../exchange/watchdog.ts";
import type { EngineSpec } from "../fleet/engine.ts";
import { Fleet } from "../fleet/fleet.ts";
import { Admission } from "../scheduler/admission.ts";
import { policies } from "../scheduler/policies.ts";
import { RetryBudget } from "../scheduler/retry-budget.ts";
import { Scheduler } from "../scheduler/scheduler.ts";
import { Access } from "../server/access.ts";
import { guardRoutes, serveRoutes } from "../server/routes.ts";
import { createServer } from "../server/server.ts";
import { shutDown } from "../server/shutdown.ts";
import type { Logger } from "../telemetry/log.ts";
import { Metrics } from "../telemetry/metrics.ts";

export type ProxySettings = Omit<Loaded<typeof settingTable>, "prefill" | "decode">;

export interface ProxyOptions {
  readonly settings: ProxySettings;
  readonly secrets: Secrets;
  readonly connector: Connector;
  readonly engines: readonly EngineSpec[];
  readonly guardedLeg?: Role;
}

export interface RunningProxy {
  readonly url: string;
  /** Drains and closes. Aborting `hurry` skips what is left of the delay and the drain. */
  stop(hurry: AbortSignal): Promise<void>;
}

const toMs = (seconds: number) => Math.round(seconds * 1000);

function deadlinesFrom(settings: ProxySettings, connector: Connector): Deadlines {
  return {
    queue: toMs(settings.queue_timeout),
    // Whoever bounds the wait for a first token, and not the prefill, means to bound that too.
    prefill: toMs(settings.prefill_timeout ?? settings.first_token_timeout ?? 600),
    firstToken: toMs(settings.first_token_timeout ?? 120),
    idle: toMs(settings.idle_timeout),
    request: toMs(settings.request_timeout),
    heartbeat: toMs(settings.heartbeat_interval),
    kvHold: toMs(settings.kv_hold_timeout ?? connector.holdSeconds),
  };
}

function buildServices(options: ProxyOptions, bodyBudget: ByteBudget, logger: Logger): Services {
  const { settings, secrets, connector } = options;
  const fleet = new Fleet(options.engines, {
    connector: options.guardedLeg ? undefined : connector,
    authorization: secrets.engineAuthorization,
    ca: secrets.engineCa,
    connectTimeoutMs: toMs(settings.connect_timeout),
    maxDetachedLegs: settings.max_detached_legs,
    logger,
  });
  const admission = new Admission(settings.max_in_flight, settings.max_queued);
  const replyBudget = new ByteBudget(
    Math.max(settings.max_held_bytes, ByteBudget.toFit(settings.max_reply_size)),
  );
  return {
    connector,
    fleet,
    admission,
    replyBudget,
    logger,
    scheduler: new Scheduler(fleet.engines, policies[settings.policy]),
    dispatch: settings.dispatch,
    callbacks: new Callbacks(settings.callback_url),
    retryBudget: new RetryBudget(),
    watchdog: new Watchdog(),
    deadlines: deadlinesFrom(settings, connector),
    maxReplyBytes: settings.max_reply_size,
    metrics: new Metrics({ engines: fleet.engines, admission, budgets: [bodyBudget, replyBudget] }),
  };
}

export async function startProxy(options: ProxyOptions, logger: Logger): Promise<RunningProxy> {
  const { settings, secrets, guardedLeg } = options;
  const { host, port, max_body_size: maxBodyBytes } = settings;
  const bodyBudget = new ByteBudget(Math.max(settings.max_held_bytes, ByteBudget.toFit(maxBodyBytes)));
  const services = buildServices(options, bodyBudget, logger);
  const access = new Access({
    apiKeys: settings.api_key,
    engineAuthorization: secrets.engineAuthorization,
    corsOrigins: settings.cors_origin,
    listensOnLoopback: isLoopback(host),
  });
  const status = { isStopping: false, isGuard: guardedLeg !== undefined };
  const app = createServer(
    { services, access, bodyBudget, maxBodyBytes },
    {
      routes: guardedLeg ? guardRoutes(guardedLeg) : serveRoutes,
      status,
      tls: secrets.tls,
      headerTimeoutMs: toMs(settings.header_timeout),
      uploadTimeoutMs: toMs(settings.upload_timeout),
      keepAliveTimeoutMs: toMs(settings.keep_alive_timeout),
    },
  );

  // Checking first means that a caller who waits for the port finds healthy engines usable.
  await Promise.all([services.fleet.start(), app.ready()]);
  await app.listen({ host, port, backlog: 4096 }).catch(({ code }) => {
    const fix = code === "EADDRINUSE" ? "Choose another --port." : "Check --host and --port.";
    throw new ConfigError(`Cannot listen on ${hostAndPort(host, port)} (${code}). ${fix}`);
  });
  const url = `${secrets.tls ? "https" : "http"}://${hostAndPort(host, (app.server.address() as AddressInfo).port)}`;
  services.callbacks.listenOn(url);
  logger.info({ url, connector: options.connector.name, policy: settings.policy }, "listening");

  const times = { delayMs: toMs(settings.shutdown_delay), drainMs: toMs(settings.drain_timeout) };
  return { url, stop: (hurry) => shutDown(app.server, services, status, times, hurry) };
}

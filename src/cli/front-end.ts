// Builds the part of a process that serves callers: a whole proxy's, or one worker's.

import { isLoopback } from "../address.ts";
import { ByteBudget } from "../api/byte-budget.ts";
import type { Secrets } from "../config/secrets.ts";
import { toMs } from "../config/values.ts";
import type { Admitter } from "../placement/admission.ts";
import { Access, type Keys } from "../server/access.ts";
import { clientAddressBehind } from "../server/client-address.ts";
import { OpenFiles } from "../server/open-files.ts";
import { withAdditions } from "../server/pass-through.ts";
import type { Route } from "../server/route.ts";
import { createServer } from "../server/server.ts";
import { shutDown } from "../server/shutdown.ts";
import type { HistoryFeed } from "../telemetry/history-feed.ts";
import { type Log, muted } from "../telemetry/log.ts";
import { startTracing } from "../telemetry/tracing-start.ts";
import { listen } from "./listen.ts";
import { buildServices, type Place, type PoolContext, type ProxySettings } from "./services.ts";

export interface FrontEnd {
  readonly url: string;
  /** Drains and closes. Aborting `hurry` skips what is left of the delay and the drain. */
  stop(hurry: AbortSignal, onClosing?: () => void): Promise<void>;
}

export interface ServingContext extends PoolContext {
  readonly bodyBudget: ByteBudget;
  readonly openFiles: OpenFiles;
  readonly keys: Keys;
}

interface ContextOptions {
  readonly place: Place;
  readonly keys: Keys;
  /** How many processes take callers, each with its own open files. */
  readonly workers?: number;
  readonly admission?: Admitter;
}

export async function buildContext(
  given: ProxySettings,
  secrets: Secrets,
  log: Pick<Log, "logger" | "dropped">,
  { place, keys, workers = 1, admission }: ContextOptions,
): Promise<ServingContext> {
  const { logger } = log;
  const bodyBudget = new ByteBudget(Math.max(given.max_held_bytes, ByteBudget.toFit(given.max_body_size)));
  const tracing = await startTracing(process.env, place === "worker" ? muted(logger) : logger);
  const openFiles = new OpenFiles(logger);
  const max_in_flight = admission
    ? given.max_in_flight
    : openFiles.allowInFlight(given.max_in_flight, workers);
  const settings = { ...given, max_in_flight };
  const services = { ...buildServices(settings, bodyBudget, log, admission), tracing };
  return { services, settings, secrets, place, bodyBudget, openFiles, keys };
}

export async function startFrontEnd(
  { services, settings, secrets, bodyBudget, openFiles, keys }: ServingContext,
  routes: readonly Route[],
  history: HistoryFeed | undefined,
): Promise<FrontEnd> {
  const { host, port } = settings;
  const access = new Access({
    keys,
    engineAuthorization: secrets.engineAuthorization,
    corsOrigins: settings.cors_origin,
    listensOnLoopback: isLoopback(host),
  });
  const status = { isStopping: false };
  const app = createServer(
    {
      services,
      access,
      openFiles,
      bodyBudget,
      maxBodyBytes: settings.max_body_size,
      uploadTimeoutMs: toMs(settings.upload_timeout),
      clientAddress: clientAddressBehind(settings.trusted_proxy),
      history,
    },
    {
      routes: withAdditions(routes, settings),
      status,
      tls: secrets.tls,
      headerTimeoutMs: toMs(settings.header_timeout),
      keepAliveTimeoutMs: toMs(settings.keep_alive_timeout),
    },
  );
  const url = await listen(app, { host, port, isTls: secrets.tls !== undefined, flagPrefix: "--" });
  services.callbacks.listenOn(url);
  const times = { delayMs: toMs(settings.shutdown_delay), drainMs: toMs(settings.drain_timeout) };
  return {
    url,
    stop: (hurry, onClosing) => shutDown(app.server, services, status, { ...times, onClosing }, hurry),
  };
}

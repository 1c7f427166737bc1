// The composition root: builds a proxy from checked settings.

import { isLoopback } from "../address.ts";
import { ByteBudget } from "../api/byte-budget.ts";
import type { Loaded } from "../config/load.ts";
import type { Secrets } from "../config/secrets.ts";
import type { proxySettings } from "../config/settings.ts";
import { toMs } from "../config/values.ts";
import type { Connector } from "../connectors/connector.ts";
import { LinkWatch } from "../doctor/links/watch.ts";
import { PromptWatch } from "../doctor/prompt-watch.ts";
import { StallWatch } from "../doctor/stall-watch.ts";
import { warnIfCallbackIsLocal } from "../fleet/advertised.ts";
import type { EngineSpec } from "../fleet/engine.ts";
import { Access } from "../server/access.ts";
import { clientAddressBehind } from "../server/client-address.ts";
import { OpenFiles } from "../server/open-files.ts";
import { guardRoutes, serveRoutes } from "../server/routes.ts";
import { createServer } from "../server/server.ts";
import { shutDown } from "../server/shutdown.ts";
import type { Log } from "../telemetry/log.ts";
import { startTracing } from "../telemetry/tracing.ts";
import { startDiscovery } from "./discovery.ts";
import { listen } from "./listen.ts";
import { type Reloadable, reload } from "./reload.ts";
import { buildServices } from "./services.ts";

export type ProxySettings = Omit<Loaded<typeof proxySettings>, "prefill" | "decode">;

export interface ProxyOptions {
  readonly settings: ProxySettings;
  readonly secrets: Secrets;
  readonly connector: Connector;
  /** Where the engines of `serve` and `demo` come from. */
  readonly config?: Reloadable;
  /** A guard's one engine. */
  readonly guarded?: EngineSpec;
}

export interface RunningProxy {
  readonly url: string;
  readonly adminUrl: string | undefined;
  /** Never rejects: what is wrong with the file goes to the log. */
  reload(): Promise<void>;
  /** Drains and closes. Aborting `hurry` skips what is left of the delay and the drain. */
  stop(hurry: AbortSignal): Promise<void>;
}

export async function startProxy(options: ProxyOptions, log: Log): Promise<RunningProxy> {
  const { logger } = log;
  const { settings, secrets, config, guarded } = options;
  const { host, port, max_body_size: maxBodyBytes } = settings;
  const bodyBudget = new ByteBudget(Math.max(settings.max_held_bytes, ByteBudget.toFit(maxBodyBytes)));
  const tracing = await startTracing(process.env, logger);
  const openFiles = new OpenFiles(logger);
  const allowed = { ...settings, max_in_flight: openFiles.allowInFlight(settings.max_in_flight) };
  const services = { ...buildServices({ ...options, settings: allowed }, bodyBudget, log), tracing };
  if (!guarded && options.connector.order === "decode first" && isLoopback(host) && !settings.callback_url)
    services.fleet.listen({ joined: warnIfCallbackIsLocal });
  if (guarded) services.fleet.update([{ spec: guarded, sources: ["config"], drain: false }]);
  const discovery = config && (await startDiscovery(config.serving, services, secrets));

  const access = new Access({
    apiKeys: settings.api_key,
    engineAuthorization: secrets.engineAuthorization,
    corsOrigins: settings.cors_origin,
    listensOnLoopback: isLoopback(host),
  });
  const clientAddress = clientAddressBehind(settings.trusted_proxy);
  const status = { isStopping: false, isGuard: guarded !== undefined };
  const app = createServer(
    {
      services,
      access,
      openFiles,
      bodyBudget,
      maxBodyBytes,
      uploadTimeoutMs: toMs(settings.upload_timeout),
      clientAddress,
      history: discovery?.admin?.history,
    },
    {
      routes: guarded ? guardRoutes(guarded.role) : serveRoutes,
      status,
      tls: secrets.tls,
      headerTimeoutMs: toMs(settings.header_timeout),
      keepAliveTimeoutMs: toMs(settings.keep_alive_timeout),
    },
  );

  // Checking first means that a caller who waits for the port finds healthy engines usable.
  await Promise.all([services.fleet.start(), app.ready()]);
  const url = await listen(app, { host, port, isTls: secrets.tls !== undefined, flagPrefix: "--" });
  services.callbacks.listenOn(url);
  const linkSettings = config?.serving.settings;
  const examiner = { services, authorization: secrets.engineAuthorization };
  const stallWatch = new StallWatch(examiner);
  const promptWatch = config && new PromptWatch(examiner);
  const linkWatch =
    linkSettings && !linkSettings.skip_link_checks
      ? new LinkWatch(services, { authorization: secrets.engineAuthorization, mayFreeze: linkSettings.probe })
      : undefined;
  logger.info({ url, connector: options.connector.name, policy: settings.policy }, "listening");

  const plan = {
    delayMs: toMs(settings.shutdown_delay),
    drainMs: toMs(settings.drain_timeout),
    freePorts: () => discovery?.stop(),
  };
  return {
    url,
    adminUrl: discovery?.admin?.url,
    async reload() {
      if (config && discovery) await reload(config, discovery.configured, logger);
      else logger.warn("SIGHUP reloads a fleet, and a guard has none.");
    },
    async stop(hurry) {
      linkWatch?.stop();
      stallWatch.drain();
      await shutDown(app.server, services, status, plan, hurry);
      stallWatch.stop();
      promptWatch?.stop();
      await tracing?.stop();
    },
  };
}

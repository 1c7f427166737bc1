// The composition root: builds a proxy from checked settings.

import { isLoopback } from "../address.ts";
import { ByteBudget } from "../api/byte-budget.ts";
import type { PoolConfig } from "../config/pools.ts";
import type { Secrets } from "../config/secrets.ts";
import type { ServeSettings } from "../config/serving.ts";
import { toMs } from "../config/values.ts";
import type { Role } from "../connectors/peer.ts";
import type { Finding } from "../doctor/finding.ts";
import type { EngineSpec } from "../fleet/engine.ts";
import type { Pool } from "../pool/pool.ts";
import { Access } from "../server/access.ts";
import { clientAddressBehind } from "../server/client-address.ts";
import { OpenFiles } from "../server/open-files.ts";
import { guardRoutes, serveRoutes } from "../server/routes.ts";
import { createServer } from "../server/server.ts";
import { shutDown } from "../server/shutdown.ts";
import { inBackground } from "../telemetry/background.ts";
import type { Log } from "../telemetry/log.ts";
import { startTracing } from "../telemetry/tracing-start.ts";
import { listen } from "./listen.ts";
import { type Reloadable, reload } from "./reload.ts";
import { RunningPool } from "./running-pool.ts";
import { buildServices, type PoolContext, type ProxySettings } from "./services.ts";

export interface ProxyOptions {
  readonly settings: ProxySettings;
  readonly secrets: Secrets;
  /** Where the pools of `serve` and `demo` come from. */
  readonly config?: Reloadable;
  /** What the demo has read in its engines' logs, for the status page. */
  readonly findings?: readonly Finding[] | undefined;
  readonly guarded?: { readonly pool: PoolConfig; readonly engine: EngineSpec & { readonly role: Role } };
}

export interface RunningProxy {
  readonly url: string;
  readonly adminUrl: string | undefined;
  /** Never rejects: what is wrong with the file goes to the log. */
  reload(): Promise<void>;
  /** Drains and closes. Aborting `hurry` skips what is left of the delay and the drain. */
  stop(hurry: AbortSignal): Promise<void>;
}

export async function startProxy(
  { settings, secrets, config, findings = [], guarded }: ProxyOptions,
  log: Log,
): Promise<RunningProxy> {
  const { logger } = log;
  const { host, port, max_body_size: maxBodyBytes } = settings;
  const bodyBudget = new ByteBudget(Math.max(settings.max_held_bytes, ByteBudget.toFit(maxBodyBytes)));
  const tracing = await startTracing(process.env, logger);
  const openFiles = new OpenFiles(logger);
  const allowed = { ...settings, max_in_flight: openFiles.allowInFlight(settings.max_in_flight) };
  const services = { ...buildServices(allowed, bodyBudget, log), tracing };
  const context = { services, settings, secrets };
  const running = guarded
    ? [new RunningPool(context, guarded.pool, true)]
    : (config?.serving.pools ?? []).map((pool) => new RunningPool(context, pool));
  if (guarded) running[0]?.pool.fleet.update([{ spec: guarded.engine, sources: ["config"], drain: false }]);
  if (config) await Promise.all(running.map((each) => each.discover(config.serving.settings)));
  const admin = config && (await startAdmin(config.serving.settings, context, running, findings));

  const access = new Access({
    apiKeys: settings.api_key,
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
      maxBodyBytes,
      uploadTimeoutMs: toMs(settings.upload_timeout),
      clientAddress: clientAddressBehind(settings.trusted_proxy),
      history: admin?.history,
    },
    {
      routes: guarded ? guardRoutes(guarded.engine.role) : serveRoutes,
      status,
      tls: secrets.tls,
      headerTimeoutMs: toMs(settings.header_timeout),
      keepAliveTimeoutMs: toMs(settings.keep_alive_timeout),
    },
  );

  // Checking first means that a caller who waits for the port finds healthy engines usable.
  await Promise.all([...services.pools.map(({ fleet }) => fleet.start()), app.ready()]);
  const url = await listen(app, { host, port, isTls: secrets.tls !== undefined, flagPrefix: "--" });
  services.callbacks.listenOn(url);
  for (const each of running) each.watch();
  const listed = (read: (config: PoolConfig) => string) =>
    [...new Set(running.map((each) => read(each.config)))].join(", ");
  logger.info(
    {
      url,
      connector: listed(({ connector }) => connector.name),
      policy: listed(({ settings }) => settings.policy),
    },
    "listening",
  );

  const plan = {
    delayMs: toMs(settings.shutdown_delay),
    drainMs: toMs(settings.drain_timeout),
    freePorts() {
      for (const { discovery } of running) discovery?.stop();
      inBackground(admin?.close(), logger);
    },
  };
  return {
    url,
    adminUrl: admin?.url,
    async reload() {
      if (!config) logger.warn("SIGHUP reloads a fleet, and a guard has none.");
      else if (status.isStopping) logger.warn("configuration not reloaded, since the proxy is stopping");
      else await reload(config, running, context);
    },
    async stop(hurry) {
      for (const each of running) each.quieten();
      await shutDown(app.server, services, status, plan, hurry);
      await Promise.all(running.map((each) => each.stop()));
      await tracing?.stop();
    },
  };
}

async function startAdmin(
  { admin_port: port, admin_host: host, admin_token: token }: ServeSettings,
  { services, secrets }: PoolContext,
  running: readonly RunningPool[],
  findings: readonly Finding[],
) {
  if (port === undefined) return undefined;
  const { createAdminServer } = await import("../server/admin/admin.ts");
  const { History } = await import("../telemetry/history.ts");
  const history = new History(() => services.admission.queued);
  // The certificate is for the proxy's public name, which a caller on loopback does not use.
  const tls = isLoopback(host) ? undefined : secrets.tls;
  const listsOf = (pool: Pool) => running.find((each) => each.pool === pool)?.discovery?.lists;
  const app = createAdminServer({ ...services, listsOf, history, findings, host, token, tls });
  const url = await listen(app, { host, port, isTls: tls !== undefined, flagPrefix: "--admin-" });
  services.logger.info({ url }, "admin listening");
  return { url, history, close: () => app.close() };
}

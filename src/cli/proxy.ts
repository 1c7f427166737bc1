// The composition root: builds a proxy from checked settings.

import { availableParallelism } from "node:os";
import { isLoopback } from "../address.ts";
import type { PoolConfig } from "../config/pools.ts";
import type { Secrets } from "../config/secrets.ts";
import type { ServeSettings } from "../config/serving.ts";
import { toMs } from "../config/values.ts";
import type { Role } from "../connectors/peer.ts";
import type { Finding } from "../doctor/finding.ts";
import type { EngineSpec } from "../fleet/engine.ts";
import type { Admitter } from "../placement/admission.ts";
import type { Pool } from "../pool/pool.ts";
import { Keys } from "../server/access.ts";
import type { AdminOptions } from "../server/admin/admin.ts";
import { guardRoutes, serveRoutes } from "../server/routes.ts";
import { inBackground } from "../telemetry/background.ts";
import type { Log } from "../telemetry/log.ts";
import { watchCore } from "./core-watch.ts";
import { buildContext, startFrontEnd } from "./front-end.ts";
import { listen } from "./listen.ts";
import { type Reloadable, reload } from "./reload.ts";
import { RunningPool } from "./running-pool.ts";
import type { PoolContext, ProxySettings } from "./services.ts";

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
  const served = config?.serving.settings;
  const workers = served?.workers === "auto" ? availableParallelism() : (served?.workers ?? 1);
  const context = await buildContext(settings, secrets, log, {
    place: served?.scheduler ? "replica" : "alone",
    keys: new Keys(settings.api_key, config?.serving.keys),
    workers,
  });
  const { services } = context;
  const running = guarded
    ? [new RunningPool(context, guarded.pool, true)]
    : (config?.serving.pools ?? []).map((pool) => new RunningPool(context, pool));
  if (guarded) running[0]?.pool.fleet.update([{ spec: guarded.engine, sources: ["config"], drain: false }]);
  if (served) await Promise.all(running.map((each) => each.discover(served)));

  // What is not asked for is not loaded.
  const primary =
    workers > 1 ? new (await import("./primary.ts")).Primary(context, running, log, workers) : undefined;
  const hasPeers = served && (served.scheduler || served.admin_port !== undefined);
  const replication = hasPeers
    ? new (await import("./replication.ts")).Replication(served, context, running)
    : undefined;
  const admin =
    served &&
    replication &&
    (await startAdmin(served, context, running, {
      replica: replication.replica,
      findings,
      admission: primary ?? services.admission,
    }));

  // Checking first means that a caller who waits for the port finds healthy engines usable.
  await Promise.all([...services.pools.map(({ fleet }) => fleet.start()), replication?.join(admin?.url)]);
  const routes = guarded ? guardRoutes(guarded.engine.role) : serveRoutes;
  const frontEnd = await (primary?.start(admin?.history) ?? startFrontEnd(context, routes, admin?.history));
  if (served && !primary) watchCore(services.clock, logger);
  for (const each of running) each.watch();
  const listed = (read: (config: PoolConfig) => string) =>
    [...new Set(running.map((each) => read(each.config)))].join(", ");
  logger.info(
    {
      url: frontEnd.url,
      connector: listed(({ connector }) => connector.name),
      policy: listed(({ settings }) => settings.policy),
      workers: primary && workers,
    },
    "listening",
  );

  let state: "serving" | "stopping" | "closed" = "serving";
  /** Closes the other listeners along with the main one, so that a successor can start during the drain. */
  function freePorts(): void {
    if (state === "closed") return;
    state = "closed";
    replication?.stopScheduling();
    for (const { discovery } of running) discovery?.stop();
    inBackground(admin?.close(), logger);
  }
  return {
    url: frontEnd.url,
    adminUrl: admin?.url,
    async reload() {
      if (!config) logger.warn("SIGHUP reloads a fleet, and a guard has none.");
      else if (state !== "serving") logger.warn("configuration not reloaded, since the proxy is stopping");
      else await reload(config, running, context);
    },
    async stop(hurry) {
      state = "stopping";
      logger.info(
        { delay_ms: toMs(settings.shutdown_delay), drain_ms: toMs(settings.drain_timeout) },
        "stopping",
      );
      replication?.resign();
      for (const each of running) each.quieten();
      await frontEnd.stop(hurry, freePorts);
      await replication?.stop();
      await Promise.all(running.map((each) => each.stop()));
      await services.tracing?.stop();
    },
  };
}

type Load = Pick<Admitter, "inFlight" | "queued">;

async function startAdmin(
  { admin_port: port, admin_host: host, admin_token: token }: ServeSettings,
  { services, secrets }: PoolContext,
  running: readonly RunningPool[],
  { replica, findings, admission }: Pick<AdminOptions, "replica" | "findings"> & { admission: Load },
) {
  if (port === undefined) return undefined;
  const { createAdminServer } = await import("../server/admin/admin.ts");
  const { History } = await import("../telemetry/history.ts");
  const history = new History(() => admission.queued);
  // The certificate is for the proxy's public name, which a caller on loopback does not use.
  const tls = isLoopback(host) ? undefined : secrets.tls;
  const listsOf = (pool: Pool) => running.find((each) => each.pool === pool)?.discovery?.lists;
  const app = createAdminServer({
    ...services,
    admission,
    replica,
    findings,
    listsOf,
    history,
    host,
    token,
    tls,
  });
  const url = await listen(app, { host, port, isTls: tls !== undefined, flagPrefix: "--admin-" });
  services.logger.info({ url }, "admin listening");
  return { url, history, close: () => app.close() };
}

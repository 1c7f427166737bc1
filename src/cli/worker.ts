// A worker's entry point. It serves callers, and the primary process does everything else.

import cluster from "node:cluster";
import { systemClock as clock, every } from "../clock.ts";
import { connectorOf } from "../config/pools.ts";
import { tickMs } from "../scheduler/channel.ts";
import { Following } from "../scheduler/following.ts";
import { Keys } from "../server/access.ts";
import { serveRoutes } from "../server/routes.ts";
import { inBackground } from "../telemetry/background.ts";
import { feedTo } from "../telemetry/history-feed.ts";
import { createLogger } from "../telemetry/log.ts";
import { FleetMirror } from "../workers/fleet-mirror.ts";
import { Calls, channelOver, unpack } from "../workers/ipc.ts";
import { ownPlacesOf, SharedAdmission } from "../workers/shared-admission.ts";
import { buildContext, startFrontEnd } from "./front-end.ts";
import { RunningPool } from "./running-pool.ts";
import type { PoolContext } from "./services.ts";
import { tuneV8 } from "./tune-v8.ts";
import type {
  PoolKey,
  PoolOutline,
  PrimaryProcedures,
  ToPrimary,
  ToWorker,
  WorkerProcedures,
  WorkerSetup,
} from "./worker-protocol.ts";

const channel = channelOver(process, clock);
const tell = (message: ToPrimary) => channel.send(message, false);
const [stopped, firstPools] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
const hurry = new AbortController();
const pools = new Map<PoolKey, { running: RunningPool; mirror: FleetMirror }>();
let started: PoolContext | undefined;
let isListening = false;

const primary = new Calls<PrimaryProcedures, WorkerProcedures>(channel, {
  metrics: () => started?.services.metrics.withoutFleet(),
  callback: async (token, body) => started?.services.callbacks.takeRelayed(token, body) ?? null,
});

/** A new pool has its first checks before an old one drains, so a model that moves is never unserved. */
async function follow(context: PoolContext, outlines: readonly PoolOutline[]): Promise<void> {
  const { logger } = context.services;
  const settling = outlines.map(async ({ key, wanted, ...config }) => {
    const known = pools.get(key)?.running;
    const running =
      known ?? new RunningPool(context, { ...config, connector: connectorOf(config), listings: [] });
    const { fleet } = running.pool;
    fleet.update(wanted);
    if (known) return;
    const mirror = new FleetMirror(fleet, {
      clock,
      logger,
      readGauges: async (engine) => (await primary.call("gauges", key, engine)) ?? undefined,
      tell: (finding) => tell(["finding", key, finding]),
    });
    pools.set(key, { running, mirror });
    await fleet.start();
    if (isListening) running.watch();
  });
  await Promise.all(settling);
  for (const [key, { running }] of pools) {
    if (outlines.some((outline) => outline.key === key)) continue;
    pools.delete(key);
    inBackground(running.retire(), logger);
  }
}

async function serve(): Promise<void> {
  const { settings, secrets, workers, isLogReadable, keepsHistory } = unpack<WorkerSetup>(
    (await primary.call("setup")) as string,
  );
  const logger = await createLogger(settings.log_level, isLogReadable, (line) => tell(["log", line]));
  process.on("unhandledRejection", (error) => logger.error({ err: error }, "internal error"));
  const share = {
    ...settings,
    max_held_bytes: settings.max_held_bytes / workers,
    max_resume_bytes: settings.max_resume_bytes / workers,
  };
  const admission = new SharedAdmission(clock, channel, ownPlacesOf(settings.max_in_flight, workers));
  const context = await buildContext(
    share,
    secrets,
    { logger, dropped: () => 0 },
    { admission, place: "worker", keys: new Keys(settings.api_key) },
  );
  const { services } = context;
  services.metrics.text = async () => (await primary.call("metrics")) ?? "";
  services.callbacks.relayFrom(`${cluster.worker?.id}.`, (...args) => primary.call("callback", ...args));
  services.control.connect(channel);
  started = context;

  let updates = Promise.resolve();
  channel.on<ToWorker>({
    keys: ([, named]) => {
      context.keys.named = named;
    },
    pools: ([, outlines]) => {
      updates = updates.then(() => follow(context, unpack(outlines))).then(firstPools.resolve);
    },
    checks: ([, key, reports]) => pools.get(key)?.mirror.take(reports),
  });
  channel.send(["inFlight", 0] satisfies ToPrimary);
  await firstPools.promise;
  const following = new Following(services, channel, "primary");
  every(clock, tickMs, () => {
    following.tick();
    tell(["inFlight", admission.inFlight]);
  });

  const history = keepsHistory ? feedTo((method, args) => tell(["history", method, args])) : undefined;
  const frontEnd = await startFrontEnd(context, serveRoutes, history);
  isListening = true;
  for (const { running } of pools.values()) running.watch();
  await stopped.promise;
  for (const { running } of pools.values()) running.quieten();
  await frontEnd.stop(hurry.signal);
  await services.tracing?.stop();
}

tuneV8();
channel.on<ToWorker>({ stop: () => stopped.resolve(), hurry: () => hurry.abort() });
// A terminal and systemd signal every process of the group. Only the primary reloads, and counts signals.
process
  .on("SIGTERM", stopped.resolve)
  .on("SIGINT", stopped.resolve)
  .on("SIGHUP", () => {});
await serve();
channel.flush();
process.send?.([], () => process.exit());

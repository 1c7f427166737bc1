// Builds what every request shares, and each pool.

import { ByteBudget } from "../api/byte-budget.ts";
import { systemClock as clock } from "../clock.ts";
import type { Loaded } from "../config/load.ts";
import type { PoolConfig } from "../config/pools.ts";
import type { Secrets } from "../config/secrets.ts";
import type { proxySettings } from "../config/settings.ts";
import { toMs } from "../config/values.ts";
import { Admission, type Admitter } from "../placement/admission.ts";
import { KeyLimits } from "../placement/key-limits.ts";
import { RetryBudget } from "../placement/retry-budget.ts";
import { whyNotReady } from "../pool/availability.ts";
import { Balancer } from "../pool/balancer.ts";
import { Callbacks } from "../pool/callbacks.ts";
import { Pool } from "../pool/pool.ts";
import { JournalBudget } from "../request/journal-budget.ts";
import type { Deadlines, Services } from "../request/services.ts";
import { Watchdog } from "../request/watchdog.ts";
import { FleetControl } from "../scheduler/fleet-control.ts";
import { inBackground } from "../telemetry/background.ts";
import type { Log } from "../telemetry/log.ts";
import { Metrics } from "../telemetry/metrics.ts";

export type ProxySettings = Omit<Loaded<typeof proxySettings>, "prefill" | "decode" | "policy" | "dispatch">;

/** Whoever builds the services decides which pools they have. */
export interface OwnServices extends Services {
  readonly pools: Pool[];
  readonly control: FleetControl;
}

function deadlinesFrom(settings: ProxySettings): Deadlines {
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
  };
}

export function buildServices(
  settings: ProxySettings,
  bodyBudget: ByteBudget,
  log: Pick<Log, "logger" | "dropped">,
  admission: Admitter = new Admission(settings.max_in_flight, settings.max_queued),
): OwnServices {
  const pools: Pool[] = [];
  const replyBudget = new ByteBudget(
    Math.max(settings.max_held_bytes, ByteBudget.toFit(settings.max_reply_size)),
  );
  const journalBudget = new JournalBudget(settings.max_resume_bytes);
  const poolStates = () =>
    pools.map((pool) => ({
      name: pool.name,
      label: pool.options.label,
      engines: pool.fleet.engines,
      links: pool.links,
      survey: () => pool.survey(),
      isReady: () => !whyNotReady(pool),
    }));
  return {
    clock,
    pools,
    admission,
    replyBudget,
    journalBudget,
    logger: log.logger,
    control: new FleetControl(pools, log.logger),
    balancer: new Balancer(clock),
    callbacks: new Callbacks(settings.callback_url),
    keyLimits: new KeyLimits(clock),
    retryBudget: new RetryBudget(),
    watchdog: new Watchdog(clock),
    deadlines: deadlinesFrom(settings),
    maxReplyBytes: settings.max_reply_size,
    metrics: new Metrics({
      pools: poolStates,
      admission,
      budgets: [bodyBudget, replyBudget],
      journalBudget,
      log,
    }),
  };
}

/** A `replica` may follow another's scheduler, and a `worker` always follows its primary's. */
export type Place = "alone" | "replica" | "worker";

export interface PoolContext {
  readonly place?: Place;
  readonly services: OwnServices;
  readonly settings: ProxySettings;
  readonly secrets: Secrets;
}

export function addPool(
  { services, settings, secrets, place = "alone" }: PoolContext,
  config: PoolConfig,
  isGuard = false,
): Pool {
  const { label, connector, roles, settings: own } = config;
  const { logger, deadlines, metrics } = services;
  const pool = new Pool({
    label,
    connector,
    roles,
    isGuard,
    isMirror: place === "worker",
    mayFollow: place !== "alone",
    checksLinks: !own.skip_link_checks,
    clock,
    logger,
    authorization: secrets.engineAuthorization,
    ca: secrets.engineCa,
    connectTimeoutMs: toMs(settings.connect_timeout),
    maxDetachedLegs: settings.max_detached_legs,
    queueTimeoutMs: deadlines.queue,
    policy: own.policy,
    localPrefillTokens: own.local_prefill_below,
    overlapsLegs: own.dispatch === "concurrent",
    fallsBack: own.fallback === "decode-only",
    trustsTransfers: own.trust_transfers,
    kvHoldMs: own.kv_hold_timeout && toMs(own.kv_hold_timeout),
  });
  pool.fleet.listen({ left: (engine) => inBackground(metrics.forget(label, engine), logger) });
  services.control.watch(pool);
  services.pools.push(pool);
  return pool;
}

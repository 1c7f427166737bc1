// Builds as much of a proxy as `doctor` needs, and takes it down again.

import { pino } from "pino";
import { ByteBudget } from "../api/byte-budget.ts";
import { pollUntil, sleep } from "../clock.ts";
import type { Secrets } from "../config/secrets.ts";
import type { Serving } from "../config/serving.ts";
import { toMs } from "../config/values.ts";
import { exitCodeFor } from "../doctor/finding.ts";
import { describePools, poolsAsJson } from "../doctor/fleet/describe.ts";
import { examine } from "../doctor/fleet/examine.ts";
import { describeFindings, findingsAsJson } from "../doctor/report.ts";
import { aboutPool } from "../pool/availability.ts";
import { Access, Keys } from "../server/access.ts";
import { callbackRoute } from "../server/routes.ts";
import { createServer } from "../server/server.ts";
import { listen } from "./listen.ts";
import { RunningPool } from "./running-pool.ts";
import { buildServices, type PoolContext } from "./services.ts";

// Long enough to tell a hang, and short enough that two in a row leave a run within half a minute.
const defaultBudgetSeconds = 12;
const healthMs = 6000;
// Engines register every three seconds.
const registrationMs = 4000;
const callbackBytes = 4 * 1024 * 1024;

export interface FleetReport {
  readonly text: string;
  readonly json: string;
  readonly exitCode: number;
}

export async function examineFleet(
  serving: Serving,
  secrets: Secrets,
  progress: (line: string) => void,
): Promise<FleetReport> {
  const budget = serving.settings.first_token_timeout ?? defaultBudgetSeconds;
  const settings = { ...serving.settings, first_token_timeout: budget };
  const bodyBudget = new ByteBudget(settings.max_held_bytes);
  const services = buildServices(settings, bodyBudget, {
    logger: pino({ level: "silent" }),
    dropped: () => 0,
  });
  const { clock, watchdog } = services;
  const context = { services, settings, secrets };
  const running = serving.pools.map((config) => new RunningPool(context, config));

  progress("Checking that the engines answer");
  await Promise.all(running.map((each) => each.discover(settings)));
  const isCalledBack = serving.pools.some(({ connector }) => connector.order.kind === "decode first");
  const listener = isCalledBack ? await listenForCallbacks(context, bodyBudget) : undefined;
  const examinations = await Promise.all(
    running.map(async ({ pool, config: { settings: own, connector } }) => {
      const { engines } = pool.fleet;
      await Promise.all([
        pool.fleet.start(),
        own.registration_port !== undefined && sleep(clock, registrationMs),
      ]);
      const isChecked = () => engines.length > 0 && engines.every(({ health }) => health.isChecked);
      await pollUntil(clock, isChecked, healthMs + connector.server.slowestHealthMs(undefined));
      const checks = own.skip_link_checks ? "none" : own.probe ? "risky" : "safe";
      const deps = { services, pool, authorization: secrets.engineAuthorization };
      return examine(deps, {
        checks,
        budgetMs: toMs(budget),
        progress: (line) => progress(aboutPool(pool, line)),
      });
    }),
  );
  const findings = examinations.flatMap(({ pool, findings }) =>
    findings.map((each) => ({ ...each, pool: pool.options.label })),
  );
  const report = {
    text: describePools(examinations) + describeFindings(findings, "No fault found."),
    json: findingsAsJson(findings, poolsAsJson(examinations)),
    exitCode: exitCodeFor(findings),
  };

  await pollUntil(clock, () => watchdog.size === 0, 1000);
  for (const { pool } of running) {
    const isIdle = () => pool.fleet.engines.every((engine) => engine.isIdle);
    if (isIdle() || !pool.connector.kv.fragile) continue;
    progress(
      "A check is still queued on a decode engine. Closing it could crash that engine, so this waits for it.",
    );
    await pollUntil(clock, isIdle, pool.holdOf().ms);
  }
  for (const { discovery } of running) discovery?.stop();
  await Promise.all([listener?.close(), ...running.map((each) => each.stop())]);
  return report;
}

/** The ports of a proxy that is serving are left to it, unless the engines are told to call one of them. */
async function listenForCallbacks(
  { services, settings, secrets: { tls } }: PoolContext,
  bodyBudget: ByteBudget,
) {
  const access = new Access({
    keys: new Keys([]),
    engineAuthorization: undefined,
    corsOrigins: [],
    listensOnLoopback: false,
  });
  const timeouts = { headerTimeoutMs: healthMs, keepAliveTimeoutMs: healthMs };
  const app = createServer(
    { services, access, bodyBudget, maxBodyBytes: callbackBytes, uploadTimeoutMs: healthMs },
    { routes: [callbackRoute], tls, ...timeouts },
  );
  const port = settings.callback_url ? settings.port : 0;
  services.callbacks.listenOn(
    await listen(app, { host: settings.host, port, isTls: tls !== undefined, flagPrefix: "--" }),
  );
  return app;
}

// Builds as much of a proxy as `doctor` needs, and takes it down again.

import { setTimeout as sleep } from "node:timers/promises";
import { pino } from "pino";
import { ByteBudget } from "../api/byte-budget.ts";
import type { Secrets } from "../config/secrets.ts";
import type { Serving } from "../config/serving.ts";
import { toMs } from "../config/values.ts";
import { exitCodeFor } from "../doctor/finding.ts";
import { describeFleet, fleetAsJson } from "../doctor/fleet/describe.ts";
import { examine } from "../doctor/fleet/examine.ts";
import { describeFindings, findingsAsJson } from "../doctor/report.ts";
import type { Services } from "../exchange/services.ts";
import { Access } from "../server/access.ts";
import { callbackRoute } from "../server/routes.ts";
import { createServer } from "../server/server.ts";
import { startDiscovery } from "./discovery.ts";
import { listen } from "./listen.ts";
import { buildServices } from "./services.ts";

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

async function waitWhile(condition: () => boolean, limitMs: number): Promise<void> {
  const deadline = performance.now() + limitMs;
  while (condition() && performance.now() < deadline) await sleep(20);
}

export async function examineFleet(
  serving: Serving,
  secrets: Secrets,
  progress: (line: string) => void,
): Promise<FleetReport> {
  const budget = serving.settings.first_token_timeout ?? defaultBudgetSeconds;
  // The ports of a proxy that is serving are left to it.
  const settings = { ...serving.settings, admin_port: undefined, first_token_timeout: budget };
  const { connector } = serving;
  const bodyBudget = new ByteBudget(settings.max_held_bytes);
  const log = { logger: pino({ level: "silent" }), dropped: () => 0 };
  const services = buildServices({ settings, secrets, connector }, bodyBudget, log);
  const { fleet, watchdog } = services;

  progress("Checking that the engines answer");
  const discovery = await startDiscovery({ ...serving, settings }, services, secrets);
  const listener =
    connector.order === "decode first"
      ? await listenForCallbacks(serving, services, secrets, bodyBudget)
      : undefined;
  await Promise.all([fleet.start(), settings.registration_port !== undefined && sleep(registrationMs)]);
  const isPending = () =>
    fleet.engines.length === 0 ||
    fleet.engines.some(({ outage, reason }) => outage && reason.endsWith("health check yet"));
  await waitWhile(isPending, healthMs + 1000 * (connector.healthSeconds ?? 0));

  const checks = settings.skip_link_checks ? "none" : settings.probe ? "risky" : "safe";
  const examiner = { services, authorization: secrets.engineAuthorization };
  const { reports, findings } = await examine(examiner, { checks, budgetMs: toMs(budget), progress });
  const report = {
    text: describeFleet(services, reports) + describeFindings(findings, "No fault found."),
    json: findingsAsJson(findings, fleetAsJson(services, reports)),
    exitCode: exitCodeFor(findings),
  };

  await waitWhile(() => watchdog.size > 0, 1000);
  if (watchdog.size > 0 && connector.fragileDecode) {
    progress(
      "A check is still queued on a decode engine. Closing it could crash that engine, so this waits for it.",
    );
    await waitWhile(() => watchdog.size > 0, services.deadlines.kvHold);
  }
  discovery.stop();
  await Promise.all([listener?.close(), fleet.stop()]);
  return report;
}

async function listenForCallbacks(
  { settings }: Serving,
  services: Services,
  { tls }: Secrets,
  bodyBudget: ByteBudget,
) {
  const access = new Access({
    apiKeys: [],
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

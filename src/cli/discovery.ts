// Builds the sources that the settings ask for, and the admin listener. What is not asked for is not loaded.

import { isLoopback, loopbackNetworks } from "../address.ts";
import { loadCluster } from "../config/cluster.ts";
import { rulesFor } from "../config/fleet.ts";
import { ConfigError } from "../config/layer.ts";
import type { Secrets } from "../config/secrets.ts";
import type { ServeSettings, Serving } from "../config/serving.ts";
import { toMs } from "../config/values.ts";
import { registrationReader } from "../connectors/registration.ts";
import type { Services } from "../exchange/services.ts";
import { ListSource } from "../fleet/discovery/list.ts";
import { Roster } from "../fleet/discovery/roster.ts";
import type { Source } from "../fleet/discovery/source.ts";
import { inBackground } from "../telemetry/background.ts";
import type { History } from "../telemetry/history.ts";
import type { Logger } from "../telemetry/log.ts";
import { listen } from "./listen.ts";

export interface Discovery {
  readonly configured: ListSource;
  /** Present with an admin port. */
  readonly admin: { readonly url: string; readonly history: History } | undefined;
  /** Leaves the fleet as it is, and frees the ports. */
  stop(): void;
}

export async function startDiscovery(
  { settings, listings }: Serving,
  services: Services,
  secrets: Secrets,
): Promise<Discovery> {
  const { fleet, connector, logger } = services;
  const roster = new Roster(fleet, rulesFor(connector), logger);
  const lists = { config: new ListSource("config", listings), admin: new ListSource("admin") };
  const dynamic = await Promise.all([kubernetes, dns, registration].map((build) => build(settings, logger)));
  const sources = [lists.config, lists.admin, ...dynamic.filter((source) => source !== undefined)];
  await Promise.all(sources.map((source) => source.start(roster.reporterFor(source.name)))).catch((error) => {
    throw new ConfigError(error.message);
  });
  const admin = await startAdmin(settings, services, lists, secrets);
  return {
    configured: lists.config,
    admin,
    stop() {
      for (const source of sources) source.stop();
      inBackground(admin?.close(), logger);
    },
  };
}

async function kubernetes(settings: ServeSettings, logger: Logger): Promise<Source | undefined> {
  const { prefill_selector: prefill, decode_selector: decode } = settings;
  if (!prefill && !decode) return undefined;
  const { KubernetesSource } = await import("../fleet/discovery/kubernetes/kubernetes.ts");
  const cluster = loadCluster(settings, process.env);
  logger.info({ api: cluster.url, namespace: cluster.namespace, prefill, decode }, "watching pods");
  return new KubernetesSource(cluster, { prefill, decode }, logger);
}

async function dns(settings: ServeSettings, logger: Logger): Promise<Source | undefined> {
  const names = (["prefill", "decode"] as const).flatMap((role) =>
    settings[`${role}_dns`].map((entry) => ({ role, entry })),
  );
  if (names.length === 0) return undefined;
  const { DnsSource } = await import("../fleet/discovery/dns.ts");
  return new DnsSource(names, toMs(settings.dns_interval), logger);
}

async function registration(settings: ServeSettings, logger: Logger): Promise<Source | undefined> {
  const { registration_port: port, registration_host: host, registration_allow: allowed } = settings;
  const read = registrationReader(settings.connector, settings.transfer_mode);
  if (port === undefined || !read) return undefined;
  const { RegistrationSource } = await import("../fleet/discovery/registration.ts");
  const allowedNetworks = allowed.length > 0 ? allowed : loopbackNetworks;
  return new RegistrationSource({
    host,
    port,
    allowedNetworks,
    read,
    ttlMs: toMs(settings.registration_ttl),
    logger,
  });
}

async function startAdmin(
  { admin_port: port, admin_host: host, admin_token: token }: ServeSettings,
  services: Services,
  lists: { config: ListSource; admin: ListSource },
  secrets: Secrets,
) {
  if (port === undefined) return undefined;
  const { createAdminServer } = await import("../server/admin/admin.ts");
  const { History } = await import("../telemetry/history.ts");
  const history = new History(() => services.admission.queued);
  // The certificate is for the proxy's public name, which a caller on loopback does not use.
  const tls = isLoopback(host) ? undefined : secrets.tls;
  const app = createAdminServer({ ...services, lists, history, host, token, tls });
  const url = await listen(app, { host, port, isTls: tls !== undefined, flagPrefix: "--admin-" });
  services.logger.info({ url }, "admin listening");
  return { url, history, close: () => app.close() };
}

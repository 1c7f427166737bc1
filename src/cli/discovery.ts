// Starts the sources that one pool's settings ask for. What is not asked for is not loaded.

import { loopbackNetworks } from "../address.ts";
import { loadCluster } from "../config/cluster.ts";
import type { DiscoverySettings } from "../config/discovery.ts";
import { rulesFor } from "../config/fleet.ts";
import { ConfigError } from "../config/layer.ts";
import { keyOfRole } from "../config/pool-settings.ts";
import type { PoolConfig } from "../config/pools.ts";
import { flagOf } from "../config/settings.ts";
import { toMs } from "../config/values.ts";
import { registrationReader } from "../connectors/registration.ts";
import type { Drains } from "../fleet/discovery/drains.ts";
import { ListSource } from "../fleet/discovery/list.ts";
import { Roster } from "../fleet/discovery/roster.ts";
import { SharedListings } from "../fleet/discovery/shared.ts";
import type { Source } from "../fleet/discovery/source.ts";
import type { Pool } from "../pool/pool.ts";

export interface Discovery {
  /** The lists that the operator edits. */
  readonly lists: { readonly config: ListSource; readonly admin: ListSource; readonly drains: Drains };
  readonly shared: SharedListings;
  /** Leaves the fleet as it is, and frees the ports. */
  stop(): void;
}

export async function startDiscovery(
  pool: Pool,
  config: PoolConfig,
  shared: DiscoverySettings,
): Promise<Discovery> {
  const roster = new Roster(pool.fleet, rulesFor(pool.connector), pool.logger);
  const lists = { config: new ListSource("config", config.listings), admin: new ListSource("admin") };
  const listings = new SharedListings(lists.admin, roster.drains, roster.reporterFor("registration"));
  const reporterFor = ({ name }: Source) =>
    name === "registration" ? listings.reporter : roster.reporterFor(name);
  const dynamic = await Promise.all([
    kubernetes(pool, config, shared),
    dns(pool, config),
    registration(pool, config),
  ]);
  const sources = [lists.config, lists.admin, ...dynamic.filter((source) => source !== undefined)];
  const stop = () => {
    for (const source of sources) source.stop();
  };
  await Promise.all(sources.map((source) => source.start(reporterFor(source)))).catch((error) => {
    stop();
    throw new ConfigError(error.message);
  });
  return { lists: { ...lists, drains: roster.drains }, shared: listings, stop };
}

async function kubernetes(
  { options, logger }: Pool,
  { roles, settings }: PoolConfig,
  shared: DiscoverySettings,
): Promise<Source | undefined> {
  const selectors = new Map(
    roles.flatMap((role) => {
      const selector = settings[`${keyOfRole(role)}_selector`];
      return selector ? [[role, selector] as const] : [];
    }),
  );
  if (selectors.size === 0) return undefined;
  const { KubernetesSource } = await import("../fleet/discovery/kubernetes/kubernetes.ts");
  const cluster = loadCluster({ ...shared, namespace: settings.namespace }, process.env);
  logger.info(
    { api: cluster.url, namespace: cluster.namespace, ...Object.fromEntries(selectors) },
    "watching pods",
  );
  return new KubernetesSource(cluster, selectors, options.clock, logger);
}

async function dns(
  { options, logger }: Pool,
  { label, roles, settings }: PoolConfig,
): Promise<Source | undefined> {
  const names = roles.flatMap((role) => {
    const key = `${keyOfRole(role)}_dns` as const;
    return settings[key].map((entry) => ({ role, entry, setting: label ? key : flagOf(key) }));
  });
  if (names.length === 0) return undefined;
  const { DnsSource } = await import("../fleet/discovery/dns.ts");
  return new DnsSource(names, toMs(settings.dns_interval), options.clock, logger);
}

async function registration(
  { options: { clock }, logger }: Pool,
  { settings }: PoolConfig,
): Promise<Source | undefined> {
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
    clock,
    logger,
  });
}

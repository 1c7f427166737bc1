// Everything that `serve` reads at start, and again on SIGHUP.

import { urlOf } from "../address.ts";
import type { Connector, Role } from "../connectors/connector.ts";
import { connectorNames, createConnector } from "../connectors/registry.ts";
import type { Listing } from "../fleet/discovery/source.ts";
import { checkDiscovery, discovers, mayGainEngines } from "./discovery.ts";
import type { Environment } from "./environment.ts";
import { buildFleet } from "./fleet.ts";
import { ConfigError, type Layer } from "./layer.ts";
import { type Loaded, loadSettings } from "./load.ts";
import { idleFlagWarnings, scriptListings } from "./scripts.ts";
import type { settings as serveTable } from "./settings.ts";

export type ServeSettings = Loaded<typeof serveTable>;

export interface Serving {
  readonly settings: ServeSettings;
  readonly connector: Connector;
  /** The engines that the flags, the variables or the file name. */
  readonly listings: readonly Listing[];
  readonly warnings: readonly string[];
  readonly file: string | undefined;
}

const roles = ["prefill", "decode"] as const;

export async function loadServing(
  table: typeof serveTable,
  args: readonly string[],
  environment: Environment,
): Promise<Serving> {
  const { settings, locate, givenKeys, outrankedKeys, file } = await loadSettings(table, args, environment);
  const connector = createConnector(settings.connector, settings.transfer_mode);
  const isProvidedFor = (role: Role) => settings[role].length > 0 || discovers(settings, role);
  const listings = [
    ...roles.flatMap((role) => listingsOf(settings, role, locate)),
    ...scriptListings(settings, givenKeys.includes("connector"), isProvidedFor),
  ];
  checkDispatch(settings, connector, locate);
  checkDecodeAlone(settings, connector, locate);
  checkDiscovery(settings, connector, locate);
  buildFleet(listings, connector);
  requireBothRoles(listings, settings);
  const warnings = [
    ...idleFlagWarnings(settings),
    ...roles
      .filter((role) => outrankedKeys.includes(role))
      .map((role) => `The ${role} engines in ${file} are not used, because ${locate([role])} outranks them.`),
  ];
  return { settings, connector, listings, warnings, file };
}

export function requireBothRoles(listings: readonly Listing[], settings: ServeSettings): void {
  const mistakes = roles
    .filter((role) => !mayGainEngines(settings, role) && !listings.some((listing) => listing.role === role))
    .map((role) => `There is no ${role} engine. Add one with --${role} URL, or discover them (see --help).`);
  if (mistakes.length > 0) throw new ConfigError(...mistakes);
}

function checkDispatch({ dispatch }: ServeSettings, connector: Connector, locate: Layer["locate"]): void {
  if (dispatch !== "concurrent" || connector.order !== "sequential" || connector.concurrentParams) return;
  const able = connectorNames.filter((name) => {
    const { order, concurrentParams } = createConnector(name, "write");
    return order === "sequential" && concurrentParams;
  });
  throw new ConfigError(
    `${locate(["dispatch"])} is concurrent, but this ${connector.name} decode leg needs the prefill's reply. ` +
      `Remove it: only ${able.join(" and ")} can overlap their legs, and moriio only in write mode.`,
  );
}

function checkDecodeAlone(settings: ServeSettings, connector: Connector, locate: Layer["locate"]): void {
  const isFallback = settings.fallback === "decode-only";
  if (connector.takesPlainRequest || !(isFallback || settings.local_prefill_below > 0)) return;
  const key = isFallback ? "fallback" : "local_prefill_below";
  throw new ConfigError(
    `${locate([key])} is ${settings[key]}, but a ${connector.name} decode engine cannot take a request alone. Remove it.`,
  );
}

function listingsOf(settings: ServeSettings, role: Role, locate: Layer["locate"]): Listing[] {
  return settings[role].map((entry, index) => ({
    id: `${role} ${index}`,
    role,
    entry: { ...entry, url: urlOf(entry.url) },
    at: (key) => locate([role, index, key]),
  }));
}

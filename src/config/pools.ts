// The pools that a configuration describes: those under `pools`, and one of the top-level keys.

import { urlOf } from "../address.ts";
import type { Connector } from "../connectors/connector.ts";
import { isParams } from "../connectors/params/parse.ts";
import type { EngineRole } from "../connectors/peer.ts";
import { plain } from "../connectors/plain.ts";
import { connectorNames, createConnector } from "../connectors/registry.ts";
import { problem } from "../faults/problem.ts";
import type { Listing } from "../fleet/discovery/source.ts";
import { defaultPoolName } from "../pool/pool.ts";
import { checkDiscovery, discovers } from "./discovery.ts";
import { buildFleet } from "./fleet.ts";
import { ConfigError, type Layer } from "./layer.ts";
import { checkSettings } from "./load.ts";
import {
  connectorKeys,
  keyOfRole,
  type PoolSettings,
  poolSettings,
  sharedPoolKeys,
  splitEngineKeys,
} from "./pool-settings.ts";

export interface PoolConfig {
  /** Undefined for the pool of the top-level keys. */
  readonly label: string | undefined;
  readonly connector: Connector;
  readonly roles: readonly EngineRole[];
  readonly settings: PoolSettings;
  /** The engines that the flags, the variables or the file name. */
  readonly listings: readonly Listing[];
}

export const connectorOf = ({ roles, settings }: Pick<PoolConfig, "roles" | "settings">): Connector =>
  roles.includes("plain") ? plain : createConnector(settings.connector, settings.transfer_mode);

const mostPools = 256;
const plainEngineKeys = ["engines", "engines_dns", "engines_selector"];
const example =
  'Write a list of maps, each with a name and either "engines" or "connector", "prefill" and "decode".';

const pick = (values: Layer["values"], keys: readonly string[]) =>
  Object.fromEntries(Object.entries(values).filter(([key]) => keys.includes(key)));

export function topLevelPool(top: Layer, extraListings: (settings: PoolSettings) => Listing[]): PoolConfig {
  const values = {
    ...pick(top.values, [...connectorKeys, ...sharedPoolKeys, ...splitEngineKeys]),
    name: defaultPoolName,
  };
  const pool = read({ values, locate: top.locate }, false);
  return checked(
    { ...pool, label: undefined, listings: [...pool.listings, ...extraListings(pool.settings)] },
    top.locate,
  );
}

/**
 * A top-level setting is the default for these. But where the top level has engines of its own, the settings of
 * its connector are for those alone: one connector's hold would give wrong answers under another.
 */
export function namedPools(top: Layer, hasTopLevelPool: boolean): PoolConfig[] {
  const { pools: entries = [] } = top.values;
  if (!Array.isArray(entries) || entries.length > mostPools) {
    const got = Array.isArray(entries) ? entries.length : isParams(entries) ? "a map" : entries;
    throw new ConfigError(
      problem(top.locate(["pools"]), got, `a list of up to ${mostPools} pools`, { fix: example }).message,
    );
  }
  const names = hasTopLevelPool ? [defaultPoolName] : [];
  return entries.map((entry, index) => {
    const at = (...steps: PropertyKey[]) => top.locate(["pools", index, ...steps]);
    if (!isParams(entry)) throw new ConfigError(problem(at(), entry, "a map", { fix: example }).message);
    const isPlain = plainEngineKeys.some((key) => key in entry) || entry.connector === plain.name;
    const own = isPlain ? asPlain(entry, at) : entry;
    const inherited = pick(
      top.values,
      isPlain || hasTopLevelPool ? sharedPoolKeys : [...sharedPoolKeys, ...connectorKeys],
    );
    const locate: Layer["locate"] = (steps) =>
      String(steps[0]) in inherited && !(String(steps[0]) in own) ? top.locate(steps) : at(...steps);
    const pool = read({ values: { ...inherited, ...own }, locate }, isPlain);
    if (names.includes(pool.settings.name)) {
      const other =
        hasTopLevelPool && pool.label === defaultPoolName ? "the top-level engines' pool" : "another pool";
      throw new ConfigError(`${at("name")} is ${pool.label}, which is the name of ${other}. Rename it.`);
    }
    names.push(pool.settings.name);
    return checked(pool, locate);
  });
}

function asPlain({ connector, ...entry }: Layer["values"], at: (key: string) => string): Layer["values"] {
  const misplaced = Object.keys(entry).filter((key) =>
    [...connectorKeys, ...splitEngineKeys].some((each) => each === key),
  );
  if (connector !== undefined && connector !== plain.name) misplaced.unshift("connector");
  if (misplaced.length === 0) return entry;
  const fix = "Remove it, or give those engines a pool of their own.";
  throw new ConfigError(
    ...misplaced.map((key) => `${at(key)} is for engines that move KV, and this pool has plain ones. ${fix}`),
  );
}

function read(layer: Layer, isPlain: boolean): PoolConfig {
  const settings = checkSettings(poolSettings, layer);
  const roles: EngineRole[] = isPlain ? ["plain"] : ["prefill", "decode"];
  const listings = roles.flatMap((role) =>
    settings[keyOfRole(role)].map((entry, index) => ({
      id: `${role} ${index}`,
      role,
      entry: { ...entry, url: urlOf(entry.url) },
      at: (key: string) => layer.locate([keyOfRole(role), index, key]),
    })),
  );
  const connector = connectorOf({ roles, settings });
  return { label: settings.name, connector, roles, settings, listings };
}

function checked(pool: PoolConfig, locate: Layer["locate"]): PoolConfig {
  const { settings, connector, listings, roles } = pool;
  checkDispatch(settings, connector, locate);
  checkDecodeAlone(settings, connector, locate);
  checkDiscovery(settings, roles, connector, locate);
  buildFleet(listings, connector);
  return pool;
}

/** `running` has the sources that could bring more engines. */
export function requireEveryRole(
  { label, roles, listings }: PoolConfig,
  running: PoolSettings,
  mayBeTold: boolean,
): void {
  const mistakes = roles
    .filter(
      (role) => !mayBeTold && !discovers(running, role) && !listings.some((listing) => listing.role === role),
    )
    .map((role) =>
      label
        ? `The pool ${label} has no ${role} engine. List one under its "${keyOfRole(role)}", or discover them.`
        : `There is no ${role} engine. Add one with --${role} URL, or discover them (see --help).`,
    );
  if (mistakes.length > 0) throw new ConfigError(...mistakes);
}

const canOverlap = ({ order }: Connector) =>
  order.kind === "sequential" && order.concurrentParams !== undefined;

function checkDispatch({ dispatch }: PoolSettings, connector: Connector, locate: Layer["locate"]): void {
  if (dispatch !== "concurrent" || connector.order.kind !== "sequential" || canOverlap(connector)) return;
  const able = connectorNames.filter((name) => canOverlap(createConnector(name)));
  throw new ConfigError(
    `${locate(["dispatch"])} is concurrent, but this ${connector.name} decode leg needs the prefill's reply. ` +
      `Remove it: only ${able.join(" and ")} can overlap their legs, and moriio only in write mode.`,
  );
}

function checkDecodeAlone(settings: PoolSettings, connector: Connector, locate: Layer["locate"]): void {
  const isFallback = settings.fallback === "decode-only";
  if (connector.kv.servesAlone || !(isFallback || settings.local_prefill_below > 0)) return;
  const key = isFallback ? "fallback" : "local_prefill_below";
  throw new ConfigError(
    `${locate([key])} is ${settings[key]}, but a ${connector.name} decode engine cannot take a request alone. Remove it.`,
  );
}

// Everything that `serve` reads at start, and again on SIGHUP.

import type { Role } from "../connectors/peer.ts";
import type { NamedKey } from "../server/access.ts";
import { checkAdmin, discovers, mayBeToldOfEngines } from "./discovery.ts";
import type { Environment } from "./environment.ts";
import { namedKeys } from "./keys.ts";
import { ConfigError } from "./layer.ts";
import { type Loaded, loadSettings } from "./load.ts";
import { splitEngineKeys } from "./pool-settings.ts";
import { namedPools, type PoolConfig, requireEveryRole, topLevelPool } from "./pools.ts";
import { idleFlagWarnings, scriptEngineKeys, scriptListings } from "./scripts.ts";
import type { settings as serveTable } from "./settings.ts";

export type ServeSettings = Loaded<typeof serveTable>;

export interface Serving {
  readonly settings: ServeSettings;
  /** Never empty. */
  readonly pools: readonly PoolConfig[];
  readonly keys: readonly NamedKey[];
  readonly warnings: readonly string[];
  readonly file: string | undefined;
}

export async function loadServing(
  table: typeof serveTable,
  args: readonly string[],
  environment: Environment,
): Promise<Serving> {
  const { settings, given, outrankedKeys, file } = await loadSettings(table, args, environment, [
    "pools",
    "keys",
  ]);
  const { values, locate } = given;
  const isGiven = (key: string) => [values[key] ?? []].flat().length > 0;
  const hasTopLevelPool = !isGiven("pools") || [...splitEngineKeys, ...scriptEngineKeys].some(isGiven);
  const topLevel = () =>
    topLevelPool(given, (pool) =>
      scriptListings(
        settings,
        isGiven("connector"),
        (role: Role) => pool[role].length > 0 || discovers(pool, role),
      ),
    );
  const named = namedPools(given, hasTopLevelPool);
  const pools = hasTopLevelPool ? [topLevel(), ...named] : named;
  checkAdmin(settings, locate);
  checkRegistrationPorts(pools);
  for (const pool of pools) requireEveryRole(pool, pool.settings, mayBeToldOfEngines(settings));
  const keys = namedKeys(given, settings.api_key);
  const warnings = [
    ...pools
      .filter(({ settings }) => keys.length > 1 && settings.policy !== "lowest_ttft")
      .map(
        ({ settings: { name, policy } }) =>
          `Keys get no fair shares of the pool ${name}, because ${policy} holds no prefill back. Use the policy lowest_ttft.`,
      ),
    ...idleFlagWarnings(settings),
    ...["prefill", "decode"]
      .filter((role) => outrankedKeys.includes(role))
      .map((role) => `The ${role} engines in ${file} are not used, because ${locate([role])} outranks them.`),
  ];
  return { settings, pools, keys, warnings, file };
}

/** A registration does not say which pool it is for. */
function checkRegistrationPorts(pools: readonly PoolConfig[]): void {
  for (const [port, sharing] of Map.groupBy(pools, ({ settings }) => settings.registration_port)) {
    if (!port || sharing.length === 1) continue;
    const names = sharing.map(({ settings }) => settings.name).join(" and ");
    throw new ConfigError(`The pools ${names} have the same registration_port, ${port}. Give each its own.`);
  }
}

// What SIGHUP does: applies the file's pools, engines and keys, or says why not and changes nothing.

import { isDeepStrictEqual } from "node:util";
import { mayBeToldOfEngines } from "../config/discovery.ts";
import { ConfigError } from "../config/layer.ts";
import { poolSettings } from "../config/pool-settings.ts";
import { type PoolConfig, requireEveryRole } from "../config/pools.ts";
import type { Serving } from "../config/serving.ts";
import { inBackground } from "../telemetry/background.ts";
import type { ServingContext } from "./front-end.ts";
import { RunningPool } from "./running-pool.ts";

export interface Reloadable {
  readonly serving: Serving;
  /** Reads the same flags, variables and file again. */
  load(): Promise<Serving>;
}

const namesEngines = (key: string) =>
  /^(prefill|decode|engines|(prefiller|decoder)_(hosts|ports))$/.test(key);

function changedKeys<Settings extends object>(before: Settings, after: Settings): string[] {
  const keys = Object.keys({ ...before, ...after }) as (keyof Settings & string)[];
  return keys.filter((key) => !namesEngines(key) && !isDeepStrictEqual(before[key], after[key]));
}

/** `running` is changed in place. */
export async function reload(
  { serving, load }: Reloadable,
  running: RunningPool[],
  context: ServingContext,
): Promise<void> {
  const { file } = serving;
  const { logger } = context.services;
  if (!file) return logger.warn("SIGHUP reloads the file named by --config, and there is none.");
  const added: RunningPool[] = [];
  try {
    const { settings, pools, keys, warnings } = await load();
    if (keys.length + serving.settings.api_key.length === 0 && !context.keys.isEmpty)
      throw new ConfigError(
        "The file has no keys any more, so anyone could call the proxy. List one, or restart it to serve without.",
      );
    const changed: string[] = [];
    const kept = new Map<RunningPool, PoolConfig>();
    for (const config of pools) {
      const each = running.find(({ pool }) => pool.options.label === config.label);
      // A source that the file has just added to a pool does not run yet, and cannot stand in for its engines.
      requireEveryRole(config, (each?.config ?? config).settings, mayBeToldOfEngines(serving.settings));
      if (each) changed.push(...changesIn(each.config, config));
      if (each) kept.set(each, config);
    }
    changed.push(...changedKeys(serving.settings, settings).filter((key) => !(key in poolSettings)));
    const refuseMistakes = () => {
      const mistakes = [...kept].flatMap(
        ([each, { listings }]) => each.discovery?.lists.config.check(listings) ?? [],
      );
      if (mistakes.length > 0) throw new ConfigError(...mistakes);
    };
    refuseMistakes();
    for (const config of pools.filter((each) => ![...kept.values()].includes(each)))
      added.push(new RunningPool(context, config));
    // A new pool has its first health checks before an old one drains, so a model that moves is never unserved.
    for (const each of added) await each.discover(serving.settings);
    await Promise.all(added.flatMap(({ pool: { fleet } }) => [fleet.start(), fleet.settled]));
    refuseMistakes();
    for (const [each, { listings }] of kept) each.discovery?.lists.config.replace(listings);
    context.keys.named = keys;
    for (const each of added) each.watch();
    await Promise.all([...kept.keys()].map(({ pool }) => pool.fleet.settled));
    for (const each of running.splice(0, running.length, ...kept.keys(), ...added))
      if (!kept.has(each)) inBackground(each.retire(), logger);
    for (const warning of warnings) logger.warn(warning);
    if (changed.length > 0)
      logger.warn(
        { file },
        `Only engines, pools and keys are reloaded. Restart the proxy to apply ${changed.join(", ")}.`,
      );
    logger.info(
      { file, engines: pools.flatMap(({ listings }) => listings).length, keys: keys.length || undefined },
      "configuration reloaded",
    );
  } catch (error) {
    for (const each of added) inBackground(each.retire(), logger);
    const cause = (error as Error).message.replaceAll("\n", " ");
    logger.error({ file }, `configuration not reloaded, and nothing has changed: ${cause}`);
  }
}

/** The settings of a pool that only a restart would apply. */
function changesIn(before: PoolConfig, after: PoolConfig): string[] {
  const named = (key: string) => (after.label ? `${key} of the pool ${after.label}` : key);
  const changed = changedKeys(before.settings, after.settings);
  const protocolKey =
    before.connector.name === after.connector.name
      ? changed.find((key) => key === "transfer_mode")
      : "connector";
  if (!protocolKey) return changed.map(named);
  throw new ConfigError(
    `${named(protocolKey)} has changed, so the engines may speak another protocol. Restart the proxy, or list them as a pool with a new name.`,
  );
}

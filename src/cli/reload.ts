import { isDeepStrictEqual } from "node:util";
import { ConfigError } from "../config/layer.ts";
import { requireBothRoles, type ServeSettings, type Serving } from "../config/serving.ts";
import type { ListSource } from "../fleet/discovery/list.ts";
import type { Logger } from "../telemetry/log.ts";

export interface Reloadable {
  readonly serving: Serving;
  /** Reads the same flags, variables and file again. */
  load(): Promise<Serving>;
}

const namesEngines = (key: string) => /^(prefill|decode|(prefiller|decoder)_(hosts|ports))$/.test(key);

/** Applies the file's engines, or says why not and changes nothing. */
export async function reload(
  { serving, load }: Reloadable,
  configured: ListSource,
  logger: Logger,
): Promise<void> {
  const { file, settings: running } = serving;
  if (!file) return logger.warn("SIGHUP reloads the file named by --config, and there is none.");
  try {
    const { settings, listings, warnings } = await load();
    const changed = (Object.keys(settings) as (keyof ServeSettings)[]).filter(
      (key) => !namesEngines(key) && !isDeepStrictEqual(settings[key], running[key]),
    );
    const protocolKey = changed.find((key) => key === "connector" || key === "transfer_mode");
    if (protocolKey)
      throw new ConfigError(
        `${protocolKey} has changed, so the engines may speak another protocol. Restart the proxy.`,
      );
    // A source that the file has just added does not run yet, and cannot stand in for its engines.
    requireBothRoles(listings, running);
    const mistakes = configured.replace(listings);
    if (mistakes.length > 0) throw new ConfigError(...mistakes);
    for (const warning of warnings) logger.warn(warning);
    if (changed.length > 0)
      logger.warn({ file }, `Only engines are reloaded. Restart the proxy to apply ${changed.join(", ")}.`);
    logger.info({ file, engines: listings.length }, "configuration reloaded");
  } catch (error) {
    const cause = (error as Error).message.replaceAll("\n", " ");
    logger.error({ file }, `configuration not reloaded, and nothing has changed: ${cause}`);
  }
}

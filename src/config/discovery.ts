// The checks on the discovery settings that can be made before any source runs.

import { isLoopback } from "../address.ts";
import type { Connector } from "../connectors/connector.ts";
import type { EngineRole } from "../connectors/peer.ts";
import { registeringConnectors } from "../connectors/registration.ts";
import { toSpec } from "../fleet/discovery/merge.ts";
import { rulesFor } from "./fleet.ts";
import { ConfigError, type Layer } from "./layer.ts";
import type { Loaded } from "./load.ts";
import { keyOfRole, type PoolSettings } from "./pool-settings.ts";
import type { discoverySettings } from "./settings.ts";

export type DiscoverySettings = Loaded<typeof discoverySettings>;

export function discovers(settings: PoolSettings, role: EngineRole): boolean {
  const key = keyOfRole(role);
  return (
    settings.registration_port !== undefined ||
    settings[`${key}_dns`].length > 0 ||
    settings[`${key}_selector`] !== undefined
  );
}

/** Through its own admin API, or another replica's. */
export const mayBeToldOfEngines = ({ admin_port, scheduler }: DiscoverySettings): boolean =>
  admin_port !== undefined || scheduler !== undefined;

export function checkDiscovery(
  settings: PoolSettings,
  roles: readonly EngineRole[],
  connector: Connector,
  locate: Layer["locate"],
): void {
  const mistakes = roles.flatMap((role) => dnsMistakes(settings, role, connector, locate));
  if (settings.registration_port !== undefined && !registeringConnectors.includes(connector.name)) {
    mistakes.push(
      `${locate(["registration_port"])} is set, but ${connector.name} engines do not register. ` +
        `Remove it, or set the connector to ${registeringConnectors.join(" or ")}.`,
    );
  }
  if (mistakes.length > 0) throw new ConfigError(...mistakes);
}

export function checkAdmin(
  { admin_port, admin_host, admin_token, scheduler }: DiscoverySettings,
  locate: Layer["locate"],
): void {
  if (scheduler && "lease" in scheduler && admin_port === undefined) {
    throw new ConfigError(
      `${locate(["scheduler"])} elects a replica, which the others then reach on its admin port. ` +
        "Add --admin-port, --admin-host 0.0.0.0 and --admin-token.",
    );
  }
  if (admin_port === undefined || isLoopback(admin_host) || admin_token !== undefined) return;
  throw new ConfigError(
    `${locate(["admin_host"])} is ${admin_host}, so anyone who reaches it could change the fleet. ` +
      "Require a token with --admin-token, or listen on 127.0.0.1.",
  );
}

function dnsMistakes(
  settings: PoolSettings,
  role: EngineRole,
  connector: Connector,
  locate: Layer["locate"],
) {
  const listKey = `${keyOfRole(role)}_dns` as const;
  return settings[listKey].flatMap((entry, index) => {
    const at = (key: string) => locate([listKey, index, key]);
    const personal = (["name", "remote_host", "remote_hosts"] as const)
      .filter((key) => entry[key] !== undefined)
      .map((key) => `${at(key)} describes one engine, and a DNS name stands for several. Remove it.`);
    return [...personal, ...rulesFor(connector).check({ spec: toSpec(role, entry), at }, []).mistakes];
  });
}

// The checks on the discovery settings that can be made before any source runs.

import { isLoopback } from "../address.ts";
import type { Connector, Role } from "../connectors/connector.ts";
import { registeringConnectors } from "../connectors/registration.ts";
import { toSpec } from "../fleet/discovery/merge.ts";
import { rulesFor } from "./fleet.ts";
import { ConfigError, type Layer } from "./layer.ts";
import type { Loaded } from "./load.ts";
import type { discoverySettings } from "./settings.ts";

export type DiscoverySettings = Loaded<typeof discoverySettings>;

export function discovers(settings: DiscoverySettings, role: Role): boolean {
  return (
    settings.registration_port !== undefined ||
    settings[`${role}_dns`].length > 0 ||
    settings[`${role}_selector`] !== undefined
  );
}

export function mayGainEngines(settings: DiscoverySettings, role: Role): boolean {
  return settings.admin_port !== undefined || discovers(settings, role);
}

export function checkDiscovery(
  settings: DiscoverySettings,
  connector: Connector,
  locate: Layer["locate"],
): void {
  const mistakes = (["prefill", "decode"] as const).flatMap((role) =>
    dnsMistakes(settings, role, connector, locate),
  );
  if (settings.registration_port !== undefined && !registeringConnectors.includes(connector.name)) {
    mistakes.push(
      `${locate(["registration_port"])} is set, but ${connector.name} engines do not register. ` +
        `Remove it, or set the connector to ${registeringConnectors.join(" or ")}.`,
    );
  }
  const { admin_port, admin_host, admin_token } = settings;
  if (admin_port !== undefined && !isLoopback(admin_host) && admin_token === undefined) {
    mistakes.push(
      `${locate(["admin_host"])} is ${admin_host}, so anyone who reaches it could change the fleet. ` +
        "Require a token with --admin-token, or listen on 127.0.0.1.",
    );
  }
  if (mistakes.length > 0) throw new ConfigError(...mistakes);
}

function dnsMistakes(settings: DiscoverySettings, role: Role, connector: Connector, locate: Layer["locate"]) {
  return settings[`${role}_dns`].flatMap((entry, index) => {
    const at = (key: string) => locate([`${role}_dns`, index, key]);
    const personal = (["name", "remote_host", "remote_hosts"] as const)
      .filter((key) => entry[key] !== undefined)
      .map((key) => `${at(key)} describes one engine, and a DNS name stands for several. Remove it.`);
    return [...personal, ...rulesFor(connector).check({ spec: toSpec(role, entry), at }, []).mistakes];
  });
}

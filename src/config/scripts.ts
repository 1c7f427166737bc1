// The flags of the other proxy scripts: vllm-ascend's two, and the NIXL toy proxy.

import { hostAndPort, parseEngineAddress } from "../address.ts";
import type { Role } from "../connectors/peer.ts";
import type { ConnectorName } from "../connectors/registry.ts";
import { connectorNames, createConnector } from "../connectors/registry.ts";
import type { Listing } from "../fleet/discovery/source.ts";
import { ConfigError } from "./layer.ts";
import type { Loaded } from "./load.ts";
import { flagOf, idleScriptSettings, type scriptSettings } from "./settings.ts";

type ScriptSettings = Loaded<typeof scriptSettings> & { readonly connector: ConnectorName };

const sides = { prefill: "prefiller", decode: "decoder" } as const;
const usualPorts = { prefill: 8001, decode: 8002 };

export const scriptEngineKeys = Object.values(sides).flatMap((side) => [`${side}_hosts`, `${side}_ports`]);

function listsOf(settings: ScriptSettings, role: Role) {
  return { hosts: settings[`${sides[role]}_hosts`], ports: settings[`${sides[role]}_ports`] };
}

function namesEngines(settings: ScriptSettings, role: Role): boolean {
  const { hosts, ports } = listsOf(settings, role);
  return hosts.length + ports.length > 0;
}

/** As in the scripts, a role that nothing else provides for gets the default engine. */
export function scriptListings(
  settings: ScriptSettings,
  isConnectorGiven: boolean,
  isProvidedFor: (role: Role) => boolean,
): Listing[] {
  const roles = ["prefill", "decode"] as const;
  if (!roles.some((role) => namesEngines(settings, role))) return [];
  if (!isConnectorGiven) {
    throw new ConfigError(
      "Several scripts take --prefiller-hosts and its kin, and their engines speak different protocols. Add one of:",
      "  --connector ascend            for load_balance_proxy_server_example.py (MooncakeConnectorV1)",
      "  --connector ascend-layerwise  for load_balance_proxy_layerwise_server_example.py",
      "  --connector nixl              for toy_proxy_server.py",
      `The connectors are ${connectorNames.join(", ")}.`,
    );
  }
  return roles
    .filter((role) => namesEngines(settings, role) || !isProvidedFor(role))
    .flatMap((role) => listingsOf(settings, role));
}

function listingsOf(settings: ScriptSettings, role: Role): Listing[] {
  const given = listsOf(settings, role);
  const defaultPorts = createConnector(settings.connector).deployment.scriptPorts ?? usualPorts;
  const hosts = given.hosts.length > 0 ? given.hosts : ["localhost"];
  const ports = given.ports.length > 0 ? given.ports : [defaultPorts[role]];
  const flag = `--${sides[role]}`;
  if (hosts.length !== ports.length) {
    throw new ConfigError(
      `${flag}-hosts has ${hosts.length} (${hosts.join(" ")}) and ${flag}-ports has ${ports.length} ` +
        `(${ports.join(" ")}). Give one port for each host, and repeat a host that has several engines.`,
    );
  }
  return hosts.map((host, index) => {
    const address = hostAndPort(host, String(ports[index]));
    const url = parseEngineAddress(address)?.origin ?? address;
    return { id: `${role} ${url}`, role, entry: { url }, at: (key) => `${flag}-hosts ${host}: ${key}` };
  });
}

export function idleFlagWarnings(settings: ScriptSettings): string[] {
  return Object.entries(idleScriptSettings)
    .filter(([key]) => settings[key as keyof typeof idleScriptSettings] !== undefined)
    .map(([key, { help }]) => `${flagOf(key)} ${help.replace(/^Has/, "has")}.`);
}

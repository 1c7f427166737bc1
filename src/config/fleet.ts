// Turns engine entries into a fleet, checking each against the connector and against the others.

import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { canonicalHost, isWildcard } from "../address.ts";
import type { Connector, PeerSettings, Role } from "../connectors/connector.ts";
import { connectorNames, createConnector } from "../connectors/registry.ts";
import type { EngineSpec } from "../fleet/engine.ts";
import type { EngineEntry } from "./engines.ts";
import { ConfigError, type Layer } from "./layer.ts";

interface Placed {
  readonly spec: EngineSpec;
  /** Where the engine, or one of its keys, was written. */
  at(...key: string[]): string;
}

export function toSpec(role: Role, { url: address, name, ...settings }: EngineEntry): EngineSpec {
  const hash = createHash("sha256")
    .update(address.origin + address.basePath)
    .digest("hex");
  return { role, address, settings, name: name ?? `${role}-${hash.slice(0, 8)}` };
}

export function buildFleet(
  entries: Readonly<Record<Role, readonly EngineEntry[]>>,
  connector: Connector,
  locate: Layer["locate"],
): { engines: EngineSpec[]; warnings: string[] } {
  const mistakes: string[] = [];
  const warnings: string[] = [];
  const fleet: Placed[] = [];
  for (const role of ["prefill", "decode"] as const) {
    if (entries[role].length === 0) mistakes.push(`There is no ${role} engine. Add one with --${role} URL.`);
    for (const [index, entry] of entries[role].entries()) {
      const engine: Placed = { spec: toSpec(role, entry), at: (...key) => locate([role, index, ...key]) };
      if (fleet.some(({ spec }) => isDeepStrictEqual(spec, engine.spec))) continue;
      const unused = unusedSettings(engine, connector);
      // The script's bootstrap port is harmless to keep when only the connector is changed.
      for (const [key, message] of unused) (key === "bootstrap_port" ? warnings : mistakes).push(message);
      mistakes.push(...checkAdvertised(engine, connector));
      for (const other of fleet) {
        mistakes.push(...clash(engine, other, connector));
        warnings.push(...sharedAddress(engine, other, connector));
      }
      fleet.push(engine);
    }
  }
  if (mistakes.length > 0) throw new ConfigError(...mistakes);
  return { engines: fleet.map(({ spec }) => spec), warnings };
}

function unusedSettings({ spec, at }: Placed, connector: Connector): [key: string, message: string][] {
  const given = (Object.keys(spec.settings) as (keyof PeerSettings)[]).filter(
    (key) => spec.settings[key] !== undefined,
  );
  return given
    .filter((key) => !connector.settingKeys.includes(key))
    .map((key) => {
      const owner = connectorNames.find((name) => createConnector(name, "write").settingKeys.includes(key));
      return [
        key,
        `${at(key)} is not used by the ${connector.name} connector. Remove it, or set the connector to ${owner}.`,
      ];
    });
}

function advertised({ spec }: Placed, connector: Connector) {
  return connector.advertised({ engine: spec, rank: 0, engineId: undefined, reported: undefined }, spec.role);
}

const asSetting = (text: string) =>
  text.replaceAll("kv_transfer_params.", "").replaceAll("remote_dp_size", "dp_size");

function checkAdvertised(engine: Placed, connector: Connector): string[] {
  const { at } = engine;
  const params = advertised(engine, connector);
  const mistakes = (connector.crossCheck?.(params) ?? []).map(
    ({ path, message }) => at(asSetting(path)) + asSetting(message.slice(path.length)),
  );
  for (const { path, message } of connector.checkEngine?.(engine.spec, engine.spec.role) ?? [])
    mistakes.push(at(path) + message.slice(path.length));
  if (engine.spec.role === "decode" && engine.spec.settings.bootstrap_port) {
    mistakes.push(
      `${at("bootstrap_port")} is for prefill engines. Remove it; the HTTP port goes in the URL.`,
    );
  }
  if (isWildcard(String(params.remote_host))) {
    mistakes.push(
      `${at("url")} has a wildcard host, which a peer cannot dial. Use the engine's own address.`,
    );
  }
  return mistakes;
}

function clash({ spec, at }: Placed, { spec: other }: Placed, connector: Connector): string[] {
  const { lookup } = connector;
  const url = spec.address.origin + spec.address.basePath;
  // One kv_both engine may play both roles.
  if (spec.role === other.role && isDeepStrictEqual(spec.address, other.address)) {
    return [`${at("url")}: ${url} is listed twice with different settings. Keep one.`];
  }
  if (spec.name === other.name) return [`${at("name")}: two engines are named ${spec.name}. Rename one.`];
  if (spec.role !== other.role) {
    const problems = connector.checkPair?.(spec, other) ?? [];
    return problems.map(({ path, got, expected, fix }) => {
      return `${at(path)} is ${got}, and ${other.name} has ${expected}, so KV cannot move between them. ${fix}`;
    });
  }
  if (!lookup || spec.role !== "prefill") return [];
  const [mine, theirs] = [lookup.url(spec), lookup.url(other)];
  if (mine.port !== theirs.port || canonicalHost(spec.address.host) !== canonicalHost(other.address.host))
    return [];
  return [
    `${at("url")}: ${url} and ${other.address.origin} would share the bootstrap server ${mine.origin}, and one's ` +
      "requests would hang. Give each its own VLLM_MOONCAKE_BOOTSTRAP_PORT, and write that after its URL.",
  ];
}

/** Only a warning, because a prefill engine's reply corrects a default. */
function sharedAddress(engine: Placed, other: Placed, connector: Connector): string[] {
  const [mine, theirs] = [advertised(engine, connector), advertised(other, connector)];
  const shared = ["remote_handshake_port", "remote_notify_port"].filter(
    (key) => mine[key] && mine[key] === theirs[key],
  );
  if (mine.remote_host !== theirs.remote_host || shared.length === 0) return [];
  return [
    `${engine.spec.name} and ${other.spec.name} share a host and ${shared.join(" and ")}. Set each engine's own.`,
  ];
}

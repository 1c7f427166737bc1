// The checks on an engine's entry, wherever it comes from: the schema, the connector and the other engines.

import { isDeepStrictEqual } from "node:util";
import { canonicalHost, isWildcard, urlOf } from "../address.ts";
import { asSetting, hostsIn, sharedPorts } from "../connectors/advertised.ts";
import type { Connector } from "../connectors/connector.ts";
import type { PeerSettings } from "../connectors/peer.ts";
import { connectorNames, createConnector } from "../connectors/registry.ts";
import { type Merged, toSpec } from "../fleet/discovery/merge.ts";
import type { Rules } from "../fleet/discovery/roster.ts";
import type { Listing } from "../fleet/discovery/source.ts";
import type { EngineSpec } from "../fleet/engine.ts";
import { entrySchema } from "./engines.ts";
import { ConfigError, type Path } from "./layer.ts";
import { describeIssues } from "./mistakes.ts";

type Placed = Pick<Merged, "spec" | "at">;

export function rulesFor(connector: Connector): Rules {
  return { read, check: (engine, others) => check(engine, others, connector) };
}

/** The fleet that these listings alone would make. Any mistake refuses them all. */
export function buildFleet(
  listings: readonly Listing[],
  connector: Connector,
): { engines: EngineSpec[]; warnings: string[] } {
  const mistakes: string[] = [];
  const warnings: string[] = [];
  const engines: EngineSpec[] = [];
  for (const listing of listings) {
    const { entry, mistakes: malformed } = read(listing);
    mistakes.push(...malformed);
    const spec = entry && toSpec(listing.role, entry);
    if (!spec || engines.some((other) => isDeepStrictEqual(other, spec))) continue;
    const findings = check({ spec, at: listing.at }, engines, connector);
    mistakes.push(...findings.mistakes);
    warnings.push(...findings.warnings);
    engines.push(spec);
  }
  if (mistakes.length > 0) throw new ConfigError(...mistakes);
  return { engines, warnings };
}

function read({ entry, at }: Listing): ReturnType<Rules["read"]> {
  const { data, error } = entrySchema.safeParse(entry);
  if (data) return { entry: data, mistakes: [] };
  // Placed as the one engine of a file, so that its mistakes are worded as a file's are.
  const issues = error.issues.map((issue) => ({ ...issue, path: ["engines", 0, ...issue.path] }));
  const layer = { values: { engines: [entry] }, locate: ([, , key]: Path) => at(String(key)) };
  return { mistakes: describeIssues(issues, {}, layer) };
}

function check(engine: Placed, others: readonly EngineSpec[], connector: Connector) {
  const mistakes: string[] = [];
  const warnings: string[] = [];
  // The script's bootstrap port is harmless to keep when only the connector is changed.
  for (const [key, message] of unusedSettings(engine, connector))
    (key === "bootstrap_port" ? warnings : mistakes).push(message);
  mistakes.push(...checkAdvertised(engine, connector));
  for (const other of others) {
    mistakes.push(...clash(engine, other, connector));
    warnings.push(...sharedAddress(engine.spec, other, connector));
  }
  return { mistakes, warnings };
}

function unusedSettings({ spec, at }: Placed, connector: Connector): [key: string, message: string][] {
  const given = (Object.keys(spec.settings) as (keyof PeerSettings)[]).filter(
    (key) => spec.settings[key] !== undefined,
  );
  return given
    .filter((key) => !connector.deployment.settingKeys.includes(key))
    .map((key) => {
      const owner = connectorNames.find((name) => createConnector(name).deployment.settingKeys.includes(key));
      return [
        key,
        spec.role === "plain"
          ? `${at(key)} is not used by a plain engine. Remove it.`
          : `${at(key)} is not used by the ${connector.name} connector. Remove it, or set the connector to ${owner}.`,
      ];
    });
}

function advertised(spec: EngineSpec, connector: Connector) {
  return connector.deployment.advertised(
    { engine: spec, rank: 0, engineId: undefined, reported: undefined },
    spec.role,
  );
}

function checkAdvertised(engine: Placed, connector: Connector): string[] {
  const { at } = engine;
  const params = advertised(engine.spec, connector);
  const mistakes = (connector.params.crossCheck?.(params) ?? []).map(
    ({ path, message }) => at(asSetting(path)) + asSetting(message.slice(path.length)),
  );
  for (const { path, message } of connector.deployment.checkEngine?.(engine.spec, engine.spec.role) ?? [])
    mistakes.push(at(path) + message.slice(path.length));
  if (engine.spec.role === "decode" && engine.spec.settings.bootstrap_port) {
    mistakes.push(
      `${at("bootstrap_port")} is for prefill engines. Remove it; the HTTP port goes in the URL.`,
    );
  }
  if (hostsIn(params).some(isWildcard)) {
    mistakes.push(
      `${at("url")} has a wildcard host, which a peer cannot dial. Use the engine's own address.`,
    );
  }
  return mistakes;
}

function clash({ spec, at }: Placed, other: EngineSpec, connector: Connector): string[] {
  const { lookup, agreement } = connector.deployment;
  const url = urlOf(spec.address);
  // One kv_both engine may play both roles.
  if (spec.role === other.role && isDeepStrictEqual(spec.address, other.address)) {
    return [`${at("url")}: ${url} is listed twice with different settings. Keep one.`];
  }
  if (spec.name === other.name) return [`${at("name")}: two engines are named ${spec.name}. Rename one.`];
  if (spec.role !== other.role) {
    const [size, otherSize] = [spec.settings.tp_size, other.settings.tp_size];
    if (!size || !otherSize) return [];
    const { allows, wants } = agreement.tpSize;
    if (spec.role === "prefill" ? allows(size, otherSize) : allows(otherSize, size)) return [];
    return [
      `${at("tp_size")} is ${size}, and ${other.name} has ${otherSize}, so KV cannot move between them. Run the engines with ${wants}.`,
    ];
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
function sharedAddress(engine: EngineSpec, other: EngineSpec, connector: Connector): string[] {
  const shared = sharedPorts(advertised(engine, connector), advertised(other, connector));
  if (shared.length === 0) return [];
  return [
    `${engine.name} and ${other.name} share a host and ${shared.join(" and ")}. Set each engine's own.`,
  ];
}

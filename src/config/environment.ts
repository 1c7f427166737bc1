// Reads settings from `PD_PROXY_*` variables.

import { intendedKey } from "../connectors/params/names.ts";
import { entriesFromWords, wordsOf } from "./engines.ts";
import { engineListKeys, type FlagSpec } from "./flags.ts";
import { ConfigError, type Layer, locateInWords } from "./layer.ts";
import { secretKeys, variableOf } from "./settings.ts";

export type Environment = Readonly<Record<string, string | undefined>>;

export function readEnvironment(environment: Environment, specs: Readonly<Record<string, FlagSpec>>): Layer {
  const values: Record<string, unknown> = {};
  for (const [name, text = ""] of Object.entries(environment)) {
    if (!name.startsWith("PD_PROXY_") || isServiceLink(name, text)) continue;
    const key = name.slice("PD_PROXY_".length).toLowerCase();
    const spec = Object.hasOwn(specs, key) ? specs[key] : undefined;
    if (!spec) {
      const intended = intendedKey(key, Object.keys(specs));
      if (intended) throw new ConfigError(`${name} is not a setting. Did you mean ${variableOf(intended)}?`);
      continue;
    }
    // Empty counts as unset, except where that would silently turn authentication off.
    if (text.trim() === "" && !secretKeys.includes(key)) continue;
    if (engineListKeys.includes(key)) values[key] = entriesFromWords(wordsOf(text));
    else if (spec.takesList) values[key] = wordsOf(text);
    else values[key] = spec.repeats ? text.split(",") : text;
  }
  return { values, locate: (path) => locateInWords(variableOf(String(path[0])), values, path) };
}

/** Kubernetes sets these in every pod when a Service is named pd-proxy. */
function isServiceLink(name: string, text: string): boolean {
  return (
    /_SERVICE_(HOST|PORT)|_PORT_\d+_/.test(name) || (name.endsWith("_PORT") && text.startsWith("tcp://"))
  );
}

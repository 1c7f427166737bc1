// Reads settings from the command line.

import { parseArgs } from "node:util";
import { intendedKey } from "../connectors/params/names.ts";
import { entriesFromWords } from "./engines.ts";
import { ConfigError, type Layer, locateInWords } from "./layer.ts";
import { insteadOfFlag } from "./routers.ts";
import { flagOf } from "./settings.ts";

export interface FlagSpec {
  /** A flag without one is a switch. */
  readonly placeholder?: string;
  readonly repeats?: boolean;
  /** Its name is a plural, of which the singular works too, and the words that follow are its items. */
  readonly takesList?: boolean;
}

export interface Flags extends Layer {
  readonly operands: readonly string[];
}

export const engineListKeys = [
  "prefill",
  "decode",
  "engine",
  "engines",
  "prefill_dns",
  "decode_dns",
  "engines_dns",
];

export function readFlags(args: readonly string[], specs: Readonly<Record<string, FlagSpec>>): Flags {
  const keys = new Map(
    Object.entries(specs).flatMap(([key, { takesList }]) =>
      (takesList ? [key, key.slice(0, -1)] : [key]).map((name) => [name, key] as const),
    ),
  );
  const options = Object.fromEntries(
    [...keys].flatMap(([name, key]) =>
      [name, flagOf(name).slice(2)].map((spelling) => [
        spelling,
        { type: specs[key]?.placeholder ? "string" : "boolean" } as const,
      ]),
    ),
  );
  const { tokens } = parseArgs({ args: [...args], options, tokens: true, strict: false });
  const values: Record<string, unknown> = {};
  const engineWords: [key: string, words: string[]][] = [];
  const operands: string[] = [];
  // Words after an engine's URL belong to that engine, and words after a list's first item to that list.
  let words = operands;

  for (const token of tokens) {
    if (token.kind === "positional") words.push(token.value);
    if (token.kind !== "option") continue;
    const name = token.name.replaceAll("-", "_");
    const key = keys.get(name) ?? name;
    const spec = Object.hasOwn(specs, key) ? specs[key] : undefined;
    if (!spec) throw unknownFlag(token.rawName, key, Object.keys(specs));
    if (
      spec.placeholder &&
      (token.value === undefined || (!token.inlineValue && token.value.startsWith("--")))
    ) {
      throw new ConfigError(`${token.rawName} has no value. Write ${token.rawName} ${spec.placeholder}.`);
    }
    words = operands;
    if (engineListKeys.includes(key)) {
      words = [String(token.value)];
      engineWords.push([key, words]);
    } else if (spec.takesList) {
      words = [...((values[key] as string[]) ?? []), String(token.value)];
      values[key] = words;
    } else if (spec.repeats) values[key] = [...((values[key] as unknown[]) ?? []), token.value];
    else values[key] = token.value ?? true;
  }
  for (const [key, list] of engineWords)
    values[key] = [...((values[key] as unknown[]) ?? []), ...entriesFromWords(list)];
  return { values, operands, locate: (path) => locateInWords(flagOf(String(path[0])), values, path) };
}

function unknownFlag(written: string, key: string, known: readonly string[]): ConfigError {
  const instead = insteadOfFlag(flagOf(key).slice(2));
  if (instead) return new ConfigError(`${written} is a flag of vllm-router or sglang-router. ${instead}`);
  const intended = intendedKey(key, known);
  const fix = intended ? `Did you mean ${flagOf(intended)}?` : "See --help.";
  return new ConfigError(`${written} is not a flag of this command. ${fix}`);
}

// Merges flags, variables and the file, and checks the result against a table of settings.

import { z } from "zod";
import { type Environment, readEnvironment } from "./environment.ts";
import { readFlags } from "./flags.ts";
import { ConfigError, type Layer } from "./layer.ts";
import { describeIssues } from "./mistakes.ts";
import { flagOf, type Setting } from "./settings.ts";
import { schemasOf } from "./values.ts";

export type SettingTable = Readonly<Record<string, Setting>>;
export type Loaded<Table extends SettingTable> = { [Key in keyof Table]: z.output<Table[Key]["schema"]> };

export const configFlag = { placeholder: "FILE", help: "A YAML or JSON file of these settings" };

export interface LoadedSettings<Table extends SettingTable> {
  readonly settings: Loaded<Table>;
  /** What does not rest on a default, still unchecked. */
  readonly given: Layer;
  readonly file: string | undefined;
  /** The file's keys for which a flag or a variable is used instead. */
  readonly outrankedKeys: readonly string[];
}

/** Flags outrank variables, which outrank the file. A list is replaced whole. `fileKeys` are left for the caller to check. */
export async function loadSettings<Table extends SettingTable>(
  table: Table,
  args: readonly string[],
  environment: Environment,
  fileKeys: readonly string[] = [],
): Promise<LoadedSettings<Table>> {
  const specs = { ...table, config: configFlag };
  const flags = readFlags(args, specs);
  if (flags.operands.length > 0) {
    throw new ConfigError(`"${flags.operands[0]}" is neither a command nor a flag's value. See --help.`);
  }
  const variables = readEnvironment(environment, specs);
  const layers = [flags, variables];
  const { config: path, ...given } = { ...variables.values, ...flags.values };
  // The YAML parser is loaded only when there is a file.
  const file = typeof path === "string" ? (await import("./file.ts")).readConfigFile(path) : undefined;
  if (file) layers.push(file);
  const merged: Layer = {
    values: { ...file?.values, ...given },
    locate: (steps) =>
      layers.find(({ values }) => String(steps[0]) in values)?.locate(steps) ?? flagOf(String(steps[0])),
  };
  return {
    settings: checkSettings(table, merged, fileKeys),
    given: merged,
    file: file && String(path),
    outrankedKeys: Object.keys(file?.values ?? {}).filter((key) => key in given),
  };
}

export function checkSettings<Table extends SettingTable>(
  table: Table,
  layer: Layer,
  otherKeys: readonly string[] = [],
): Loaded<Table> {
  const values = Object.fromEntries(Object.entries(layer.values).filter(([key]) => !otherKeys.includes(key)));
  const { data, error } = z.strictObject(schemasOf<SettingTable>(table)).safeParse(values);
  if (error) throw new ConfigError(...describeIssues(error.issues, table, layer, otherKeys));
  return data as Loaded<Table>;
}

// What flags, variables and the file have in common.

import { readFileSync } from "node:fs";

export type Path = readonly PropertyKey[];

/** Unchecked settings from one source. */
export interface Layer {
  readonly values: Readonly<Record<string, unknown>>;
  /** Names a value as its author wrote it: a flag, a variable, or a file's line and key. */
  locate(path: Path): string;
}

/** A mistake in the flags or the configuration. The command exits with 2. */
export class ConfigError extends Error {
  constructor(...mistakes: string[]) {
    super(mistakes.join("\n"));
  }
}

export function dotted(path: Path): string {
  return path
    .map((step, at) => (typeof step === "number" ? `[${step}]` : `${at ? "." : ""}${String(step)}`))
    .join("");
}

/** For a flag or variable, which gives an engine by its URL and not by its index. */
export function locateInWords(name: string, values: Layer["values"], [key, index, field]: Path): string {
  if (field === undefined || field === "url") return name;
  const url = (values[String(key)] as { url: string }[])[Number(index)]?.url;
  return `${name} ${url}: ${String(field)}`;
}

export function readNamedFile(what: string, path: string): Buffer {
  try {
    return readFileSync(path);
  } catch (error) {
    throw new ConfigError(
      `${what}: ${path} cannot be read (${(error as NodeJS.ErrnoException).code}). Check the path.`,
    );
  }
}

// What a command is, and its `--help`.

import type { FlagSpec } from "../config/flags.ts";
import { flagOf } from "../config/settings.ts";

export interface Command {
  readonly usage: string;
  readonly flags: Readonly<Record<string, FlagSpec & { readonly help: string; readonly fallback?: string }>>;
  /** Resolves to the exit code. */
  run(args: readonly string[]): Promise<number>;
}

export function helpFor({ usage, flags }: Command): string {
  const lines = Object.entries(flags).map(
    ([key, { placeholder = "", help, fallback, repeats, takesList }]) => {
      const note =
        repeats && !takesList ? " (repeatable)" : placeholder && fallback ? ` (default: ${fallback})` : "";
      return `  ${`${flagOf(key)} ${placeholder}${takesList ? " ..." : ""}`.padEnd(34)}${help}${note}`;
    },
  );
  return `${usage}\n\nFlags:\n${lines.join("\n")}\n`;
}

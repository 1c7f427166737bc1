// The messages for settings that fail their schema.

import type { z } from "zod";
import { intendedKey } from "../connectors/params/names.ts";
import { problem } from "../faults/problem.ts";
import { engineValues } from "./engines.ts";
import { engineListKeys } from "./flags.ts";
import type { Layer, Path } from "./layer.ts";
import { insteadOfPolicy } from "./routers.ts";
import { secretKeys, settings } from "./settings.ts";
import type { Value } from "./values.ts";

/** Words each of zod's findings with the key, where it was written, its value and the fix. */
export function describeIssues(
  issues: readonly z.core.$ZodIssue[],
  known: Readonly<Record<string, Value>>,
  { values, locate }: Layer,
  otherKeys: readonly string[] = [],
): string[] {
  const mistakes = issues.flatMap((issue) => {
    const { path } = issue;
    const [key = "", , field] = path.map(String);
    const isEngine = engineListKeys.includes(key);
    if (issue.code === "unrecognized_keys") {
      const names = isEngine ? Object.keys(engineValues) : [...Object.keys(known), ...otherKeys];
      return issue.keys.map((written) => unknownKey(locate([...path, written]), written, names));
    }
    const value: Value | undefined = isEngine && field ? engineValues[field as "url"] : known[key];
    const got = valueAt(values, path);
    const expected = value?.expected ?? issue.message;
    if (secretKeys.includes(key)) return `${locate(path)} is not ${expected}. Correct it, or leave it out.`;
    const ourPolicy = key === "policy" && insteadOfPolicy(got);
    const foreign = ourPolicy && { is: "which is another router's", fix: `Write ${ourPolicy}.` };
    const advice = foreign ||
      (got !== undefined && value?.advise?.(got)) || {
        is: "which is not valid",
        fix: `Write ${expected}.`,
      };
    // A URL may hold a password.
    const shown = typeof got === "string" ? got.replace(/[^/]*@/, "…@") : got;
    return problem(locate(path), shown, expected, advice).message;
  });
  return [...new Set(mistakes)];
}

function unknownKey(location: string, written: string, names: readonly string[]): string {
  if (names.includes("pools") && /^engines(_dns|_selector)?$/.test(written))
    return `${location} is a setting of one pool. Put it under "pools", in a map with a name.`;
  if (names.includes("engines") && Object.hasOwn(settings, written))
    return `${location} is a setting of the whole proxy. Move it to the top level.`;
  const intended = intendedKey(written, names);
  if (intended) return `${location} is not a setting. Rename it to ${intended}.`;
  if (Object.hasOwn(engineValues, written))
    return `${location} is a setting of one engine. Indent it under that engine's url.`;
  return `${location} is not a setting. Remove it, or use one of ${names.join(", ")}.`;
}

function valueAt(values: unknown, path: Path): unknown {
  // A lone item stands for a list of one, so an index into it stays where it is.
  return path.reduce<unknown>(
    (value, step) =>
      typeof step === "number" && !Array.isArray(value)
        ? value
        : (value as Record<PropertyKey, unknown>)?.[step],
    values,
  );
}

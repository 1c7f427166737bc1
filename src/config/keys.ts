// The file's named keys. No message here shows a key, nor anything that a misplaced key could be.

import { z } from "zod";
import { intendedKey } from "../connectors/params/names.ts";
import { isParams } from "../connectors/params/parse.ts";
import type { NamedKey } from "../server/access.ts";
import { ConfigError, type Layer } from "./layer.ts";
import { engineName, integer, key, listOf, schemasOf, type Value } from "./values.ts";

const mostKeys = 10_000;
const example = 'Write each as "- name: NAME", with "key: KEY" on the next line, indented to match.';

function number(min: number, max: number, kind: "an integer" | "a number"): Value<number> {
  const text = z
    .string()
    .trim()
    .regex(/^[+-]?\d*\.?\d+$/)
    .transform(Number);
  const range = (kind === "a number" ? z.number() : z.int()).min(min).max(max);
  return { schema: z.union([z.number(), text]).pipe(range), expected: `${kind} from ${min} to ${max}` };
}

const secrets = listOf(key);

const fields = {
  name: engineName,
  key: { ...secrets, schema: secrets.schema.refine((list) => list.length > 0) },
  weight: number(0.001, 1_000_000, "a number"),
  max_in_flight: integer(1, 10_000_000),
  tokens_per_minute: integer(1, 1e12),
  priority: number(-1_000_000, 1_000_000, "an integer"),
};

const schemas = schemasOf(fields);
const entrySchema = z.strictObject(schemas).partial().extend({ name: schemas.name, key: schemas.key });
const fieldNames = Object.keys(fields);

/** `unnamed` are those of --api-key. */
export function namedKeys(
  { values: { keys: entries }, locate }: Layer,
  unnamed: readonly string[],
): NamedKey[] {
  if (entries === undefined) return [];
  // An empty list would silently turn authentication off.
  if (!Array.isArray(entries) || entries.length === 0 || entries.length > mostKeys)
    throw new ConfigError(`${locate(["keys"])} is not a list of 1 to ${mostKeys} keys. ${example}`);
  const names = new Set<string>();
  const holders = new Map(unnamed.map((secret) => [secret, "--api-key"]));
  return entries.map((entry, index) => {
    const at = (...steps: PropertyKey[]) => locate(["keys", index, ...steps]);
    const { name, key, weight = 1, priority = 0, ...limits } = readEntry(entry, at);
    if (names.has(name)) {
      const fix = "Rename it, or give one entry both keys, as key: [OLD, NEW].";
      throw new ConfigError(`${at("name")} is also an earlier entry's name. ${fix}`);
    }
    names.add(name);
    if (key.includes(name))
      throw new ConfigError(`${at("name")} is the key itself, and names are logged. Choose another name.`);
    for (const secret of new Set(key)) {
      const holder = holders.get(secret);
      if (holder) throw new ConfigError(`${at("key")} is also in ${holder}. Give each caller its own key.`);
      holders.set(secret, `keys[${index}]`);
    }
    const { max_in_flight: maxInFlight, tokens_per_minute: tokensPerMinute } = limits;
    const principal = {
      tenant: { name, weight },
      limits: maxInFlight || tokensPerMinute ? { maxInFlight, tokensPerMinute } : undefined,
      priority,
    };
    return { secrets: key, principal };
  });
}

function readEntry(entry: unknown, at: (...steps: PropertyKey[]) => string) {
  if (!isParams(entry)) throw new ConfigError(`${at()} is not a map with a name and a key. ${example}`);
  const isGiven = ([field, value]: [string, unknown]) => value !== null || !fieldNames.includes(field);
  const given = Object.fromEntries(Object.entries(entry).filter(isGiven));
  const { data, error } = entrySchema.safeParse(given);
  if (data) return data;
  const unknown = (written: string) => {
    const intended = intendedKey(written, fieldNames);
    return intended
      ? `${at(written)} is not a setting. Rename it to ${intended}.`
      : `${at()} has a setting that is none of ${fieldNames.join(", ")}. Remove it, or put a space after its colon.`;
  };
  const mistakes = error.issues.flatMap((issue) => {
    if (issue.code === "unrecognized_keys") return issue.keys.map(unknown);
    const field = issue.path[0] as keyof typeof fields;
    return `${at(field)} is ${field in given ? "not valid" : "missing"}. Write ${fields[field].expected}.`;
  });
  throw new ConfigError(...new Set(mistakes));
}

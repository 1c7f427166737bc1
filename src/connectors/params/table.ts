// Tables of keys, and the checks against them.

import { z } from "zod";
import { type Problem, problem, shorten } from "../../faults/problem.ts";
import { exactly, flag, type Kind } from "./kinds.ts";
import { connectorOwning, intendedKey } from "./names.ts";
import { isParams, type Params } from "./parse.ts";

export interface Key {
  readonly kind: Kind;
  readonly required: boolean;
  /** Completes "Set it to …". */
  readonly meaning: string;
}

export type KeyTable = Readonly<Record<string, Key>>;

export const required = (kind: Kind, meaning: string): Key => ({ kind, meaning, required: true });
export const optional = (kind: Kind, meaning: string): Key => ({ kind, meaning, required: false });

export const pathOf = (key: string): string => `kv_transfer_params.${shorten(key, 64)}`;

export const prefillFlags: KeyTable = {
  do_remote_decode: required(exactly(true, "it marks a prefill leg"), "true, which marks a prefill leg"),
  do_remote_prefill: optional(
    exactly(false, "true marks a decode leg, and can crash a prefill engine"),
    "false",
  ),
};

export const decodeFlags: KeyTable = {
  do_remote_prefill: required(exactly(true, "it marks a decode leg"), "true, which marks a decode leg"),
  do_remote_decode: optional(
    exactly(false, "true marks a prefill leg, and can crash a decode engine"),
    "false",
  ),
};

export const eitherFlag: KeyTable = {
  do_remote_prefill: optional(flag, "false"),
  do_remote_decode: optional(flag, "false"),
};

export function allOptional(table: KeyTable): KeyTable {
  return Object.fromEntries(Object.entries(table).map(([name, key]) => [name, { ...key, required: false }]));
}

// Compiled when first used: a prefill's reply can hold thousands of block ids.
const compiled = new WeakMap<Kind, z.ZodType>();

function accepts(kind: Kind, value: unknown): boolean {
  if (!compiled.has(kind)) compiled.set(kind, z.compile(kind.schema));
  return z.validate(compiled.get(kind) ?? kind.schema, value);
}

/** Checks each of the table's keys. */
export function checkKeys(
  table: KeyTable,
  params: Params,
  misnamed?: ReadonlyMap<string, string>,
): Problem[] {
  const problems: Problem[] = [];
  for (const name in table) {
    const key = table[name] as Key;
    const value = params[name];
    if (value === undefined ? !key.required : accepts(key.kind, value)) continue;
    const written = value === undefined && misnamed?.get(name);
    const advice = written
      ? { fix: `The engine does not read ${written} in its place.` }
      : advise(key, value);
    problems.push(problem(pathOf(name), value, key.kind.expected, advice));
  }
  return problems;
}

function advise({ kind, required, meaning }: Key, value: unknown) {
  if (value === undefined) return { fix: `Add it, set to ${meaning}.` };
  const fix = `Set it to ${meaning}${required ? "" : ", or leave it out"}.`;
  if (value === null) return { is: "which the engine cannot use", fix };
  return kind.advise?.(value) ?? { fix };
}

/** The engine cannot use parameters with a problem. It ignores, or gets past, what a warning names. */
export interface Verdict {
  readonly problems: readonly Problem[];
  readonly warnings: readonly Problem[];
}

/**
 * Checks parameters that a person wrote, so also looks for misnamed keys and for another connector's. The engine
 * ignores those, so each is a problem only where it explains a missing key. Other unknown keys pass: engines add
 * keys with each release, and MultiConnector merges in its children's.
 */
export function checkWritten(
  connector: string,
  table: KeyTable,
  known: readonly string[],
  params: unknown,
): Verdict {
  if (!isParams(params)) {
    const isEncoded = typeof params === "string" && params.trimStart().startsWith("{");
    const fix = isEncoded ? "Send the object itself, not its JSON in a string." : "Send an object.";
    return { problems: [problem("kv_transfer_params", params, "a JSON object", { fix })], warnings: [] };
  }
  const needed = Object.keys(table).filter((name) => table[name]?.required);
  const missing = needed.filter((name) => params[name] === undefined);
  const misnamed = new Map<string, string>();
  const [strays, warnings]: [Problem[], Problem[]] = [[], []];
  for (const [written, value] of Object.entries(params)) {
    if (known.includes(written) || value === undefined) continue;
    const owner = connectorOwning(written);
    const intended = owner ? undefined : intendedKey(written, known);
    if (intended) {
      misnamed.set(intended, shorten(written, 64));
      const advice = { is: "under a name that the engine ignores", fix: `Rename it to ${intended}.` };
      const found = problem(pathOf(written), value, `the key ${intended}`, advice);
      (missing.includes(intended) ? strays : warnings).push(found);
    } else if (owner && value !== null) {
      const fix = `Remove it: ${connector} takes ${needed.join(", ") || "no keys"}. If the engines run ${owner}, change the connector.`;
      const advice = { is: `but that key belongs to ${owner}`, fix };
      const found = problem(pathOf(written), value, `a key of ${connector}`, advice);
      (missing.length > 0 ? strays : warnings).push(found);
    }
  }
  return { problems: [...checkKeys(table, params, misnamed), ...strays], warnings };
}

export function toJsonSchema(table: KeyTable): Record<string, unknown> {
  const shape = Object.entries(table).map(([name, { kind, required, meaning }]) => {
    const described = kind.schema.describe(meaning);
    return [name, required ? described : described.optional()];
  });
  return z.toJSONSchema(z.looseObject(Object.fromEntries(shape)), { io: "input", target: "draft-7" });
}

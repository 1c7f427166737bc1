// The kinds of value that settings take. Each reads the text of a flag or variable as well as a file's
// own types.

import { z } from "zod";
import { bare, isNetwork, parseUrl } from "../address.ts";
import * as kinds from "../connectors/params/kinds.ts";
import type { Advice } from "../faults/problem.ts";

export interface Value<Output = unknown> {
  readonly schema: z.ZodType<Output>;
  readonly expected: string;
  /** What stands for it in `--help`. A switch has none. */
  readonly placeholder?: string;
  advise?(value: unknown): Advice | undefined;
}

export function schemasOf<Table extends Readonly<Record<string, Value>>>(table: Table) {
  const schemas = Object.entries(table).map(([key, { schema }]) => [key, schema]);
  return Object.fromEntries(schemas) as { [Key in keyof Table]: Table[Key]["schema"] };
}

const written = z.union([z.string(), z.number()]).transform((value) => String(value).trim());

/** A number followed by one of `units`, in any letter case. */
function measured(units: Readonly<Record<string, number>>) {
  return written.transform((text) => {
    const [, amount, unit = ""] = /^(\d+\.?\d*|\.\d+) ?([a-z]*)$/.exec(text.toLowerCase()) ?? [];
    return Number(amount) * (units[unit] ?? Number.NaN);
  });
}

export function integer(min: number, max: number, placeholder = "N"): Value<number> {
  const schema = measured({ "": 1 }).pipe(z.int().min(min).max(max));
  return { schema, expected: `an integer from ${min} to ${max}`, placeholder };
}

export const port: Value<number> = { ...integer(1, 65535, "PORT"), advise: kinds.port.advise };

// A longer time would overflow Node's timers.
const longestSeconds = 2_000_000;
const seconds = measured({ "": 1, s: 1, ms: 0.001, m: 60, h: 3600 });

export const toMs = (time: number): number => Math.round(time * 1000);

export const delay: Value<number> = {
  schema: seconds.pipe(z.number().max(longestSeconds)),
  expected: `a number of seconds from 0 to ${longestSeconds}`,
  placeholder: "SECONDS",
};

export const timeout: Value<number> = {
  schema: seconds.pipe(z.number().min(0.001).max(longestSeconds)),
  expected: `a number of seconds from 0.001 to ${longestSeconds}`,
  placeholder: "SECONDS",
};

export const deadline: Value<number> = {
  ...timeout,
  schema: z.union([timeout.schema, choice(["none"]).schema.transform(() => Number.POSITIVE_INFINITY)]),
  expected: `${timeout.expected}, or none`,
};

const sizeUnits = Object.fromEntries(
  ["", "k", "m", "g"].flatMap((prefix, power) =>
    ["", "b", "i", "ib"].map((end) => [prefix + end, 1024 ** power]),
  ),
);

export function size(maxGiB: number, least = 1): Value<number> {
  const schema = measured(sizeUnits)
    .transform(Math.floor)
    .pipe(
      z
        .int()
        .min(least)
        .max(maxGiB * 1024 ** 3),
    );
  return {
    schema,
    expected: `a size up to ${maxGiB}GiB, in bytes or with a unit, such as 64MiB`,
    placeholder: "SIZE",
  };
}

export function choice<const Choice extends string>(choices: readonly Choice[]): Value<Choice> {
  const plain = (text: string) => text.toLowerCase().replaceAll("-", "_");
  const schema = written
    .transform((text): unknown => choices.find((each) => plain(each) === plain(text)))
    .pipe(z.enum(choices));
  return { schema, expected: `one of ${choices.join(", ")}`, placeholder: "NAME" };
}

const levels = choice(["debug", "info", "warn", "error", "silent"]);
const pythonLevels: Readonly<Record<string, string>> = { WARNING: "warn", CRITICAL: "error" };

export const logLevel: typeof levels = {
  ...levels,
  schema: z.preprocess((level) => pythonLevels[String(level).toUpperCase()] ?? level, levels.schema),
};

export const onOff: Value<boolean> = {
  schema: z.union([z.boolean(), written.pipe(z.stringbool())]),
  expected: "true or false",
};

export const file: Value<string> = {
  schema: z.string().min(1),
  expected: "a file's path",
  placeholder: "FILE",
};

export const key: Value<string> = {
  // A file's unquoted 0123 would be read as the number 123, so numbers are refused.
  schema: z
    .string()
    .trim()
    .regex(/^[\x21-\x7e]+$/),
  expected: "a string of printable ASCII without spaces (in a file, put it in quotes)",
  placeholder: "KEY",
};

export const engineName: Value<string> = {
  schema: written.pipe(z.string().regex(/^[\w.-]{1,64}$/)),
  expected: "a name of up to 64 letters, digits, dots, dashes and underscores",
};

const bareHost = z.string().transform((text) => bare(text.trim()));

export const peerHost: Value<string> = {
  schema: bareHost.refine((host) => z.validate(kinds.host.schema, host)),
  expected: "a host name or IP address, with no scheme or port",
  advise: kinds.host.advise,
};

export const listenHost: Value<string> = {
  ...peerHost,
  schema: bareHost.refine(
    (host) => host === "0.0.0.0" || host === "::" || z.validate(kinds.host.schema, host),
  ),
  placeholder: "HOST",
  advise: undefined,
};

export const origin: Value<string> = {
  schema: z
    .string()
    .transform((text) => (text.trim() === "*" ? "*" : parseUrl(text.trim())?.origin))
    .pipe(z.string().regex(/^(\*|https?:.*)$/)),
  expected: "an origin such as https://app.example.com, or *",
  placeholder: "ORIGIN",
};

export const network: Value<string> = {
  schema: z.string().trim().refine(isNetwork),
  expected: "a network such as 192.0.2.0/24 or 2001:db8::/32, or one IP address",
  placeholder: "CIDR",
};

export const labelSelector: Value<string> = {
  schema: z
    .string()
    .trim()
    .regex(/^[\w!][\w\s./=!,()<>-]*$/),
  expected: "a label selector such as app=vllm,role=prefill",
  placeholder: "LABELS",
};

export const namespace: Value<string> = {
  schema: written.pipe(z.string().regex(/^[a-z\d][a-z\d-]{0,62}$/)),
  expected: "a namespace's name, in lower-case letters, digits and dashes",
  placeholder: "NAME",
};

/** One item stands for a list of one. */
export function listOf<Item>(item: Value<Item>): Value<Item[]> {
  const schema = z.preprocess((value) => (Array.isArray(value) ? value : [value]), z.array(item.schema));
  return { ...item, schema };
}

// The kinds of value that transfer parameters hold, each with advice for the ways it is got wrong.

import { isIPv6 } from "node:net";
import { z } from "zod";
import { bare, hostAndPort, isWildcard, parseEngineAddress, parseUrl } from "../../address.ts";
import type { Advice } from "../../faults/problem.ts";
import { Decimal } from "./parse.ts";

export interface Kind {
  readonly schema: z.ZodType;
  readonly expected: string;
  /** Advice for a particular mistake. Without it, the key's general advice is given. */
  advise?(value: unknown): Advice | undefined;
}

// Advice quotes parts of the value and matches patterns against it, so it is given for short ones only.
function shortText(value: unknown): string | undefined {
  return typeof value === "string" && value.length <= 300 ? value : undefined;
}

/** Splits MoRIIO's `host:…,handshake:…,notify:…`. */
export function zmqAddressParts(text: string): Record<string, string | undefined> {
  const parts = text.split(",").map((part) => /^\s*(host|handshake|notify)\s*:(.*)$/s.exec(part));
  return Object.fromEntries(parts.flatMap((part) => (part ? [[part[1], part[2]?.trim()]] : [])));
}

const hostSchema = z.union([
  z.string().regex(z.regexes.ipv4).regex(/[1-9]/),
  z
    .string()
    .regex(/^(?=.*[1-9a-fA-F])[\da-fA-F]{0,4}:[\da-fA-F]{0,4}:[\da-fA-F:.]{1,40}$/)
    .refine(isIPv6),
  z.string().regex(/^(?=.{1,253}$)(?![\d.]+$)(?!(None|null|undefined)$)\w[\w-]*(\.\w[\w-]*)*\.?$/),
]);

function adviseHost(value: unknown, setting?: string): Advice | undefined {
  const text = shortText(value);
  if (text === undefined) return undefined;
  const reachable = "the address at which the other engine reaches this one";
  if (text.trim() === "") return { is: "empty", fix: `Send ${reachable}.` };
  if (isWildcard(text)) {
    const fix = `Send ${reachable}${setting ? `; an engine advertises its ${setting}` : ""}.`;
    return { is: "a wildcard, which can be listened on but not dialled", fix };
  }
  const parts = zmqAddressParts(text);
  if (parts.handshake !== undefined || parts.notify !== undefined) {
    const { host = "HOST", handshake = "PORT", notify = "PORT" } = parts;
    const keys = `"remote_host": "${bare(host)}", "remote_handshake_port": ${handshake}, "remote_notify_port": ${notify}`;
    return { is: "a whole ZMQ address", fix: `Split it into three values: ${keys}.` };
  }
  if (text.includes(",")) return { is: "a list", fix: "Send one host." };
  for (const [is, cleaned] of [
    ["padded with spaces", text.trim()],
    ["in brackets", bare(text)],
  ]) {
    if (z.validate(hostSchema, cleaned)) return { is, fix: `Send the host alone: "${cleaned}".` };
  }
  const isUrl = text.includes("://");
  const url = parseUrl(isUrl ? text : `tcp://${text}`);
  if (!url?.hostname || !(isUrl || url.port)) return undefined;
  const portFix = url.port ? ` The port, ${url.port}, goes in a key of its own.` : "";
  return {
    is: isUrl ? "a URL" : "a host with a port",
    fix: `Send the host alone: "${bare(url.hostname)}".${portFix}`,
  };
}

export const host: Kind = {
  schema: hostSchema,
  expected: "a host name or IP address, with no scheme, port or brackets",
  advise: (value) => adviseHost(value),
};

/** A host that an engine takes from this setting of its own. */
export const hostFrom = (setting: string): Kind => ({
  ...host,
  advise: (value) => adviseHost(value, setting),
});

export const hosts: Kind = {
  schema: z.array(hostSchema).min(1).max(1024),
  expected: "an array of hosts, one per node",
  advise(value) {
    const text = shortText(value);
    if (text) return { is: "a string", fix: `Send an array: ${JSON.stringify(text.split(/\s*,\s*/))}.` };
    const at = Array.isArray(value) ? value.findIndex((item) => !z.validate(hostSchema, item)) : -1;
    if (at < 0) return undefined;
    const advice = adviseHost((value as unknown[])[at]);
    return {
      is: `whose item ${at} is ${advice?.is ?? "not a host"}`,
      fix: advice?.fix ?? `Send ${host.expected}.`,
    };
  },
};

const portDigits = "([1-9]\\d{0,3}|[1-5]\\d{4}|6[0-4]\\d{3}|65[0-4]\\d{2}|655[0-2]\\d|6553[0-5])";

export const port: Kind = {
  schema: z.union([z.int().min(1).max(65535), z.string().regex(new RegExp(`^${portDigits}$`))]),
  expected: "an integer from 1 to 65535",
  advise(value) {
    const listened = "the port that the engine listens on";
    if (typeof value === "boolean") return { is: "a boolean", fix: `Send the number of ${listened}.` };
    if (value instanceof Decimal) return adviseDecimal(value);
    const text = typeof value === "number" ? String(value) : shortText(value);
    if (text === undefined) return undefined;
    if (text.trim() === "") return { is: "empty", fix: `Send ${listened}.` };
    const inAddress = /:(\d+)\/?$/.exec(text)?.[1];
    if (inAddress) return { is: "an address", fix: `Send the port alone: ${inAddress}.` };
    if (!/^\s*[+-]?\d+(\.\d+)?\s*$/.test(text))
      return { is: "not a number", fix: `Send ${listened}, in digits only.` };
    const number = Number(text);
    if (number === 0)
      return { is: "which means any free port", fix: `Give the engine a fixed port and send that.` };
    if (number < 0 || number > 65535)
      return { is: "out of range", fix: `Send ${listened}, from 1 to 65535.` };
    return Number.isInteger(number) ? { is: "not plain digits", fix: `Send ${number}.` } : undefined;
  },
};

function adviseDecimal({ value }: Decimal): Advice {
  const fix = Number.isInteger(value) ? `Write it as ${value}.` : "Send a whole number.";
  return { is: "written as a decimal, which the engine reads as a float", fix };
}

export function integer(min: number, max: number): Kind {
  return {
    schema: z.int().min(min).max(max),
    expected: `a JSON integer from ${min} to ${max}`,
    advise(value) {
      if (value instanceof Decimal) return adviseDecimal(value);
      if (!/^\d+$/.test(shortText(value) ?? "")) return undefined;
      return { is: "a string", fix: `Send it without quotes: ${Number(value)}.` };
    },
  };
}

export const maxSize = 1024;
export const size = integer(1, maxSize);
export const rank = integer(0, maxSize - 1);

export const flag: Kind = {
  schema: z.boolean(),
  expected: "true or false",
  advise(value) {
    if (typeof value !== "string") return undefined;
    return {
      is: "a string, and the engine takes any string for true",
      fix: "Send true or false without quotes.",
    };
  },
};

export function exactly(wanted: boolean, why: string): Kind {
  return {
    schema: z.literal(wanted),
    expected: String(wanted),
    advise: (value) => flag.advise?.(value) ?? { fix: `Send ${wanted}: ${why}.` },
  };
}

export const id: Kind = {
  schema: z.string().max(1024).regex(/\S/),
  expected: "a non-empty string",
};

const blockIdList = z.array(z.int().min(0));
const holdsBlock = (groups: number[][]) => groups.some((group) => group.length > 0);
const someBlock = { contains: { type: "array", minItems: 1 } };

export const groupedBlockIds: Kind = {
  schema: z.array(blockIdList).refine(holdsBlock).meta(someBlock),
  expected: "an array with one array of block ids per KV cache group, holding at least one id",
  advise(value) {
    if (!z.validate(blockIdList.min(1), value)) return undefined;
    return {
      is: "a flat list",
      fix: "Send the ids as the prefill engine's reply has them, one array per group.",
    };
  },
};

export const flatBlockIds: Kind = {
  schema: blockIdList.min(1),
  expected: "a flat array of block ids, holding at least one",
};

export const blockIds: Kind = {
  schema: z.union([flatBlockIds.schema, groupedBlockIds.schema]),
  expected: "an array of block ids, flat or nested, holding at least one id",
};

export const unusedBlockIds: Kind = {
  schema: z.union([z.null(), blockIdList, z.array(blockIdList)]),
  expected: "null or an array of block ids",
};

export const httpOrigin: Kind = {
  schema: z
    .string()
    .regex(new RegExp(`^https?://([\\w.-]+|\\[[\\da-fA-F:.]+\\]):${portDigits}$`))
    .refine((text) => z.validate(hostSchema, bare(/\/\/(.*):/.exec(text)?.[1] ?? ""))),
  expected: "http://HOST:PORT, with no trailing slash",
  advise(value) {
    const address = parseEngineAddress(shortText(value) ?? "");
    if (!address) return undefined;
    if (isWildcard(address.host)) return adviseHost(address.host);
    const typedPort = new URL(address.origin).port || "PORT";
    return { fix: `Send "http://${hostAndPort(address.host, typedPort)}".` };
  },
};

export function orNull(kind: Kind): Kind {
  return { ...kind, schema: kind.schema.nullable(), expected: `${kind.expected}, or null` };
}

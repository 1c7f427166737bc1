// The values of --workers and --scheduler.

import { z } from "zod";
import type { EngineAddress } from "../address.ts";
import { engineUrl } from "./engines.ts";
import { integer, type Value } from "./values.ts";

const mostWorkers = 256;
const leasePrefix = "kubernetes:";

export const workers: Value<number | "auto"> = {
  schema: z.union([integer(1, mostWorkers).schema, z.string().trim().toLowerCase().pipe(z.literal("auto"))]),
  expected: `auto, or an integer from 1 to ${mostWorkers}`,
  placeholder: "N",
};

const lease = z
  .string()
  .trim()
  .regex(/^kubernetes:[a-z\d]([a-z\d.-]{0,251}[a-z\d])?$/)
  .transform((text) => ({ lease: text.slice(leasePrefix.length) }));

// Else a Lease's name that is a number would pass for the port of a host called kubernetes.
const url = z
  .string()
  .refine((text) => !/^\s*kubernetes(:|\s*$)/i.test(text))
  .pipe(engineUrl.schema as z.ZodType<EngineAddress, string>)
  .transform((address) => ({ url: address }));

export const scheduler: Value<{ lease: string } | { url: EngineAddress }> = {
  schema: z.union([lease, url]),
  expected:
    "an admin URL such as http://192.0.2.1:8001, or kubernetes:NAME with a Lease's name in lower case",
  placeholder: "URL",
};

// The request fields that the proxy decides on, or that the prefill engine never sees. They are checked
// first, because a decode engine that refuses a leg after its prefill has succeeded can crash.

import { z } from "zod";
import { Fault } from "../faults/fault.ts";
import { type Problem, problem } from "../faults/problem.ts";
import type { BodyIndex } from "./body-index.ts";

// Far above any vocabulary in use.
const largestTokenId = 2 ** 20;

// The engine takes "16" for 16.
const count = z.union([z.int().min(0), z.string().regex(/^\d{1,15}$/)]);
const flag = z.boolean().nullish();
const stopString = z.string().min(1);

const fields = {
  n: [z.int().min(1), "a JSON integer of at least 1"],
  stream: [z.boolean(), "true or false"],
  use_beam_search: [z.boolean(), "true or false"],
  echo: [z.boolean(), "true or false"],
  ignore_eos: [z.boolean(), "true or false"],
  max_tokens: [count, "a positive integer"],
  max_completion_tokens: [count, "a positive integer"],
  min_tokens: [count, "an integer of at least 0"],
  truncate_prompt_tokens: [z.union([count, z.literal(-1)]), "a positive integer or -1"],
  stop: [z.union([stopString, z.array(stopString)]), "a non-empty string or an array of them"],
  stop_token_ids: [z.array(z.int().min(0).max(largestTokenId)), "an array of token ids"],
  stream_options: [
    z.looseObject({ include_usage: flag, continuous_usage_stats: flag }),
    "an object whose options are true or false",
  ],
} as const;

export type Fields = { -readonly [Key in keyof typeof fields]?: z.infer<(typeof fields)[Key][0]> };

const checks = Object.entries(fields);

/** Null counts as absent, as it does for the engine. */
export function readFields(body: BodyIndex): Fields {
  const values: Record<string, unknown> = {};
  const problems: Problem[] = [];
  for (const [key, [schema, expected]] of checks) {
    const value = body.value(key);
    if (value === undefined || value === null) continue;
    values[key] = value;
    if (z.validate(schema, value)) continue;
    problems.push(problem(key, value, expected, { fix: `Send ${expected}, or leave ${key} out.` }));
  }
  if (problems.length > 0) throw Fault.from("invalid_request", problems);
  return values;
}

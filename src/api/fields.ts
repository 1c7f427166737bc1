// The request fields that the proxy decides on, or that the prefill engine never sees. They are checked
// first, because a decode engine that refuses a leg after its prefill has succeeded can crash.

import { z } from "zod";
import { Fault } from "../faults/fault.ts";
import { type Problem, problem } from "../faults/problem.ts";
import type { BodyIndex, Edits } from "./body-index.ts";
import type { LegContent, UnsplittableReason } from "./generation.ts";

// Far above any vocabulary in use.
const largestTokenId = 2 ** 20;

// The engine takes "16" for 16.
const count = z.union([z.int().min(0), z.string().regex(/^\d{1,15}$/)]);
const limit = [count, "a positive integer"] as const;
const flag = [z.boolean(), "true or false"] as const;
const option = z.boolean().nullish();
const stopString = z.string().min(1);

const fields = {
  n: [z.int().min(1), "a JSON integer of at least 1"],
  stream: flag,
  use_beam_search: flag,
  echo: flag,
  ignore_eos: flag,
  store: flag,
  background: flag,
  max_tokens: limit,
  max_completion_tokens: limit,
  max_output_tokens: limit,
  min_tokens: [count, "an integer of at least 0"],
  truncate_prompt_tokens: [z.union([count, z.literal(-1)]), "a positive integer or -1"],
  stop: [z.union([stopString, z.array(stopString)]), "a non-empty string or an array of them"],
  stop_sequences: [z.array(stopString), "an array of non-empty strings"],
  stop_token_ids: [z.array(z.int().min(0).max(largestTokenId)), "an array of token ids"],
  previous_response_id: [z.string(), "a response's id"],
  stream_options: [
    z.looseObject({ include_usage: option, continuous_usage_stats: option }),
    "an object whose options are true or false",
  ],
} as const;

export type FieldName = keyof typeof fields;
export type Fields = { -readonly [Key in FieldName]?: z.infer<(typeof fields)[Key][0]> };

export function refuse(problems: readonly Problem[]): void {
  if (problems.length > 0) throw Fault.from("invalid_request", problems);
}

/** Null counts as absent, as it does for the engine. `within` is the path to `body`, with its dot. */
export function readFields(body: BodyIndex, names: readonly FieldName[], within = ""): Fields {
  const values: Record<string, unknown> = {};
  const problems: Problem[] = [];
  for (const key of names) {
    const value = body.value(key);
    if (value === undefined || value === null) continue;
    values[key] = value;
    const [schema, expected] = fields[key];
    if (z.validate(schema, value)) continue;
    problems.push(problem(within + key, value, expected, { fix: `Send ${expected}, or leave ${key} out.` }));
  }
  refuse(problems);
  return values;
}

export interface Limit {
  /** In order of precedence. */
  readonly fields: readonly ("max_completion_tokens" | "max_tokens" | "max_output_tokens")[];
  readonly fallback?: number;
  readonly mayBeZero?: boolean;
}

/** Checks the token limit against the minimum, and gives the room that the answer needs. */
export function tokensNeeded(values: Fields, { fields, fallback, mayBeZero }: Limit, within = ""): number {
  const field = fields.find((name) => values[name] !== undefined);
  const most = field ? Number(values[field]) : fallback;
  const least = Number(values.min_tokens ?? 0);
  const problems: Problem[] = [];
  if (most === 0 && !mayBeZero) {
    problems.push(problem(within + field, 0, "a positive integer", { fix: "Ask for at least one token." }));
  }
  if (most !== undefined && least > most) {
    const fix = `Lower it, or raise ${field ?? "max_tokens"}.`;
    problems.push(problem(`${within}min_tokens`, least, `at most the token limit, ${most}`, { fix }));
  }
  refuse(problems);
  return Math.max(most ?? 1, least);
}

export function stopsOf({ stop, stop_sequences }: Fields): readonly string[] | undefined {
  return typeof stop === "string" ? [stop] : (stop ?? stop_sequences);
}

/** What makes vLLM's sampling parameters unsafe to split, if anything does. */
export function unsplittableSampling(
  body: BodyIndex,
  values: Fields,
  within = "",
): UnsplittableReason | undefined {
  if (values.use_beam_search) return { reason: "beam_search", field: "use_beam_search", got: true };
  if ((values.n ?? 1) > 1) return { reason: "several_choices", field: `${within}n`, got: values.n };
  if (values.truncate_prompt_tokens === -1) {
    return { reason: "truncation", field: `${within}truncate_prompt_tokens`, got: -1 };
  }
  const key = ["prompt_logprobs", "prompt_logprob_token_ids"].find((name) => body.raw(name));
  return key ? { reason: "prompt_logprobs", field: within + key, got: body.value(key) } : undefined;
}

export const hasStopIds = ({ stop_token_ids }: Fields): boolean => Boolean(stop_token_ids?.length);

/** Makes vLLM's sampling parameters give one token that ends by length, so that its KV is kept. */
export function oneToken(stopIds: LegContent["stopIds"]): Edits {
  const edits = { max_tokens: 1, min_tokens: stopIds === "kept" ? 0 : 1, ignore_eos: true, stop: undefined };
  return stopIds ? edits : Object.assign(edits, { stop_token_ids: undefined });
}

export const notStreamed = { stream: false, stream_options: undefined };

/** As an engine reads a flag that the proxy has not checked. */
export const isTrue = (value: unknown): boolean =>
  typeof value !== "object" && ["true", "1", "yes", "on"].includes(String(value).toLowerCase());

import { Fault } from "../faults/fault.ts";
import { type Problem, problem } from "../faults/problem.ts";
import type { BodyIndex, Edits } from "./body-index.ts";
import { type Fields, readFields } from "./fields.ts";
import { JsonScanner } from "./json-scanner.ts";
import { withParams } from "./smuggling.ts";

/** Why a request is not split. Each is a metric label and a value of `x-pd-fallback`. */
export const unsplittable = {
  several_choices: { is: "which asks for several choices", fix: "Send one request per choice." },
  several_prompts: { is: "which holds several prompts", fix: "Send one request per prompt." },
  beam_search: { is: "which drops the transfer parameters", fix: "Turn beam search off." },
  prompt_logprobs: { is: "which needs the prompt's own forward pass", fix: "Leave it out." },
  truncation: { is: "which would cut each leg's prompt differently", fix: "Send a positive length." },
} as const;

interface Obstacle {
  readonly reason: keyof typeof unsplittable;
  readonly field: string;
  readonly got: unknown;
}

export interface GenerationApi {
  readonly path: string;
  /** In order of precedence. */
  readonly limitFields: readonly ("max_completion_tokens" | "max_tokens")[];
  readonly defaultLimit?: number;
  obstacle(body: BodyIndex, fields: Fields): Obstacle | undefined;
}

const echoed: Obstacle = { reason: "prompt_logprobs", field: "echo", got: true };

export const generationApis: readonly GenerationApi[] = [
  {
    path: "/v1/chat/completions",
    limitFields: ["max_completion_tokens", "max_tokens"],
    obstacle: (_body, { echo }) => (echo ? echoed : undefined),
  },
  {
    path: "/v1/completions",
    limitFields: ["max_tokens"],
    defaultLimit: 16,
    obstacle(body, { echo, max_tokens }) {
      if (echo && (body.raw("logprobs") || Number(max_tokens) === 0)) return echoed;
      if (countPrompts(body.raw("prompt")) + countPrompts(body.raw("prompt_embeds")) < 2) return undefined;
      return { reason: "several_prompts", field: "prompt", got: "[…]" };
    },
  },
];

export interface Generation {
  readonly stream: boolean;
  /** The room that the answer needs in the context. */
  readonly tokensNeeded: number;
  readonly obstacle: Obstacle | undefined;
}

export function readGeneration(api: GenerationApi, body: BodyIndex): Generation {
  const fields = readFields(body);
  const limitField = api.limitFields.find((field) => fields[field] !== undefined);
  const limit = limitField ? Number(fields[limitField]) : api.defaultLimit;
  const minimum = Number(fields.min_tokens ?? 0);

  const problems: Problem[] = [];
  if (limitField && limit === 0 && !(fields.echo && api.defaultLimit)) {
    problems.push(problem(limitField, 0, "a positive integer", { fix: "Ask for at least one token." }));
  }
  if (limit !== undefined && minimum > limit) {
    const fix = `Lower it, or raise ${limitField ?? "max_tokens"}.`;
    problems.push(problem("min_tokens", minimum, `at most the token limit, ${limit}`, { fix }));
  }
  if (!fields.stream && Object.keys(fields.stream_options ?? {}).length > 0) {
    const advice = { is: "but the request is not streamed", fix: "Set stream to true, or leave it out." };
    problems.push(problem("stream_options", fields.stream_options, "no options without a stream", advice));
  }
  if (problems.length > 0) throw Fault.from("invalid_request", problems);

  return {
    stream: fields.stream === true,
    tokensNeeded: Math.max(limit ?? 1, minimum),
    obstacle: findObstacle(api, body, fields),
  };
}

/** What makes a request unsafe to split, if anything does. */
function findObstacle(api: GenerationApi, body: BodyIndex, fields: Fields): Obstacle | undefined {
  if (fields.use_beam_search) return { reason: "beam_search", field: "use_beam_search", got: true };
  if ((fields.n ?? 1) > 1) return { reason: "several_choices", field: "n", got: fields.n };
  if (body.raw("prompt_logprobs")) {
    return { reason: "prompt_logprobs", field: "prompt_logprobs", got: body.value("prompt_logprobs") };
  }
  if (fields.truncate_prompt_tokens === -1) {
    return { reason: "truncation", field: "truncate_prompt_tokens", got: -1 };
  }
  return api.obstacle(body, fields);
}

export function obstacleProblem({ reason, field, got }: Obstacle): Problem {
  return problem(field, got, "a request that one KV transfer can serve", unsplittable[reason]);
}

/** Turns a request into one whole reply of one token that ends by length, so that its KV is kept. */
export function prefillEdits(api: GenerationApi, params: unknown): Edits {
  const edits = withParams(params);
  edits.stream = false;
  edits.stream_options = undefined;
  edits.min_tokens = 1;
  edits.ignore_eos = true;
  edits.stop = undefined;
  edits.stop_token_ids = undefined;
  for (const field of api.limitFields) edits[field] = 1;
  return edits;
}

/** 0, 1, or 2 for any more. An array of token ids is one prompt. */
function countPrompts(json: Buffer | undefined): number {
  if (!json) return 0;
  if (json[0] !== 0x5b) return json.length > 2 ? 1 : 0;
  const scanner = new JsonScanner(json);
  const start = scanner.skipSpace(1);
  if (json[start] === 0x5d) return 0;
  if (json[start] !== 0x22 && json[start] !== 0x5b) return 1;
  return json[scanner.skipSpace(scanner.skipValue(start))] === 0x2c ? 2 : 1;
}

// What the proxy needs to know of an API that generates, and of one request to it.

import { type Problem, problem } from "../faults/problem.ts";
import type { BodyIndex, Edits } from "./body-index.ts";
import type { Dialect } from "./dialect.ts";
import type { CutKind } from "./prompt-cuts.ts";
import type { ChoicesLayout } from "./sampling.ts";

/** Why a request is not split. Each is a metric label and a value of `x-pd-fallback`. */
const reasons = {
  several_choices: { is: "which asks for several choices", fix: "Send one request per choice." },
  several_prompts: { is: "which holds several prompts", fix: "Send one request per prompt." },
  beam_search: { is: "which drops the transfer parameters", fix: "Turn beam search off." },
  prompt_logprobs: { is: "which needs the prompt's own forward pass", fix: "Leave it out." },
  prompt_states: { is: "which neither engine gives for the whole prompt", fix: "Leave it out." },
  truncation: { is: "which would cut each leg's prompt differently", fix: "Send a prompt that fits." },
  stored_response: {
    is: "which needs a response that one engine stores",
    fix: "Leave it out, and send the whole conversation as input.",
  },
  built_in_tools: {
    is: "whose later turns would reuse the transfer",
    fix: "Send function tools only, and run them yourself.",
  },
  unsafe_route: { is: "which this connector cannot split safely", fix: "Use /v1/chat/completions." },
  rank_not_pinned: {
    is: "on which the engine ignores the data-parallel rank that the transfer depends on",
    fix: "Use /v1/chat/completions.",
  },
} as const;

export interface UnsplittableReason {
  readonly reason: keyof typeof reasons;
  readonly field: string;
  readonly got: unknown;
}

export function unsplittableProblem({ reason, field, got }: UnsplittableReason): Problem {
  return problem(field, got, "a request that one KV transfer can serve", reasons[reason]);
}

/** What one request asks for. */
export interface ParsedRequest {
  readonly stream: boolean;
  /** The room that the answer needs in the context. */
  readonly tokensNeeded: number;
  readonly unsplittable?: UnsplittableReason | undefined;
  /** The prompts, where they come as a list. */
  readonly batch?: { readonly field: string; readonly size: number } | undefined;
  readonly stops?: readonly string[];
  /** Whether the caller asked in so many words for the reply to be stored. */
  readonly stores?: boolean;
  /** The id of the stored response that this request continues. */
  readonly continues?: string | undefined;
  /** Whether the answer includes logprobs that only the prefill engine computes. */
  readonly needsInputLogprobs?: boolean;
  /** Whether it asks for the experts that each token went to, which for the prompt only that engine knows. */
  readonly needsRoutedExperts?: boolean;
  readonly hasStopIds?: boolean;
  /** Whether the engine replies before it has run the request. */
  readonly isBackground?: boolean | undefined;
}

export interface GenerationSpec extends ParsedRequest {
  readonly api: GenerationApi;
  /** Undefined asks for an engine's base model. */
  readonly model: string | undefined;
  readonly tokenIds?: TokenIds;
}

/** Present where a stream may be resumed, so that the engine must report its token ids. */
export interface TokenIds {
  /** For a continuation, its prompt as a JSON array. */
  readonly prompt?: Buffer;
}

export interface LegContent {
  /** Any but an answer is one whole token. */
  readonly kind: "prefill" | "answer" | "release" | "slice";
  /** A Buffer is JSON to insert as it is. */
  readonly params: unknown;
  readonly requestId: string;
  /** The name of the engine that answers, where a stored reply can be asked of it again. */
  readonly holder: string | undefined;
  /** Set where a one-token leg keeps the caller's stop ids. `masked` still keeps them from ending it. */
  readonly stopIds?: "masked" | "kept" | undefined;
  readonly tokenIds?: TokenIds | undefined;
}

export interface GenerationApi {
  readonly path: string;
  readonly dialect: Dialect;
  /**
   * How surely a one-token leg ends by length. `likely`: EOS can be ignored, but not the stop ids that a
   * server adds.
   */
  readonly lengthFinish: "sure" | "likely" | "unsure";
  /** The most tokens that the engine is taken to add to a prompt's own. */
  readonly templateTokens: number;
  /** The members that hold the prompt, in the order in which the engine joins them. */
  readonly promptKeys: readonly string[];
  /** The ways in which it can be sent only the start of a prompt, the best first. */
  readonly cuts?: readonly CutKind[];
  /** Set where only its `/render` route gives a prompt's token ids. */
  readonly rendersIds?: true;
  /** Set where the answer is a list of choices. */
  readonly layout?: ChoicesLayout;
  /** Set where the engine makes the prompt with its chat template. */
  readonly isChat?: true;
  /** Set where the engine takes neither its request id nor its rank from headers, and stores by that id. */
  readonly ignoresHeaders?: true;
  /** Set where an engine that refuses a decode leg leaves the prefill's KV pinned. */
  readonly refusalKeepsKv?: true;

  /** Checks the fields that the proxy decides on, or that the prefill engine never sees. */
  read(body: BodyIndex): ParsedRequest;
  /** Never throws for a body that `read` has passed. */
  edits(body: BodyIndex, leg: LegContent): Edits;
  /** Where a ready-made leg has its parameters, if not only at the top level. */
  nestedParams?(body: BodyIndex): Buffer | undefined;
}

export function modelOf(body: BodyIndex): string | undefined {
  const model = body.value("model");
  return typeof model === "string" && model !== "" ? model : undefined;
}

/** As in vLLM, lower goes first. A value that is no number is the engine's to read or refuse. */
export function priorityOf(body: BodyIndex, header: string | undefined): number {
  const priority = Number(header ?? body.raw("priority")?.toString("latin1", 0, 32));
  return Number.isFinite(priority) ? priority : 0;
}

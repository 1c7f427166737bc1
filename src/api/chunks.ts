// The chunks of a stream of choices, parsed. Only streams that are joined or merged pay for that.

import type { Usage } from "./dialect.ts";
import { parseJson } from "./parse-json.ts";
import { objectDataIn } from "./replies.ts";

export interface Delta {
  role?: string | undefined;
  content?: string | null;
  reasoning?: string | null;
  reasoning_content?: string | null;
  tool_calls?: unknown[] | null;
}

export interface Choice {
  index: number;
  text?: string | null;
  delta?: Delta;
  finish_reason?: string | null;
  token_ids?: number[] | null;
  prompt_token_ids?: number[] | null;
}

export interface Chunk {
  id?: string;
  request_id?: string;
  object?: string;
  created?: number;
  model?: string;
  choices?: Choice[];
  usage?: Usage | null;
  metrics?: unknown;
  prompt_token_ids?: number[] | null;
}

export const doneEvent = "data: [DONE]\n\n";

/** `events` are whole, and in latin1. One that is not JSON gives a chunk with nothing in it. */
export const chunksIn = (events: string): Chunk[] =>
  objectDataIn(events).map((json) => (parseJson(json.toString()) ?? {}) as Chunk);

export const eventOf = (chunk: Chunk): string =>
  Buffer.from(`data: ${JSON.stringify(chunk)}\n\n`).toString("latin1");

/** The members that every chunk of one stream shares. */
export const envelopeOf = ({ id, request_id, object, created, model }: Chunk): Chunk => ({
  id,
  request_id,
  object,
  created,
  model,
});

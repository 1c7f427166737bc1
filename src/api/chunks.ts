// The chunks of a stream of choices, parsed. Only streams that are joined or merged pay for that.

import type { Usage } from "./dialect.ts";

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
export function chunksIn(events: string): Chunk[] {
  return Array.from(events.matchAll(/^data: ?(\{[^\r\n]*)/gm), ([, data = ""]) => {
    try {
      return JSON.parse(Buffer.from(data, "latin1").toString());
    } catch {
      return {};
    }
  });
}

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

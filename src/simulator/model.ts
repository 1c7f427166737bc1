// A model whose answer is a function of its KV, and whose KV is a digest of the prompt.

import { createHash, type Hash, hash } from "node:crypto";
import {
  endOfReasoningId,
  garbageId,
  isAnswerId,
  pairId,
  TextStream,
  wordCount,
  wordId,
} from "./tokenizer.ts";

// biome-ignore lint/suspicious/noExplicitAny: like the Python it imitates, the simulator takes JSON untyped
export type Json = any;

export const modelName = "demo";
export const naturalLength = 12;
export const vocabularySize = 50_000;
/** The id of every answer's first token. */
export const firstTokenId = 7;
/** A prompt with this in it makes the model stop at once. */
export const stopAtOnce = "<eos>";
/** With this, the answer's tokens end inside characters. */
export const inBytes = "<bytes>";
/** With this, the answer begins with reasoning. */
export const withReasoning = "<think>";
export const reasoningLength = 4;
/** Blocks that no transfer has filled. */
export const emptyKv = "0".repeat(40);

const markers = [stopAtOnce, inBytes, withReasoning];
// Seven bytes each, so that pairs of bytes cut them everywhere.
const wideWords = [" 東京", " 大阪", " 😀é", " déja!"].map((word) => Buffer.from(word));
// A prompt's first id holds its digest and its markers, so that any engine can go on from the ids alone.
const firstDigestId = 2 ** 48;
const fillerId = 1000;

export interface Prompt {
  readonly kv: string;
  readonly tokens: number;
  readonly stopsAtOnce: boolean;
  readonly isInBytes: boolean;
  readonly reasons: boolean;
  /** The tokens at its end that are the start of its own answer. */
  readonly made: readonly number[];
  ids(): readonly number[];
}

export function promptOf(body: Json): Json {
  return body.messages ?? body.prompt ?? body.input ?? body.token_ids ?? body.input_ids ?? body.text;
}

/** What a model reads for a request. `template` is what the engine's chat template adds to the usual one. */
export function partsOf(body: Json, template?: string): Json[] {
  const isChat = (body.messages ?? body.input) !== undefined;
  return [isChat ? template : undefined, body.system ?? body.instructions, promptOf(body), body.tools];
}

function idsGiven(body: Json): number[] | undefined {
  if (!body.messages) return typeof promptOf(body)?.[0] === "number" ? promptOf(body) : undefined;
  const hasMedia = (message: Json) =>
    Array.isArray(message?.content) && message.content.some((part: Json) => part?.type !== "text");
  const ids = body.kv_transfer_params?.prompt_token_ids;
  return ids && !body.echo && !body.messages.some(hasMedia) ? ids : undefined;
}

export function readPrompt(body: Json, template?: string): Prompt {
  const ids = idsGiven(body);
  if (!ids) return digest(partsOf(body, template));
  const end = ids.findLastIndex((id) => !isAnswerId(id)) + 1;
  const [start, made] = [ids.slice(0, end), ids.slice(end)];
  const first = Number(ids[0]) >= firstDigestId ? promptFrom(Number(ids[0]), end) : digest(start);
  const isOwnAnswer = made.every((id, position) => id === idAt(first, position));
  return { ...(isOwnAnswer ? { ...first, made } : digest(ids)), tokens: ids.length, ids: () => ids };
}

function digest(parts: Json[]): Prompt {
  const sum = createHash("sha1");
  const seen = { length: 0, markers: 0 };
  absorb(parts, sum, seen);
  const id = firstDigestId + sum.digest().readUIntBE(0, 5) * 2 ** markers.length + seen.markers;
  return promptFrom(id, Math.ceil(seen.length / 4));
}

function promptFrom(firstId: number, tokens: number): Prompt {
  const has = (marker: string) => (firstId & (1 << markers.indexOf(marker))) !== 0;
  return {
    kv: hash("sha1", String(firstId)),
    tokens,
    stopsAtOnce: has(stopAtOnce),
    isInBytes: has(inBytes),
    reasons: has(withReasoning),
    made: [],
    ids: () => Array<number>(tokens).fill(fillerId).fill(firstId, 0, 1),
  };
}

function absorb(value: Json, sum: Hash, seen: { length: number; markers: number }): void {
  if (value === null || value === undefined) return;
  if (typeof value !== "object" || typeof value[0] === "number") {
    const text = String(value);
    sum.update(text);
    seen.length += Array.isArray(value) ? 4 * value.length : text.length;
    if (text.includes("<"))
      for (const [bit, marker] of markers.entries()) if (text.includes(marker)) seen.markers |= 1 << bit;
  } else for (const key of Object.keys(value).sort()) absorb(value[key], sum, seen);
}

/** The token at a position of the whole answer. `kv` is what the engine has, which may not be the prompt's. */
export function idAt({ kv, isInBytes, reasons }: Prompt, position: number): number {
  if (kv === emptyKv) return garbageId;
  const draw = (turn: number) => {
    const at = (2 * turn) % (kv.length - 1);
    return Number.parseInt(kv.slice(at, at + 2), 16) + turn;
  };
  const byteAt = (at: number) => wideWords[draw(Math.floor(at / 7)) % wideWords.length]?.[at % 7] ?? 0;
  if (isInBytes) return pairId(byteAt(2 * position), byteAt(2 * position + 1));
  return reasons && position === reasoningLength ? endOfReasoningId : wordId(draw(position) % wordCount);
}

/** The right answer to a request, but for its stop strings. */
export function answerTo(body: Json, length = naturalLength, template?: string): string {
  const prompt = readPrompt(body, template);
  const stream = new TextStream([], prompt.made);
  for (let position = 0; position < length; position++)
    stream.push(idAt(prompt, prompt.made.length + position));
  return stream.text;
}

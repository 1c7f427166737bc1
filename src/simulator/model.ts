// A model whose answer is a function of its KV, and whose KV is a digest of the prompt.

import { createHash, type Hash } from "node:crypto";

// biome-ignore lint/suspicious/noExplicitAny: like the Python it imitates, the simulator takes JSON untyped
export type Json = any;

export const modelName = "demo";
export const naturalLength = 12;
export const vocabularySize = 50_000;
/** The id of every answer's first token. */
export const firstTokenId = 7;
/** A prompt with this in it makes the model stop at once. */
export const stopAtOnce = "<eos>";
/** Blocks that no transfer has filled. */
export const emptyKv = "0".repeat(40);

// A real model's garbage all but never matches its answer, which so few words could do by chance.
const garbage = "!!!";
const words = (
  "the a every one quiet quick bright small prefill decode cache block token engine proxy stream " +
  "sends finds keeps moves reads holds meets frees across beside through and then café 東京 again"
).split(" ");

export interface Prompt {
  readonly kv: string;
  readonly tokens: number;
  readonly stopsAtOnce: boolean;
}

export function promptOf(body: Json): Json {
  return body.messages ?? body.prompt ?? body.input ?? body.token_ids ?? body.input_ids ?? body.text;
}

/** What a model reads for a request. `template` is what the engine's chat template adds to the usual one. */
export function partsOf(body: Json, template?: string): Json[] {
  const isChat = (body.messages ?? body.input) !== undefined;
  return [isChat ? template : undefined, body.system ?? body.instructions, promptOf(body), body.tools];
}

export function readPrompt(body: Json, template?: string): Prompt {
  const hash = createHash("sha1");
  const seen = { length: 0, stopsAtOnce: false };
  absorb(partsOf(body, template), hash, seen);
  return { kv: hash.digest("hex"), tokens: Math.ceil(seen.length / 4), stopsAtOnce: seen.stopsAtOnce };
}

function absorb(value: Json, hash: Hash, seen: { length: number; stopsAtOnce: boolean }): void {
  if (value === null || value === undefined) return;
  if (typeof value !== "object" || typeof value[0] === "number") {
    const text = String(value);
    hash.update(text);
    seen.length += Array.isArray(value) ? 4 * value.length : text.length;
    seen.stopsAtOnce ||= text.includes(stopAtOnce);
  } else for (const key of Object.keys(value).sort()) absorb(value[key], hash, seen);
}

export function tokenAt(kv: string, position: number): string {
  if (kv === emptyKv) return ` ${garbage}`;
  const at = (2 * position) % (kv.length - 1);
  return ` ${words[(Number.parseInt(kv.slice(at, at + 2), 16) + position) % words.length]}`;
}

export function tokenIdsOf(text: string): number[] {
  return text
    .split(" ")
    .slice(1)
    .map((word) => [...words, garbage].indexOf(word));
}

/** The right answer to a request. */
export function answerTo(body: Json, length = naturalLength, template?: string): string {
  const { kv } = readPrompt(body, template);
  return Array.from({ length }, (_, position) => tokenAt(kv, position)).join("");
}

// A question whose answer depends on the prompt's KV, and whether two answers to it are the same.

import { randomInt } from "node:crypto";
import type { ProbeOutput } from "../probe-request.ts";

const nouns = (
  "apple river stone cloud tiger table music paper glass horse bread chair ocean train light garden " +
  "window silver forest market castle pencil island winter doctor bridge coffee engine letter mirror"
).split(" ");
const wordsOfLastRound = 3;

/**
 * A list that any language model goes on repeating, but only if it has the earlier rounds' KV. Its start is
 * new each time, so no prefix cache can stand in for a transfer.
 */
export function freshPrompt(): string {
  const left = [...nouns];
  const list = Array.from({ length: 10 }, () => left.splice(randomInt(left.length), 1)[0]).join(" ");
  return `${randomInt(1e12)}\n${`${list}\n`.repeat(4)}${list.split(" ", wordsOfLastRound).join(" ")}`;
}

/** Whether an answer starts with the word that comes next in a fresh prompt's list, which takes its KV. */
export function continuesList(prompt: string, { text }: ProbeOutput): boolean {
  return text.startsWith(` ${prompt.split("\n")[1]?.split(" ")[wordsOfLastRound]}`);
}

// Engines of different sizes and kernels order their sums differently, and so may break a near tie differently.
const nearTie = 1;

function isRunnerUp(token: string, candidates: Readonly<Record<string, number>>): boolean {
  return (candidates[token] ?? Number.NEGATIVE_INFINITY) >= Math.max(...Object.values(candidates)) - nearTie;
}

/** `unclear`: they differ from the start, and no logprobs say whether that is noise. */
export function compare(one: ProbeOutput, other: ProbeOutput): "same" | "different" | "unclear" {
  const length = Math.min(one.tokens.length, other.tokens.length);
  const at = one.tokens.slice(0, length).findIndex((token, index) => token !== other.tokens[index]);
  const [mine, theirs] = [one.candidates[at], other.candidates[at]];
  if (mine && theirs && Object.keys(mine).length > 1) {
    const isNoise = isRunnerUp(String(other.tokens[at]), mine) && isRunnerUp(String(one.tokens[at]), theirs);
    return isNoise ? "same" : "different";
  }
  const [word, otherWord] = [one, other].map(({ text }) => /^\s*\S*/.exec(text)?.[0] ?? "");
  // A one-token answer may be the beginning of a word.
  const startsAlike = word === otherWord || (length > 0 && at < 0);
  return startsAlike ? "same" : "unclear";
}

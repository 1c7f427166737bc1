// Streams whose engines fail, and what their callers should see all the same.

import { answerTo } from "../../src/simulator/model.ts";

/** The next `count` legs on any decode engine of the stack go wrong in this way. */
export function failNext({ decodes }, injected, count = 1) {
  const left = Array(count).fill(injected);
  for (const engine of decodes) engine.misbehave = () => left.pop();
}

export const breakAt = (token, how = "reset") => ({ breakAt: { token, how } });

/** All that a caller can tell of a stream of choices, but for where its chunks are cut. */
export function seenIn({ events, isComplete, error }) {
  const choices = events.flatMap(({ choices = [] }) => choices);
  const joined = (read) => choices.map((choice) => read(choice) ?? "").join("");
  const { prompt_tokens, completion_tokens, total_tokens } = events.at(-1)?.usage ?? {};
  return {
    isComplete,
    error,
    text: joined(({ text, delta }) => text ?? delta?.content),
    reasoning: joined(({ delta }) => delta?.reasoning),
    roles: joined(({ delta }) => delta?.role),
    finish: joined(({ finish_reason }) => finish_reason),
    ids: choices.flatMap(({ token_ids }) => token_ids ?? []),
    promptIds: [...events, ...choices].flatMap(({ prompt_token_ids }) => prompt_token_ids ?? []),
    envelopes: new Set(events.map(({ id, request_id, created }) => `${id ?? request_id} ${created}`)).size,
    usage: [prompt_tokens, completion_tokens, total_tokens],
  };
}

export const streamed = { stream: true, stream_options: { include_usage: true } };

/** A stop string that the answer comes to after about `words` words, and that spans two tokens. */
export const stopIn = (body, words) =>
  answerTo(body)
    .split(" ")
    .slice(words, words + 2)
    .join(" ")
    .slice(1, -1);

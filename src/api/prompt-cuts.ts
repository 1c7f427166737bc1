// The edits that leave a request only the start of its prompt.

import type { BodyIndex, Edits } from "./body-index.ts";
import { JsonScanner } from "./json-scanner.ts";

/** `turns` sends a conversation's first turns. `tokens` has the engine read all of it and keep the first tokens. */
export type CutKind = "turns" | "tokens";

const closing = Buffer.from("]");
// A cut through an image's placeholder tokens would leave the engine more features than places for them.
const mediaKeys = /"((image|audio|video)_(url|embeds)|input_(audio|image)|prompt_embeds)"\s*:/;

/** Ends the list at the first turn that leaves out at most `rest` bytes, unless that is under half of them. */
export function cutByTurns(body: BodyIndex, key: string, rest: number): Edits | undefined {
  const list = body.raw(key);
  if (list?.[0] !== 0x5b || list[new JsonScanner(list).skipSpace(1)] !== 0x7b) return undefined;
  const scanner = new JsonScanner(list);
  for (let at = 0; list[at] !== 0x5d; at = scanner.skipSpace(at)) {
    at = scanner.skipValue(scanner.skipSpace(at + 1));
    const left = list.length - at;
    if (left < rest / 2) break;
    if (left <= rest) return { [key]: Buffer.concat([list.subarray(0, at), closing]) };
  }
  return undefined;
}

export function cutByTokens(body: BodyIndex, tokens: number): Edits | undefined {
  if (mediaKeys.test(body.bytes.toString("latin1"))) return undefined;
  return { truncate_prompt_tokens: Math.ceil(tokens), truncation_side: "right" };
}

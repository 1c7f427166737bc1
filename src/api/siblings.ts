// Divides a request for several choices or prompts into siblings: requests for one choice of one prompt.

import { BodyIndex, itemsOf } from "./body-index.ts";
import type { GenerationSpec } from "./generation.ts";
import { choicesOf, samplingEdits, samplingOf, seedOf } from "./sampling.ts";

export const mostSiblings = 128;
// Each prompt of a batch gets its own copy of the other members.
const mostCopiedBytes = 256 * 1024;

/** One body for each choice of each prompt, or nothing if the request cannot be divided exactly. */
export function siblingsOf(body: BodyIndex, { api, batch }: GenerationSpec): BodyIndex[][] | undefined {
  const { layout } = api;
  if (!layout || body.raw("prompt_embeds") || body.raw("best_of")) return undefined;
  const sampling = samplingOf(body, layout);
  const n = choicesOf(body, layout);
  const seed = seedOf(sampling);
  if (n * (batch?.size ?? 1) > mostSiblings || (seed && !/^-?\d+$/.test(seed))) return undefined;
  const listed = batch && body.raw(batch.field);
  if (listed && body.bytes.length - listed.length > mostCopiedBytes) return undefined;
  const prompts = batch
    ? itemsOf(batch.field, listed).map((item) => new BodyIndex(body.edited({ [batch.field]: item })))
    : [body];
  // vLLM gives each choice the seed plus its index.
  const edits = (index: number) => ({
    n: 1,
    seed: seed && Buffer.from(String(BigInt(seed) + BigInt(index))),
  });
  return prompts.map((prompt) =>
    Array.from({ length: n }, (_, index) => prompt.with(samplingEdits(prompt, layout, edits(index)))),
  );
}

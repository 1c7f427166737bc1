// Reads and changes the sampling parameters of a request to an API that answers with choices.

import { BodyIndex, type Edits } from "./body-index.ts";

/** Where such an API has what the proxy must change to split its choices or to resume its stream. */
export interface ChoicesLayout {
  /** The member that takes a prompt as token ids. */
  readonly idsAt: "prompt" | "token_ids" | "kv_transfer_params";
  /** The member that holds the sampling parameters, where they are not at the top level. */
  readonly samplingAt?: "sampling_params";
  /** The members that give its token limit, in order of precedence, and the limit where none does. */
  readonly limit: { readonly fields: readonly string[]; readonly fallback?: number };
}

export const samplingOf = (body: BodyIndex, { samplingAt }: ChoicesLayout): BodyIndex =>
  samplingAt ? (body.object(samplingAt) ?? BodyIndex.empty) : body;

export const samplingEdits = (body: BodyIndex, layout: ChoicesLayout, edits: Edits): Edits =>
  layout.samplingAt ? { [layout.samplingAt]: samplingOf(body, layout).edited(edits) } : edits;

export const choicesOf = (body: BodyIndex, layout: ChoicesLayout): number =>
  Number(samplingOf(body, layout).value("n") ?? 1);

export const isGreedy = (sampling: BodyIndex): boolean =>
  Number(sampling.raw("temperature")?.toString("latin1", 0, 32)) === 0;

/** As written, because it may have 64 bits. To vLLM, -1 means none. */
export function seedOf(sampling: BodyIndex): string | undefined {
  const seed = sampling.raw("seed")?.toString("latin1", 0, 64);
  return seed === "-1" ? undefined : seed;
}

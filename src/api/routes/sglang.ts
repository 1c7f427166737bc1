// SGLang's native API.

import { BodyIndex, itemsOf } from "../body-index.ts";
import { openAi } from "../dialect.ts";
import { readFields } from "../fields.ts";
import type { GenerationApi, Obstacle } from "../generation.ts";
import { withParams } from "../smuggling.ts";
import { listedPrompts } from "./completions.ts";

/** A batch may have one set of sampling parameters for each prompt. */
function severalChoices(body: BodyIndex): Obstacle | undefined {
  const json = body.raw("sampling_params");
  for (const each of json?.[0] === 0x7b ? [json] : itemsOf("sampling_params", json)) {
    const { n = 1 } = each[0] === 0x7b ? readFields(new BodyIndex(each), ["n"], "sampling_params.") : {};
    if (n > 1) return { reason: "several_choices", field: "sampling_params.n", got: n };
  }
  return undefined;
}

function batchOf(body: BodyIndex) {
  const field = ["text", "input_ids", "input_embeds"].find((name) => body.raw(name));
  if (!field) return undefined;
  const size = listedPrompts(field, body.raw(field), field === "input_embeds" ? 2 : 1);
  return size === undefined ? undefined : { field, size };
}

export const sglangGenerate: GenerationApi = {
  path: "/generate",
  dialect: openAi,
  lengthFinish: "unsure",
  templateTokens: 8,
  read: (body) => ({
    stream: readFields(body, ["stream"]).stream === true,
    tokensNeeded: 1,
    obstacle: severalChoices(body),
    batch: batchOf(body),
    needsInputLogprobs: [body.value("return_logprob")].flat().some(Boolean),
  }),
  edits: (_body, { params }) => withParams(params),
};

const inputLogprobs = ["input_token_logprobs", "input_top_logprobs", "input_token_ids_logprobs"];

/** Puts the prefill engine's logprobs of the prompt in front of the decode engine's. */
export function withInputLogprobs(reply: BodyIndex, prefill: BodyIndex | undefined): Buffer | undefined {
  const meta = reply.object("meta_info");
  if (!meta || !prefill) return undefined;
  const edits: Record<string, Buffer> = {};
  for (const key of inputLogprobs) {
    const lists = [prefill.raw(key), meta.raw(key)].filter((json) => json?.[0] === 0x5b);
    const items = lists.map((json) => String(json?.subarray(1, -1)).trim()).filter(Boolean);
    if (lists.length > 0) edits[key] = Buffer.from(`[${items.join(",")}]`);
  }
  return meta.edited(edits);
}

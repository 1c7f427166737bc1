// SGLang's native API.

import { BodyIndex, itemsOf } from "../body-index.ts";
import type { Dialect } from "../dialect.ts";
import { openAi } from "../dialect.ts";
import { describeError } from "../engine-error.ts";
import { readFields } from "../fields.ts";
import type { GenerationApi, UnsplittableReason } from "../generation.ts";
import { withParams } from "../smuggling.ts";
import { listedPrompts } from "./completions.ts";

/** A batch may have one set of sampling parameters for each prompt. */
function severalChoices(body: BodyIndex): UnsplittableReason | undefined {
  const json = body.raw("sampling_params");
  for (const each of json?.[0] === 0x7b ? [json] : itemsOf("sampling_params", json)) {
    const { n = 1 } = each[0] === 0x7b ? readFields(new BodyIndex(each), ["n"], "sampling_params.") : {};
    if (n > 1) return { reason: "several_choices", field: "sampling_params.n", got: n };
  }
  return undefined;
}

/** A prefill engine keeps neither of these, and a decode engine has them only for its own tokens. */
function promptStates(body: BodyIndex): UnsplittableReason | undefined {
  const field = ["return_hidden_states", "return_indexer_topk"].find((name) =>
    [body.value(name)].flat().includes(true),
  );
  return field ? { reason: "prompt_states", field, got: true } : undefined;
}

function batchOf(body: BodyIndex) {
  const field = ["text", "input_ids", "input_embeds"].find((name) => body.raw(name));
  if (!field) return undefined;
  const size = listedPrompts(field, body.raw(field), field === "input_embeds" ? 2 : 1);
  return size === undefined ? undefined : { field, size };
}

const dialect: Dialect = {
  ...openAi,
  listsReplies: true,
  errorIn(reply) {
    const finish = reply.object("meta_info")?.value("finish_reason") as Record<string, unknown> | undefined;
    return finish?.type === "abort"
      ? describeError({ ...finish, code: finish.status_code })
      : openAi.errorIn(reply);
  },
  usageIn(reply) {
    const meta = reply.object("meta_info");
    return {
      prompt_tokens: meta?.value("prompt_tokens"),
      completion_tokens: meta?.value("completion_tokens"),
    };
  },
};

export const sglangGenerate: GenerationApi = {
  path: "/generate",
  dialect,
  lengthFinish: "unsure",
  templateTokens: 8,
  promptKeys: ["image_data", "text", "input_ids"],
  read: (body) => ({
    stream: readFields(body, ["stream"]).stream === true,
    tokensNeeded: 1,
    unsplittable: severalChoices(body) ?? promptStates(body),
    batch: batchOf(body),
    needsInputLogprobs: [body.value("return_logprob")].flat().some(Boolean),
    needsRoutedExperts: body.value("return_routed_experts") === true,
  }),
  edits: (_body, { params }) => withParams(params),
};

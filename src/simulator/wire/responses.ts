// Replies in the Responses API's format.

import type { Job } from "../job.ts";
import { namedEvent, type Output, type Wire } from "./wire.ts";

const place = { item_id: "msg-0", output_index: 0, content_index: 0 };
const part = (text: string) => ({ type: "output_text", text, annotations: [] });
const item = (content: object[]) => ({ id: place.item_id, type: "message", role: "assistant", content });

function response({ body, model, prompt, endsByLength, id }: Job, output?: Output) {
  const finished = endsByLength ? "incomplete" : "completed";
  return {
    id: id.replace(/_0$/, ""),
    object: "response",
    model,
    instructions: body.instructions ?? null,
    status: output ? finished : "in_progress",
    output: output ? [item([part(output.text)])] : [],
    usage: output && {
      input_tokens: prompt.tokens,
      output_tokens: output.length,
      total_tokens: prompt.tokens + output.length,
      input_tokens_details: { cached_tokens: output.cachedTokens, cache_write_tokens: output.writtenTokens },
    },
    kv_transfer_params: output?.params ?? null,
  };
}

export const responsesWire: Wire = {
  opening: (job) =>
    namedEvent("response.created", { response: response(job) }) +
    namedEvent("response.in_progress", { response: response(job) }),
  first: () =>
    namedEvent("response.output_item.added", { output_index: 0, item: item([]) }) +
    namedEvent("response.content_part.added", { ...place, part: part("") }),
  token: (_job, { text: delta }) => namedEvent("response.output_text.delta", { ...place, delta }),
  closing: (job, output) => namedEvent("response.completed", { response: response(job, output) }),
  whole: response,
  // It just ends.
  failure: "",
};

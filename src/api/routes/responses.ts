// OpenAI's Responses API.

import { BodyIndex, itemsOf } from "../body-index.ts";
import { type Dialect, detailedUsage, notableWith, openAi } from "../dialect.ts";
import { describeError } from "../engine-error.ts";
import * as fields from "../fields.ts";
import type { GenerationApi, UnsplittableReason } from "../generation.ts";
import { withParams } from "../smuggling.ts";

const names = [
  "stream",
  "store",
  "background",
  "previous_response_id",
  "max_output_tokens",
  "min_tokens",
  "ignore_eos",
  "stop",
  "stop_token_ids",
] as const;

const dialect: Dialect = {
  notable: notableWith('response\\.\\w+"'),
  lastEvents: ["response.completed", "response.incomplete"],
  openingEvents: ["response.created", "response.queued", "response.in_progress"],
  token: /"response\.(?!created|queued|in_progress)[\w.]+"/,
  envelope: "response",
  errorIn: (reply) =>
    reply.value("type") === "response.failed"
      ? describeError(reply.object("response")?.value("error") ?? {})
      : openAi.errorIn(reply),
  usageIn: openAi.usageIn,
  errorBody: openAi.errorBody,
  // The API has these at the top level, but its client throws only on a member named `error`.
  errorEvent: (error) => `event: error\ndata: ${JSON.stringify({ ...error, type: "error", error })}\n\n`,
  finishReason: (reply) => ({ incomplete: "length", completed: "stop" })[String(reply.value("status"))],
  ...detailedUsage("input_tokens", "cache_write_tokens"),
};

/** The engine that stores a response, by the name that its id carries. */
export function holderOf(responseId: string): string | undefined {
  return /^resp_[\da-f-]{36,40}_([\w.-]{1,129})$/.exec(responseId)?.[1];
}

/** The engine runs these itself, where it has a tool server. It leaves any other to the caller, or ignores it. */
const enginesTools: readonly unknown[] = ["web_search_preview", "code_interpreter", "container", "mcp"];

function findUnsplittable(body: BodyIndex, values: fields.Fields): UnsplittableReason | undefined {
  const stateful = (["previous_response_id", "background"] as const).find((name) => values[name]);
  if (stateful) return { reason: "stored_response", field: stateful, got: values[stateful] };
  // The engine takes null for "auto" too.
  if (body.has("truncation") && body.value("truncation") !== "disabled") {
    return { reason: "truncation", field: "truncation", got: body.value("truncation") };
  }
  for (const [index, tool] of itemsOf("tools", body.raw("tools")).entries()) {
    const type = tool[0] === 0x7b ? new BodyIndex(tool).value("type") : undefined;
    if (enginesTools.includes(type)) {
      return { reason: "built_in_tools", field: `tools[${index}].type`, got: type };
    }
  }
  return undefined;
}

const oneToken = {
  ...fields.notStreamed,
  max_output_tokens: 1,
  min_tokens: undefined,
  ignore_eos: true,
  stop: undefined,
  store: false,
  background: false,
};

export const responses: GenerationApi = {
  path: "/v1/responses",
  dialect,
  lengthFinish: "likely",
  templateTokens: 1024,
  promptKeys: ["instructions", "input"],
  cuts: ["turns"],
  isChat: true,
  ignoresHeaders: true,
  read(body) {
    const values = fields.readFields(body, names);
    return {
      stream: values.stream === true,
      tokensNeeded: fields.tokensNeeded(values, { fields: ["max_output_tokens"] }),
      stores: values.store === true,
      isBackground: values.background,
      hasStopIds: fields.hasStopIds(values),
      continues: values.previous_response_id,
      unsplittable: findUnsplittable(body, values),
    };
  },
  edits(_body, { kind, params, requestId, holder, stopIds }) {
    const edits = withParams(params);
    edits.request_id = holder ? `resp_${requestId}_${holder}` : `resp_${requestId}`;
    if (!holder) edits.store = false;
    return kind === "answer"
      ? edits
      : Object.assign(edits, oneToken, stopIds ? {} : { stop_token_ids: undefined });
  },
};

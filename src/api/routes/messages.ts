// Anthropic's Messages API.

import type { ErrorDetails } from "../../faults/fault.ts";
import type { BodyIndex } from "../body-index.ts";
import { asCount, type Dialect, notableWith, openAi, type Usage } from "../dialect.ts";
import * as fields from "../fields.ts";
import type { GenerationApi } from "../generation.ts";
import { withParams } from "../smuggling.ts";

const errorTypes: Readonly<Record<number, string>> = {
  401: "authentication_error",
  403: "permission_error",
  404: "not_found_error",
  413: "request_too_large",
  429: "rate_limit_error",
  504: "timeout_error",
};

function errorBody(error: ErrorDetails, status: number): object {
  const type = errorTypes[status] ?? (status < 500 ? "invalid_request_error" : "api_error");
  return { type: "error", error: { ...error, type } };
}

const finishReasons: Readonly<Record<string, string>> = {
  max_tokens: "length",
  end_turn: "stop",
  stop_sequence: "stop",
  // With no way to ignore EOS, a tool call may cover either kind of finish.
  tool_use: "stop",
};

/** `input_tokens` leaves out the tokens read from the cache and written to it. */
function promptTokensIn(usage: Usage): number | undefined {
  const uncached = asCount(usage.input_tokens);
  if (uncached === undefined) return undefined;
  return (
    uncached +
    (asCount(usage.cache_read_input_tokens) ?? 0) +
    (asCount(usage.cache_creation_input_tokens) ?? 0)
  );
}

export const anthropic: Dialect = {
  notable: notableWith('message_stop"'),
  lastEvents: ["message_stop"],
  token: openAi.token,
  envelope: "message",
  errorIn: openAi.errorIn,
  usageIn: openAi.usageIn,
  errorBody,
  errorEvent: (error, status) => `event: error\ndata: ${JSON.stringify(errorBody(error, status))}\n\n`,
  finishReason: (reply) => finishReasons[String(reply.value("stop_reason"))],
  readUsage: (usage) => ({
    promptTokens: promptTokensIn(usage),
    cachedTokens: asCount(usage.cache_read_input_tokens),
    writtenTokens: asCount(usage.cache_creation_input_tokens),
  }),
  withCacheUsage(usage, { cachedTokens, writtenTokens }) {
    const total = promptTokensIn(usage);
    const read = cachedTokens ?? (asCount(usage.cache_read_input_tokens) && 0);
    if (!total || read === undefined) return undefined;
    const written = writtenTokens ?? (asCount(usage.cache_creation_input_tokens) && 0);
    return {
      ...usage,
      input_tokens: Math.max(0, total - read - (written ?? 0)),
      cache_read_input_tokens: read,
      cache_creation_input_tokens: written,
    };
  },
};

const hasThinkingBudget = (body: BodyIndex) => body.object("thinking")?.value("type") === "enabled";

export const messages: GenerationApi = {
  path: "/v1/messages",
  dialect: anthropic,
  lengthFinish: "unsure",
  templateTokens: 1024,
  promptKeys: ["system", "messages"],
  cuts: ["turns"],
  rendersIds: true,
  isChat: true,
  read(body) {
    const values = fields.readFields(body, ["stream", "max_tokens", "min_tokens", "stop_sequences"]);
    // Read now, so that one past the limits is refused before a release leg needs it.
    hasThinkingBudget(body);
    return {
      stream: values.stream === true,
      tokensNeeded: fields.tokensNeeded(values, { fields: ["max_tokens"] }),
      stops: values.stop_sequences,
    };
  },
  edits(body, { kind, params }) {
    const edits = withParams(params);
    if (kind === "answer") return edits;
    // The engine lets a thinking budget exceed the limit on a prefill leg only. Both types give one prompt.
    if (kind !== "prefill" && hasThinkingBudget(body)) edits.thinking = { type: "adaptive" };
    // An engine that has no min_tokens on this API ignores it.
    return Object.assign(edits, { stream: false, max_tokens: 1, min_tokens: 1, stop_sequences: undefined });
  },
};

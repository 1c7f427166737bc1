// The status, cause and fix of each fault.

export interface FaultKind {
  readonly status: number;
  readonly side: "caller" | "engine" | "proxy";
  readonly cause: string;
  readonly fix: string;
}

/** Every error that the proxy itself reports. `docs/errors.md` is tested against it. */
export const catalogue = {
  invalid_json: {
    status: 400,
    side: "caller",
    cause: "The body is not one JSON object in UTF-8.",
    fix: "Correct the body at the position named.",
  },
  invalid_request: {
    status: 400,
    side: "caller",
    cause: "The request is not valid HTTP, or a field that the proxy reads has a wrong type or range.",
    fix: "Follow the fix given for each field.",
  },
  invalid_kv_transfer_params: {
    status: 400,
    side: "caller",
    cause: "The transfer parameters are malformed, or sit where they would go unchecked.",
    fix: "Follow the fix given for each problem.",
  },
  unknown_kv_peer: {
    status: 400,
    side: "caller",
    cause: "The transfer parameters are sound but name no prefill engine of this fleet.",
    fix: "Leave kv_transfer_params out, or name an engine by the address that the proxy logs at start.",
  },
  cannot_disaggregate: {
    status: 400,
    side: "caller",
    cause: "The request cannot be split safely, and the decode engine cannot take it alone.",
    fix: "Send one prompt with n = 1 per request, without beam search or prompt logprobs.",
  },
  invalid_engine: {
    status: 400,
    side: "caller",
    cause: "An engine sent to the admin API is malformed, or clashes with the connector or the fleet.",
    fix: "Follow the fix given for each key.",
  },
  unauthorized: {
    status: 401,
    side: "caller",
    cause: "The API key is missing or wrong.",
    fix: "Send a key from --api-key or `keys` as `Authorization: Bearer KEY` or `x-api-key: KEY`.",
  },
  forbidden_origin: {
    status: 403,
    side: "caller",
    cause: "The request comes from a web page on another origin.",
    fix: "Allow that origin with --cors-origin.",
  },
  not_found: {
    status: 404,
    side: "caller",
    cause: "The proxy does not serve this method and path.",
    fix: "Use one of the routes that the message lists.",
  },
  model_not_found: {
    status: 404,
    side: "caller",
    cause: "No pair of engines serves the model.",
    fix: "Use one of the models that the message lists.",
  },
  engine_not_found: {
    status: 404,
    side: "caller",
    cause: "The admin API knows no engine of that name.",
    fix: "GET /admin/engines lists the names.",
  },
  upload_timeout: {
    status: 408,
    side: "caller",
    cause: "The request did not arrive in time.",
    fix: "Send it faster, or raise --header-timeout or --upload-timeout.",
  },
  engine_discovered: {
    status: 409,
    side: "caller",
    cause: "The admin API cannot delete an engine that DNS, Kubernetes or its own registration lists.",
    fix: "Remove it at that source, or drain it.",
  },
  body_too_large: {
    status: 413,
    side: "caller",
    cause: "The body is past a limit of size, nesting or member count.",
    fix: "Send a smaller body, or raise --max-body-size.",
  },
  unsupported_media_type: {
    status: 415,
    side: "caller",
    cause: "The admin API takes only JSON.",
    fix: "Send `Content-Type: application/json`.",
  },
  overloaded: {
    status: 429,
    side: "proxy",
    cause: "The queue, the memory for bodies or the open-file limit is used up.",
    fix: "Retry after `Retry-After`, add a replica, or raise the limit that the message names.",
  },
  rate_limited: {
    status: 429,
    side: "caller",
    cause: "The caller's key is at its `max_in_flight` or `tokens_per_minute`.",
    fix: "Retry after `Retry-After`, or raise that limit under `keys`.",
  },
  headers_too_large: {
    status: 431,
    side: "caller",
    cause: "The request's headers are too large.",
    fix: "Send fewer or shorter headers.",
  },
  internal_error: {
    status: 500,
    side: "proxy",
    cause: "The proxy has a bug.",
    fix: "Report it with the log line that has this request's id.",
  },
  bad_prefill_reply: {
    status: 502,
    side: "engine",
    cause: "The prefill engine's reply cannot be turned into a safe decode leg.",
    fix: "Check that --connector and --transfer-mode match the engines' --kv-transfer-config.",
  },
  engine_failed: {
    status: 502,
    side: "engine",
    cause: "An engine dropped the connection, reported an error or sent a broken reply.",
    fix: "Look for this request's id in that engine's log.",
  },
  no_engine_available: {
    status: 503,
    side: "engine",
    cause: "No engine of a needed role is usable, or the proxy is stopping.",
    fix: "Retry after `Retry-After`. GET /ready says what is missing.",
  },
  engine_timeout: {
    status: 504,
    side: "engine",
    cause: "A deadline passed.",
    fix: "The message names the stage, the engine and the setting to check.",
  },
} as const satisfies Record<string, FaultKind>;

export type FaultCode = keyof typeof catalogue;

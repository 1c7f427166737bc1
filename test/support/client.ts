import { request } from "undici";

export const chatPath = "/v1/chat/completions";

export const chat = (content = "Hello", fields = {}) => ({
  model: "demo",
  messages: [{ role: "user", content }],
  ...fields,
});

/** The same question to each API. */
export const requestTo = {
  [chatPath]: (text, { limit, ...fields } = {}) => chat(text, { max_tokens: limit, ...fields }),
  "/v1/completions": (prompt, { limit, ...fields } = {}) => ({
    model: "demo",
    prompt,
    max_tokens: limit,
    ...fields,
  }),
  "/v1/responses": (input, { limit, ...fields } = {}) => ({
    model: "demo",
    input,
    max_output_tokens: limit,
    ...fields,
  }),
  "/v1/messages": (text, { limit = 100, ...fields } = {}) => chat(text, { max_tokens: limit, ...fields }),
  "/inference/v1/generate": (text, { limit, sampling, ...fields } = {}) => ({
    model: "demo",
    token_ids: [...Buffer.from(text)],
    sampling_params: { max_tokens: limit, ...sampling },
    ...fields,
  }),
  "/generate": (text, { limit, ...fields } = {}) => ({
    text,
    sampling_params: { max_new_tokens: limit },
    ...fields,
  }),
};

/** Sends a request, and resolves when its headers arrive. A string or Buffer is sent as it is. */
export function open(url, body, { path = chatPath, headers = {}, ...options } = {}) {
  return request(url + path, {
    method: body === undefined ? "GET" : "POST",
    body:
      body === undefined || typeof body === "string" || Buffer.isBuffer(body) ? body : JSON.stringify(body),
    headers: { "content-type": "application/json", ...headers },
    ...options,
  });
}

function textIn({ choices, delta, content, output }, isStream) {
  if (choices) return choices[0]?.text ?? (choices[0]?.delta ?? choices[0]?.message)?.content ?? "";
  if (isStream) return typeof delta === "string" ? delta : (delta?.text ?? "");
  return (content ?? output?.[0]?.content)?.[0]?.text ?? "";
}

/** Reads a reply, streamed or not, into its text, its error and whether it is complete. */
export function interpret(status, headers, raw) {
  const isStream = String(headers["content-type"]).startsWith("text/event-stream");
  const data = isStream ? [...raw.matchAll(/^data: ?(.*?)\r?$/gm)].map((match) => match[1]) : [raw];
  const events = data.filter((each) => each.startsWith("{")).map((each) => JSON.parse(each));
  return {
    status,
    headers,
    raw,
    events,
    json: events.at(-1),
    text: events.at(-1)?.meta_info
      ? events.at(-1).text
      : events.map((event) => textIn(event, isStream)).join(""),
    error: events.find(({ error }) => error)?.error,
    isComplete:
      status === 200 && (!isStream || /^\[DONE\]$|"(response.completed|message_stop)"/.test(data.at(-1))),
  };
}

export async function read({ statusCode, headers, body }) {
  return interpret(statusCode, headers, await body.text());
}

export async function ask(url, body, options = {}) {
  return read(await open(url, body, options));
}

/** Starts a request whose caller leaves when the returned function is called. */
export function askThenLeave(url, body, options = {}) {
  const controller = new AbortController();
  ask(url, body, { ...options, signal: controller.signal }).catch(() => {});
  return () => controller.abort();
}

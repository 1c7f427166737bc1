import { request } from "undici";

export const chatPath = "/v1/chat/completions";

export const chat = (content = "Hello", fields = {}) => ({
  model: "demo",
  messages: [{ role: "user", content }],
  ...fields,
});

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

/** Reads a reply, streamed or not, into its text, its error and whether it is complete. */
export function interpret(status, headers, raw) {
  const isStream = String(headers["content-type"]).startsWith("text/event-stream");
  const data = isStream ? [...raw.matchAll(/^data: ?(.*?)\r?$/gm)].map((match) => match[1]) : [raw];
  const events = data.filter((each) => each.startsWith("{")).map((each) => JSON.parse(each));
  const choices = events.flatMap(({ choices }) => choices?.[0] ?? []);
  return {
    status,
    headers,
    raw,
    events,
    json: events.at(-1),
    text: choices.map(({ text, delta, message }) => text ?? (delta ?? message)?.content ?? "").join(""),
    error: events.find(({ error }) => error)?.error,
    isComplete: status === 200 && (!isStream || data.at(-1) === "[DONE]"),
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

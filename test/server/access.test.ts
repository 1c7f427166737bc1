import { describe, expect } from "vitest";
import { chat } from "../support/client.ts";
import { test } from "../support/stack.ts";

const sentKeys = (stack) => [...new Set(stack.legs().map(({ headers }) => headers.authorization))];

describe.concurrent("access", () => {
  test("every route but /health and /ready needs a key, which goes no further", async ({ start }) => {
    const stack = await start({ flags: ["--api-key", "first-secret", "--api-key", "second-secret"] });
    const status = async (path, body, headers = {}) => (await stack.ask(body, { path, headers })).status;
    for (const [path, body] of [
      ["/v1/completions", { prompt: "a" }],
      ["/tokenize", {}],
      ["/v1/models"],
      ["/version"],
      ["/metrics"],
    ]) {
      expect(await status(path, body)).toBe(401);
      expect(await status(path, body, { authorization: "Bearer first-secre" })).toBe(401);
      expect(await status(path, body, { authorization: "bearer first-secret" })).toBe(200);
      expect(await status(path, body, { "x-api-key": "second-secret" })).toBe(200);
    }
    expect([await status("/health"), await status("/ready")]).toEqual([200, 200]);
    expect(
      JSON.stringify(stack.engines.flatMap(({ seen }) => seen.map(({ headers }) => headers))),
    ).not.toContain("secret");
    stack.forget();
    await stack.ask(chat(), {
      headers: { "x-api-key": "first-secret", authorization: "Bearer for-the-engine" },
    });
    expect(sentKeys(stack)).toEqual(["Bearer for-the-engine"]);
  });

  test("OPENAI_API_KEY replaces the caller's key, and neither keys nor prompts are logged", async ({
    start,
  }) => {
    const stack = await start({ env: { OPENAI_API_KEY: "engine-secret" } });
    const options = { headers: { authorization: "Bearer caller-secret" } };
    await stack.ask(chat("prompt-secret"), options);
    await stack.ask('{"prompt": prompt-secret}', options);
    await stack.proxy.logOf(await stack.ask(chat("Hi", { model: "model-secret" }), options));
    expect(sentKeys(stack)).toEqual(["Bearer engine-secret"]);
    expect(stack.proxy.lines.join()).not.toContain("secret");
  });

  test("a web page is refused unless its origin is allowed", async ({ start }) => {
    const stack = await start({ flags: ["--cors-origin", "https://app.example/"] });
    const from = (origin, options = {}) =>
      stack.ask(options.method ? undefined : chat(), { ...options, headers: { origin, ...options.headers } });
    for (const origin of ["https://other.example", "null"])
      expect((await from(origin)).error.code).toBe("forbidden_origin");
    expect((await from("http://rebound.example", { headers: { host: "rebound.example" } })).status).toBe(403);
    expect((await from("https://other.example", { method: "OPTIONS" })).status).toBe(403);
    expect(stack.legs()).toEqual([]);
    const allowed = { "access-control-allow-origin": "https://app.example" };
    expect(await from("https://app.example")).toMatchObject({ status: 200, headers: allowed });
    const preflight = await from("https://app.example", {
      method: "OPTIONS",
      headers: { "access-control-request-headers": "authorization" },
    });
    expect(preflight).toMatchObject({
      status: 204,
      headers: { ...allowed, "access-control-allow-headers": "authorization" },
    });
  });
});

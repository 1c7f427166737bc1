// The part of the shared suite that covers each API beyond chat and completions.

import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { requestTo } from "../support/client.ts";
import { once } from "../support/injected-faults.ts";
import { pathsOf } from "../support/variants.ts";

export function apiSuite(stackOf, { connector, mode, refuses }) {
  const paths = pathsOf(connector, mode);
  // An SGLang decode engine reports the prefill's cache hits itself.
  const correctsUsage = connector !== "sglang";
  const legCounts = () => stackOf().engines.map(({ legs }) => legs.length);

  describe.each(paths.slice(2))("%s", (path) => {
    test.each([false, true])("is split (stream %s), and shows no address or parameters", async (stream) => {
      const request = requestTo[path]("Hello 東京", { stream, limit: 5 });
      const reply = await stackOf().ask(request, { path });
      expect(reply).toMatchObject({ isComplete: true, text: answerTo(request, 5) });
      expect(reply.raw).not.toMatch(/transfer_params|127\.0\.0/);
      expect([legCounts(), reply.headers["x-pd-fallback"]]).toEqual([[1, 1], undefined]);
      await stackOf().expectAtRest();
    });

    test("a failure before the first token is retried unseen, and one after it is resumed or an error event", async () => {
      const request = requestTo[path]("Hi", { stream: true });
      stackOf().decode.misbehave = once({ breakAt: { token: 0, how: "error" } });
      const retried = await stackOf().ask(request, { path });
      expect(retried).toMatchObject({ isComplete: true, text: answerTo(request), error: undefined });
      expect(retried.events.filter(({ type }) => type === "response.created").length).toBeLessThan(2);
      for (const how of ["end", "error"]) {
        stackOf().decode.misbehave = once({ breakAt: { token: 2, how } });
        expect(await stackOf().ask(request, { path })).toMatchObject(
          path === "/inference/v1/generate"
            ? { isComplete: true, text: answerTo(request) }
            : { isComplete: false, error: { code: "engine_failed" } },
        );
      }
      await stackOf().expectAtRest();
    });

    test("a limit past the context is the engine's 400, and leaves nothing behind", async () => {
      expect((await stackOf().ask(requestTo[path]("Hi", { limit: 100_000 }), { path })).status).toBe(400);
      await stackOf().expectAtRest();
    });
  });

  test.each(["/v1/responses", "/v1/messages"].filter((path) => !paths.includes(path)))(
    "%s, which cannot be split safely, is refused",
    async (path) => {
      const reply = await stackOf().ask(requestTo[path]("Hi"), { path });
      expect([reply.status, reply.error.code, legCounts()]).toEqual([400, "cannot_disaggregate", [0, 0]]);
    },
  );

  test.runIf(paths.includes("/v1/responses"))(
    "the openai client gets responses, and throws on a cut stream",
    async () => {
      const client = new OpenAI({ baseURL: `${stackOf().proxy.url}/v1`, apiKey: "unused", maxRetries: 0 });
      const request = { model: "demo", instructions: "Be brief.", input: "x".repeat(400) };
      for (const response of [
        await client.responses.create(request),
        await client.responses.stream(request).finalResponse(),
      ]) {
        expect(response.output[0].content[0].text).toBe(answerTo(request));
        if (correctsUsage) expect(response.usage.input_tokens_details.cached_tokens).toBe(2);
      }
      stackOf().decode.misbehave = once({ breakAt: { token: 3, how: "end" } });
      await expect(client.responses.stream(request).finalResponse()).rejects.toMatchObject({
        code: "engine_failed",
      });
    },
  );

  test.runIf(paths.includes("/v1/messages"))(
    "the Anthropic client gets messages, errors and counts",
    async () => {
      const client = new Anthropic({ baseURL: stackOf().proxy.url, apiKey: "unused", maxRetries: 0 });
      const request = requestTo["/v1/messages"]("x".repeat(400), { system: "Be brief." });
      const { input_tokens } = await client.messages.countTokens(request);
      for (const message of [
        await client.messages.create(request),
        await client.messages.stream(request).finalMessage(),
      ]) {
        expect(message.content[0].text).toBe(answerTo(request));
        if (correctsUsage)
          expect(message.usage).toMatchObject({ input_tokens: input_tokens - 2, cache_read_input_tokens: 2 });
      }
      await expect(client.messages.create({ ...request, model: "other" })).rejects.toMatchObject({
        status: 404,
        error: { type: "error", error: { type: "not_found_error" } },
      });
      stackOf().decode.misbehave = once({ breakAt: { token: 3, how: "end" } });
      await expect(client.messages.stream(request).finalMessage()).rejects.toBeInstanceOf(Anthropic.APIError);
    },
  );

  test.runIf(paths.includes("/v1/messages") && connector !== "moriio")(
    "a message whose first token is EOS gets its empty answer",
    async () => {
      const reply = await stackOf().ask(requestTo["/v1/messages"]("<eos>"), { path: "/v1/messages" });
      expect(reply).toMatchObject({ status: 200, text: "" });
      await stackOf().expectAtRest();
    },
  );

  test.runIf(connector !== "sglang").each([
    ["truncation", "/v1/responses", { truncation: "auto" }],
    ["stored_response", "/v1/responses", { background: true }],
    ["built_in_tools", "/v1/responses", { tools: [{ type: "function" }, { type: "web_search_preview" }] }],
    ["several_choices", "/inference/v1/generate", { sampling: { n: 129 } }],
    ["prompt_logprobs", "/inference/v1/generate", { sampling: { prompt_logprobs: 0 } }],
  ])("%s on %s is not split", async (reason, path, fields) => {
    const { headers, error } = await stackOf().ask(requestTo[path]("Hi", fields), { path });
    expect([headers["x-pd-fallback"], error?.code, legCounts()]).toEqual(
      refuses ? [undefined, "cannot_disaggregate", [0, 0]] : [reason, undefined, [0, 1]],
    );
  });
}

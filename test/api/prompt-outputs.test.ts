// The parts of a reply that only the prefill engine knows.

import { describe, expect } from "vitest";
import { asNumpyFile, expertRows } from "../../src/simulator/experts.ts";
import { naturalLength, readPrompt } from "../../src/simulator/model.ts";
import { ask, chat, chatPath, requestTo } from "../support/client.ts";
import { test } from "../support/stack.ts";

const rowsFor = (body) => expertRows(readPrompt(body), naturalLength);
const expertsIn = ({ raw }) => [...raw.matchAll(/"routed_experts":"(.*?)"/g)].at(-1)?.[1];

describe.concurrent("routed experts", () => {
  test.for([
    ["nixl", chatPath, false],
    ["mooncake", "/v1/completions", false],
    ["nixl", "/inference/v1/generate", true],
  ])(
    "from vLLM have the prompt's rows, under %s on %s with stream %s",
    async ([connector, path, stream], { start }) => {
      const stack = await start({ connector, engine: { returnsRoutedExperts: true } });
      const body = requestTo[path]("Which experts read this?", { stream });
      expect(expertsIn(await stack.ask(body, { path }))).toBe(asNumpyFile(rowsFor(body)).toString("base64"));
    },
  );

  test.for([
    ["/generate", false],
    ["/generate", true],
    [chatPath, false],
    [chatPath, true],
  ])("from SGLang have the prompt's rows, on %s with stream %s", async ([path, stream], { start }) => {
    const stack = await start({ connector: "sglang" });
    const body = requestTo[path]("Which experts read this?", { stream, return_routed_experts: true });
    expect(expertsIn(await stack.ask(body, { path }))).toBe(rowsFor(body).toString("base64"));
  });

  test("are null where the prefill engine gives none", async ({ start }) => {
    const stack = await start({ decode: { returnsRoutedExperts: true } });
    expect((await stack.ask(chat())).json.choices[0].routed_experts).toBeNull();
  });
});

test("usage counts the prompt's cache as the prefill engine alone would, on each API", async ({ start }) => {
  const stack = await start({ prefill: { pace: { cachedTokens: 128 } } });
  const usageIn = ({ json }) => json.usage ?? json.response.usage;
  for (const [path, written] of [
    [chatPath, '"created_cache_tokens":256'],
    ["/v1/responses", '"cache_write_tokens":256'],
    ["/v1/messages", '"cache_creation_input_tokens":256'],
  ]) {
    const body = requestTo[path]("word".repeat(400));
    const [split, alone] = [await stack.ask(body, { path }), await ask(stack.prefill.url, body, { path })];
    expect(usageIn(split)).toEqual(usageIn(alone));
    expect(split.raw).toContain(written);
    const streamed = {
      ...body,
      stream: true,
      stream_options: path === chatPath ? { include_usage: true } : undefined,
    };
    expect((await stack.ask(streamed, { path })).raw).toContain(written);
  }
});

test("SGLang's hidden states, which neither engine has whole, are refused", async ({ start }) => {
  const stack = await start({ connector: "sglang" });
  const { error } = await stack.ask({ text: "Hi", return_hidden_states: true }, { path: "/generate" });
  expect(error).toMatchObject({ code: "cannot_disaggregate", param: "return_hidden_states" });
});

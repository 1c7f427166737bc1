// No valid JSON may end the process or fail inside it, whatever the engines do meanwhile.

import * as fc from "fast-check";
import { expect } from "vitest";
import { seededRandom } from "../../bench/support/random.ts";
import { ask, requestTo } from "../support/client.ts";
import { replyWith, reset, withParams } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";
import { pathsOf, testedVariants } from "../support/variants.ts";

const contextLength = 2000;
const wide = Object.fromEntries(Array.from({ length: 10_001 }, (_, at) => [`k${at}`, 0]));
const deep = JSON.parse(`${"[".repeat(200)}${"]".repeat(200)}`);

const readKeys =
  `background best_of echo ignore_eos include input_ids instructions logprobs max_completion_tokens
  max_new_tokens max_output_tokens max_tokens metadata min_tokens n priority prompt_logprobs reasoning request_id
  response_format return_logprob return_routed_experts sampling_params stop stop_sequences stop_token_ids store stream
  stream_options system thinking tool_choice tools truncation user vllm_xargs extra_args budget_tokens type
  __proto__ constructor`.split(/\s+/);
const key = fc.constantFrom(...readKeys);
const leaf = fc.oneof(
  fc.constantFrom(
    null,
    true,
    false,
    0,
    1,
    2,
    -1,
    0.5,
    "",
    "é\u0000\ud800",
    [],
    {},
    [null],
    [[]],
    [1, 2],
    deep,
  ),
  fc.constantFrom(wide, [wide], { type: "enabled", budget_tokens: 1024 }, "x".repeat(300_000)),
  fc.jsonValue({ maxDepth: 2 }),
);
const oddFields = fc.dictionary(key, fc.oneof(leaf, fc.dictionary(key, leaf, { maxKeys: 2 })), {
  maxKeys: 3,
});

const serverError = replyWith(500, { error: { message: "Injected", code: 500 } });
const refusal = replyWith(400, { error: { message: "Injected", type: "Bad Request", code: 400 } });
const common = [reset, serverError, refusal, replyWith(200, { choices: wide }), replyWith(200, [])];
const failures = {
  prefill: [...common, withParams(null), withParams({ remote_block_ids: wide })],
  decode: [...common, { breakAt: { token: 0, how: "error" } }, { breakAt: { token: 2, how: "reset" } }],
};

test.for(testedVariants)(
  "odd bodies leave the proxy serving under $label, while legs fail",
  { timeout: 90_000 },
  async (variant, { start }) => {
    const stack = await start({
      ...variant,
      prefills: 2,
      decodes: 2,
      engine: { contextLength },
      flags: ["--request-timeout", "1"],
    });
    const { proxy } = stack;
    const { fraction, pick } = seededRandom(13);
    for (const engine of stack.engines)
      engine.misbehave = () => (fraction() < 0.25 ? pick(failures[engine.options.role]) : undefined);

    const request = fc.record({
      path: fc.constantFrom(...pathsOf(variant.connector, variant.mode)),
      // A limit past the context, or a caller that leaves, brings a release leg.
      limit: fc.constantFrom(1, 5, 2 * contextLength),
      leavesAfterMs: fc.constantFrom(1, 10, 10_000, 10_000, 10_000, 10_000),
      stream: fc.boolean(),
      fields: oddFields,
    });
    const statuses = new Set();
    async function send({ path, limit, stream, fields, leavesAfterMs }) {
      const body = { ...requestTo[path]("Hi", { limit, stream }), ...fields };
      const signal = AbortSignal.timeout(leavesAfterMs);
      const reply = await ask(proxy.url, body, { path, signal }).catch((error) => {
        if (leavesAfterMs > 100) throw error;
      });
      statuses.add(reply?.status);
      expect(reply?.error?.code).not.toBe("internal_error");
    }
    const batch = fc.array(request, { minLength: 25, maxLength: 25 });
    const property = fc.asyncProperty(batch, async (requests) => {
      await Promise.all(requests.map(send));
      expect(proxy.child.exitCode, proxy.stderr).toBeNull();
    });
    await fc.assert(property, { seed: 13, numRuns: 12, endOnFailure: true });

    expect([...statuses]).toEqual(expect.arrayContaining([200, 400, 413]));
    expect((await fetch(`${proxy.url}/health`)).status).toBe(200);
    expect(proxy.log().filter(({ msg }) => msg === "internal error")).toEqual([]);
  },
);

test("a release leg for a request with a vast thinking object cannot end the process", async ({ start }) => {
  const stack = await start({ connector: "mooncake", engine: { contextLength } });
  const path = "/v1/messages";
  const { error } = await stack.ask(requestTo[path]("Hi", { limit: 2 * contextLength, thinking: wide }), {
    path,
  });
  expect(error.message).toMatch(/thinking.*10,?000/);
  await stack.expectAtRest();
});

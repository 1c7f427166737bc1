// A request for several choices or prompts gets a transfer for each, and one merged answer.

import { describe, expect } from "vitest";
import { answerTo, readPrompt } from "../../src/simulator/model.ts";
import { askThenLeave, chat, requestTo } from "../support/client.ts";
import { until } from "../support/command.ts";
import { replyWith } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";
import { breakAt, failNext, seenIn, streamed } from "../support/streams.ts";
import { variants } from "../support/variants.ts";

const path = "/v1/completions";
const prompts = ["One", "Two and two", "Three, three and three"];
const batch = (fields) => ({ model: "demo", prompt: prompts, max_tokens: 5, ...fields });

function textsIn({ events }) {
  const texts = [];
  for (const { index, text, delta, message } of events.flatMap(({ choices = [] }) => choices))
    texts[index] = (texts[index] ?? "") + (text ?? (delta ?? message).content ?? "");
  return texts;
}

describe.concurrent("siblings", () => {
  test.for(variants)("are split and merged under $label", async (variant, { start }) => {
    const stack = await start({ ...variant, prefills: 2, decodes: 2 });
    const tokens = prompts.reduce((sum, prompt) => sum + readPrompt({ prompt }).tokens, 0);
    for (const fields of [{}, streamed]) {
      stack.forget();
      const reply = await stack.ask(batch({ n: 2, ...fields }), { path });
      expect(textsIn(reply)).toEqual(prompts.flatMap((prompt) => Array(2).fill(answerTo({ prompt }, 5))));
      expect(seenIn(reply)).toMatchObject({
        isComplete: true,
        envelopes: 1,
        usage: [tokens, 30, tokens + 30],
      });
      expect(reply.headers["x-pd-fallback"]).toBeUndefined();
      expect(stack.prefills.flatMap(({ legs }) => legs.map(({ body }) => body.n))).toEqual(Array(6).fill(1));
    }
    await stack.expectAtRest();
  });

  test("share a prefill rank, and have the seeds that one engine would give them", async ({ start }) => {
    const stack = await start({ prefills: 3, decodes: 2, flags: ["--policy", "round_robin"] });
    const body = JSON.stringify(chat("Hi", { n: 3, ...streamed })).replace("{", '{"seed":9007199254740993,');
    const reply = await stack.ask(body);
    expect(seenIn(reply).roles).toBe("assistant".repeat(3));
    expect(stack.prefills.map(({ legs }) => legs.length).sort()).toEqual([0, 0, 3]);
    const seeds = stack.decodes.flatMap(({ legs }) => legs.map(({ raw }) => /"seed":(\d+)/.exec(raw)[1]));
    expect(seeds.sort()).toEqual(["9007199254740993", "9007199254740994", "9007199254740995"]);
    const record = await until(() => stack.proxy.log().find(({ msg }) => msg === "request"));
    expect([record.attempts.length, await stack.proxy.metric("retries_total")]).toEqual([3, 0]);
  });

  test("are made on the token API, and of lists of ids", async ({ start }) => {
    const stack = await start();
    const tokensPath = "/inference/v1/generate";
    const body = requestTo[tokensPath]("Hi", { limit: 5, sampling: { n: 2, seed: 7 } });
    expect(textsIn(await stack.ask(body, { path: tokensPath }))).toEqual(Array(2).fill(answerTo(body, 5)));
    expect(stack.decode.legs.map(({ body }) => body.sampling_params.seed).sort()).toEqual([7, 8]);
    const lists = [[1, 2], [3]];
    expect(textsIn(await stack.ask(batch({ prompt: lists }), { path }))).toEqual(
      lists.map((prompt) => answerTo({ prompt }, 5)),
    );
  });

  test("take turns where there is room for only one", async ({ start }) => {
    const stack = await start({ flags: ["--max-in-flight", "1"] });
    expect(textsIn(await stack.ask(chat("Hi", { n: 4, ...streamed })))).toEqual(
      Array(4).fill(answerTo(chat("Hi"))),
    );
  });

  test("are resumed each by itself", async ({ start }) => {
    const stack = await start({ decodes: 2 });
    failNext(stack, breakAt(3), 2);
    const reply = await stack.ask(chat("Hi", { n: 3, ...streamed }));
    expect(textsIn(reply)).toEqual(Array(3).fill(answerTo(chat("Hi"))));
    expect(seenIn(reply)).toMatchObject({ envelopes: 1, usage: [2, 36, 38] });
  });

  test("all end when one is refused, and the caller gets that refusal", async ({ start }) => {
    const stack = await start({ decode: { pace: { tokenMs: 200 } } });
    const refusal = { error: { message: "Too long.", type: "BadRequestError", code: 400 } };
    stack.prefill.misbehave = ({ body }) =>
      body.prompt === prompts[1] ? replyWith(400, refusal) : undefined;
    expect(await stack.ask(batch({ max_tokens: 1000, ignore_eos: true }), { path })).toMatchObject({
      status: 400,
      json: refusal,
    });
    await stack.expectAtRest();
  });

  test("all end when their caller leaves", async ({ start }) => {
    const stack = await start({ decode: { pace: { tokenMs: 200 } } });
    const leave = askThenLeave(
      stack.proxy.url,
      chat("Hi", { n: 3, max_tokens: 1000, ignore_eos: true, ...streamed }),
    );
    await until(() => stack.decode.running === 3);
    leave();
    await stack.expectAtRest();
  });

  test("are not made past the limit, or where the engine refuses greedy choices", async ({ start }) => {
    const stack = await start();
    const many = await stack.ask(chat("Hi", { n: 129 }));
    expect([many.json.choices.length, many.headers["x-pd-fallback"]]).toEqual([129, "several_choices"]);
    expect((await stack.ask(chat("Hi", { n: 2, temperature: 0 }))).error.message).toContain("greedy");
    expect(stack.prefill.legs).toEqual([]);
  });
});

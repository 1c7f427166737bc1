import OpenAI from "openai";
import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { ask, chat, requestTo } from "../support/client.ts";
import { startProxy, until } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";

/** Starts engines whose names begin with their role's first letter. */
async function startFleet(own, options) {
  const engines = {};
  const args = ["--connector", "nixl"];
  for (const [name, settings] of Object.entries(options)) {
    const role = name.startsWith("p") ? "prefill" : "decode";
    engines[name] = await own(startEngine({ connector: "nixl", role, ...settings }));
    args.push(`--${role}`, engines[name].url, `name=${name}`);
  }
  const proxy = await own(startProxy([...args, "--queue-timeout", "0.5"]));
  await until(async () => (await proxy.metric("engine_up")) === Object.keys(options).length);
  const pairFor = async (model, headers) => {
    const reply = await ask(proxy.url, chat("Hi", { model }), { headers });
    return reply.error?.code ?? `${reply.headers["x-pd-prefill"]} ${reply.headers["x-pd-decode"]}`;
  };
  return { engines, proxy, pairFor };
}

describe.concurrent("several models", () => {
  test("a request goes to a pair that serves its model on one base, and the list is the union", async ({
    own,
  }) => {
    const { engines, proxy, pairFor } = await startFleet(own, {
      pa: { models: ["a", "alias"], adapters: ["sql", "half"] },
      pb: { models: ["b"], adapters: ["sql"] },
      da: { models: ["a"], adapters: ["sql"] },
      db: { models: ["b"], adapters: ["sql"] },
      de: { models: ["embedder"] },
    });
    for (let turn = 0; turn < 3; turn++) {
      expect([await pairFor("a"), await pairFor("b"), await pairFor("b")]).toEqual([
        "pa da",
        "pb db",
        "pb db",
      ]);
      for (const model of ["sql", undefined]) expect(["pa da", "pb db"]).toContain(await pairFor(model));
    }
    expect(await pairFor("half")).toBe("no_engine_available");

    const client = new OpenAI({ baseURL: `${proxy.url}/v1`, apiKey: "unused", maxRetries: 0 });
    const served = (await client.models.list()).data.map(({ id }) => id);
    expect(served).toEqual(["a", "alias", "sql", "half", "b", "embedder"]);
    expect(await ask(proxy.url, chat("Hi", { model: "c" }))).toMatchObject({
      status: 404,
      error: { code: "model_not_found", message: expect.stringContaining(served.join(", ")) },
    });

    expect(
      (await client.embeddings.create({ model: "embedder", input: "Hi" })).data[0].embedding,
    ).toHaveLength(20);
    const reranked = await ask(
      proxy.url,
      { model: "embedder", query: "q", documents: ["d"] },
      { path: "/v1/rerank" },
    );
    expect([reranked.json.results.length, reranked.headers["x-pd-decode"]]).toEqual([1, "de"]);

    for (const name of ["pb", "db"]) engines[name].adapters.push("new");
    await new Promise((resolve) => setTimeout(resolve, 300));
    expect(await pairFor("new")).toBe("pb db");

    engines.db.kill();
    await until(async () => (await pairFor("b")) === "no_engine_available");
    expect(await pairFor("a")).toBe("pa da");
  });

  test("lists that need the caller's key are read with it, and shown to no one else", async ({ own }) => {
    const [a, b] = ["a", "b"].map((model) => ({ models: [model], apiKey: "k" }));
    const { proxy, pairFor } = await startFleet(own, { pa: a, pb: b, da: a, db: b });
    const headers = { authorization: "Bearer k" };
    expect([await pairFor("b", headers), await pairFor("c", headers)]).toEqual(["pb db", "model_not_found"]);
    expect((await ask(proxy.url, undefined, { path: "/v1/models", headers })).json.data).toHaveLength(2);
    expect((await ask(proxy.url, undefined, { path: "/v1/models" })).status).toBe(401);
    expect((await ask(proxy.url, chat("Hi", { model: "c" }))).status).toBe(401);
  });
});

describe.concurrent("stored responses", () => {
  test("one is found again on the engine that holds it, by any replica", async ({ start, own }) => {
    const stack = await start({ decodes: 3, engine: { storesResponses: true } });
    const client = new OpenAI({ baseURL: `${stack.proxy.url}/v1`, apiKey: "unused", maxRetries: 0 });
    const replica = await own(startProxy(stack.proxy.child.spawnargs.slice(2, -2)));
    for (const input of ["one", "two", "three"]) {
      const { id, output } = await client.responses.create({ model: "demo", input, request_id: "mine" });
      expect((await client.responses.retrieve(id)).output).toEqual(output);
      expect((await client.responses.cancel(id)).id).toBe(id);
      const request = { input: "And then?", previous_response_id: id };
      const next = await ask(replica.url, request, { path: "/v1/responses" });
      expect(next).toMatchObject({
        text: answerTo(request),
        headers: { "x-pd-fallback": "stored_response" },
      });
      expect((await ask(replica.url, undefined, { path: `/v1/responses/${next.json.id}` })).text).toBe(
        next.text,
      );
    }
    expect(stack.prefill.legs.map(({ body }) => body.store)).toEqual([false, false, false]);
    for (const id of ["resp_1", "..%2F..%2Fmetrics", `resp_${"0".repeat(36)}_gone`]) {
      expect((await stack.ask(undefined, { path: `/v1/responses/${id}` })).error.code).toBe("not_found");
    }
  });

  test("a prefill engine whose rank cannot be pinned is not used for them", async ({ start }) => {
    const stack = await start({ connector: "mooncake", prefill: { ranks: 2 } });
    const request = requestTo["/v1/responses"]("Hi");
    expect(await stack.ask(request, { path: "/v1/responses" })).toMatchObject({
      text: answerTo(request),
      headers: { "x-pd-fallback": "rank_not_pinned" },
    });
  });
});

// What newer engines take, and what a guard or a pod shows of its engines.

import { expect } from "vitest";
import { listingsOf, podSchema } from "../../src/fleet/discovery/kubernetes/pod.ts";
import { answerTo } from "../../src/simulator/model.ts";
import { ask, chat, requestTo } from "../support/client.ts";
import { startProxy } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";

test.for([
  ["sglang", 200],
  ["mooncake", 400],
])("stream_options without a stream gets, under %s, %i", async ([connector, status], { start }) => {
  const stack = await start({ connector });
  expect((await stack.ask(chat("Hi", { stream_options: { include_usage: true } }))).status).toBe(status);
  expect(stack.legs()).toHaveLength(status === 200 ? 2 : 0);
});

test.for([
  ["0.32.0", "rank_not_pinned"],
  ["0.33.0", undefined],
])("a response on two ranks of vLLM %s has the fallback %s", async ([version, fallback], { start }) => {
  const stack = await start({
    connector: "mooncake",
    engine: { version },
    prefill: { ranks: 2 },
    flags: ["--policy", "round_robin"],
  });
  const request = requestTo["/v1/responses"]("Hi");
  for (let turn = 0; turn < 2; turn++) {
    const { text, headers } = await stack.ask(request, { path: "/v1/responses" });
    expect([text, headers["x-pd-fallback"]]).toEqual([answerTo(request), fallback]);
  }
});

test("a guard's /metrics has its engine's series too", async ({ own }) => {
  const engine = await own(startEngine({ connector: "nixl", role: "decode" }));
  const guard = await own(
    startProxy(["guard", "--connector", "nixl", "--leg", "decode", "--engine", engine.url]),
  );
  const { raw } = await ask(guard.url, undefined, { path: "/metrics" });
  expect(raw).toMatch(/^pd_proxy_.*^vllm:num_requests_waiting/ms);
});

test("a pod with a range of ports is an engine on each", () => {
  const metadata = { annotations: { "pd-proxy/port": "8000-8001" } };
  expect(
    listingsOf(podSchema.parse({ metadata, status: { podIP: "192.0.2.1" } }), "decode", "d"),
  ).toMatchObject([
    { entry: { name: "d-8000", url: "http://192.0.2.1:8000" }, mistakes: [] },
    { entry: { name: "d-8001", url: "http://192.0.2.1:8001" }, mistakes: [] },
  ]);
});

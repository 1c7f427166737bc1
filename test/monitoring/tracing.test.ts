import { once as onceEvent } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { describe, expect } from "vitest";
import { chat } from "../support/client.ts";
import { until } from "../support/command.ts";
import { once, replyWith } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";

const traceId = "4bf92f3577b34da6a3ce929d0e0e4736";
const callerSpan = "00f067aa0ba902b7";
const traceparent = `00-${traceId}-${callerSpan}-01`;

async function startReceiver(status = 200) {
  const posts = [];
  const server = createServer(async (request, response) => {
    posts.push({ path: request.url, headers: request.headers, body: await buffer(request) });
    response.writeHead(status).end();
  });
  await onceEvent(server.listen(0, "127.0.0.1"), "listening");
  const batches = () => posts.flatMap(({ body }) => JSON.parse(body).resourceSpans);
  return {
    posts,
    batches,
    spans: () => batches().flatMap(({ scopeSpans }) => scopeSpans.flatMap(({ spans }) => spans)),
    // So long a delay leaves all sending to the shutdown.
    env: {
      OTEL_EXPORTER_OTLP_ENDPOINT: `http://127.0.0.1:${server.address().port}`,
      OTEL_BSP_SCHEDULE_DELAY: "600000",
    },
    stop: () => server.close(),
  };
}

const json = { OTEL_EXPORTER_OTLP_PROTOCOL: "http/json" };
const attributesOf = ({ attributes }) =>
  Object.fromEntries(attributes.map(({ key, value }) => [key, Object.values(value)[0]]));

async function finish({ child, exited }) {
  child.kill("SIGTERM");
  expect(await exited).toBe(0);
}

describe("tracing", () => {
  test("gives a request a span under its caller's, and each leg one that its engine is told", async ({
    own,
    start,
  }) => {
    const receiver = await own(startReceiver());
    const env = {
      ...receiver.env,
      ...json,
      OTEL_SERVICE_NAME: "door",
      OTEL_EXPORTER_OTLP_HEADERS: "x-tenant=a",
    };
    const { proxy, prefill, legs, ask } = await start({ env, flags: ["--api-key", "secret-key"] });
    prefill.misbehave = once(replyWith(500, { error: { message: "secret quotation" } }));
    const headers = { traceparent, tracestate: "a=b", authorization: "Bearer secret-key" };
    const reply = await ask(chat("secret prompt", { stream: true }), { headers });
    await finish(proxy);

    const request = receiver.spans().find(({ parentSpanId }) => parentSpanId === callerSpan);
    expect(request).toMatchObject({ traceId, name: "POST /v1/chat/completions" });
    // JSON leaves out the status of a span that has not failed.
    expect(request.status).toEqual({});
    expect(attributesOf(request)["pd_proxy.request_id"]).toBe(reply.headers["x-request-id"]);
    const children = receiver.spans().filter(({ spanId }) => spanId !== request.spanId);
    expect(children.map(({ name, parentSpanId, status }) => [name, parentSpanId, status.code ?? 0])).toEqual([
      ["prefill", request.spanId, 2],
      ["prefill", request.spanId, 0],
      ["decode", request.spanId, 0],
    ]);
    expect(legs().map(({ headers }) => [headers.traceparent, headers.tracestate])).toEqual(
      children.map(({ spanId }) => [`00-${traceId}-${spanId}-01`, "a=b"]),
    );
    expect(attributesOf(receiver.batches()[0].resource)["service.name"]).toBe("door");
    expect(receiver.posts).toMatchObject([{ path: "/v1/traces", headers: { "x-tenant": "a" } }]);
    expect(String(receiver.posts[0].body)).not.toContain("secret");
  });

  test("sends protobuf by default, and starts a trace where the caller's is malformed", async ({
    own,
    start,
  }) => {
    const receiver = await own(startReceiver());
    const { proxy, decode, ask } = await start({ env: receiver.env });
    await ask(chat(), { headers: { traceparent: "nonsense", tracestate: "a=b" } });
    await finish(proxy);
    const [{ headers, body }] = receiver.posts;
    expect(headers["content-type"]).toBe("application/x-protobuf");
    for (const id of decode.legs[0].headers.traceparent.split("-").slice(1, 3))
      expect(body.toString("hex")).toContain(id);
    expect(String(body)).toContain("pd-proxy");
    expect(decode.legs[0].headers.tracestate).toBeUndefined();
  });

  test("leaves out link checks and a callback's token", async ({ own, start }) => {
    const receiver = await own(startReceiver());
    const env = { ...receiver.env, ...json };
    const { proxy, decode, ask } = await start({
      env,
      connector: "ascend-layerwise",
      checksLinks: true,
      flags: ["--probe"],
    });
    await until(() => proxy.metric("link_checks_total"));
    await ask(chat());
    await finish(proxy);
    const legSpans = receiver.spans().filter(({ name }) => !name.startsWith("POST"));
    expect(legSpans.map(({ name }) => name).sort()).toEqual(["decode", "prefill"]);
    for (const { params } of decode.legs.filter((leg) => leg.params?.metaserver))
      expect(String(receiver.posts[0].body)).not.toContain(params.metaserver.split("/").at(-1));
  });

  test.for([
    [{ OTEL_TRACES_SAMPLER: "always_off" }, traceparent],
    [{ OTEL_TRACES_SAMPLER: "traceidratio", OTEL_TRACES_SAMPLER_ARG: "0" }, traceparent],
    [{}, traceparent.replace(/1$/, "0")],
  ])("with %j and %s, samples nothing and tells the engines so", async ([env, sent], { own, start }) => {
    const receiver = await own(startReceiver());
    const { proxy, decode, ask } = await start({ env: { ...receiver.env, ...env } });
    await ask(chat(), { headers: { traceparent: sent } });
    await finish(proxy);
    expect(receiver.posts).toEqual([]);
    expect(decode.legs[0].headers.traceparent).toMatch(new RegExp(`^00-${traceId}-\\w+-00$`));
  });

  test.for([
    { OTEL_EXPORTER_OTLP_ENDPOINT: "" },
    { OTEL_SDK_DISABLED: "TRUE" },
    { OTEL_TRACES_EXPORTER: "none" },
    { OTEL_EXPORTER_OTLP_PROTOCOL: "grpc" },
  ])("with %j, is not loaded, and traceparent passes unchanged", async (env, { own, start }) => {
    const receiver = await own(startReceiver());
    const { proxy, legs, ask } = await start({ env: { ...receiver.env, ...env, NODE_DEBUG: "module" } });
    await ask(chat(), { headers: { traceparent } });
    await finish(proxy);
    expect(legs().map(({ headers }) => headers.traceparent)).toEqual([traceparent, traceparent]);
    expect([proxy.stderr.includes("fastify"), proxy.stderr.includes("sdk-trace")]).toEqual([true, false]);
    expect(proxy.lines.join().includes("Tracing is off")).toBe("OTEL_EXPORTER_OTLP_PROTOCOL" in env);
  });

  test("logs a collector's refusal, and serves on", async ({ own, start }) => {
    const receiver = await own(startReceiver(403));
    const { proxy, ask } = await start({ env: { ...receiver.env, OTEL_BSP_SCHEDULE_DELAY: "10" } });
    await ask(chat());
    await until(() => proxy.log().some(({ level, msg }) => level === "warn" && msg.startsWith("tracing:")));
    expect((await ask(chat())).isComplete).toBe(true);
    await finish(proxy);
  });
});

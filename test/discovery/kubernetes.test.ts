// Against a scripted API, for what a real one does not do on demand. `npm run test:kubernetes` uses a real one.

import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { describe, expect } from "vitest";
import { listingOf, podSchema } from "../../src/fleet/discovery/kubernetes/pod.ts";
import { answerTo } from "../../src/simulator/model.ts";
import { chat, open, read } from "../support/client.ts";
import { until } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";
import { startWatched, tempFile } from "./support.ts";

/** Lists one pod per page, and leaves each watch open for the test to write to. */
async function startApi(pods) {
  const api = { pods, token: "first", watches: [], lists: 0 };
  const server = createServer(({ url, headers }, response) => {
    const query = new URL(url, "http://api").searchParams;
    if (headers.authorization !== `Bearer ${api.token}`)
      return response.writeHead(401).end('{"message":"Unauthorized"}');
    if (query.has("watch")) {
      response.flushHeaders();
      const send = (type, object) => response.write(`${JSON.stringify({ type, object })}\n`);
      return api.watches.push({ response, send, from: query.get("resourceVersion") });
    }
    const at = Number(query.get("continue"));
    if (at === 0) api.lists++;
    const metadata = { resourceVersion: "1", continue: at + 1 < api.pods.length ? String(at + 1) : "" };
    response.end(JSON.stringify({ metadata, items: api.pods.slice(at, at + 1) }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return Object.assign(api, {
    url: `http://127.0.0.1:${server.address().port}`,
    nextWatch: () => until(() => api.watches.shift()),
    stop: () => server.close().closeAllConnections(),
  });
}

async function startCluster(own, { pace, flags: more = [] } = {}) {
  const engines = await Promise.all(
    [0, 1].map(() => own(startEngine({ connector: "nixl", role: "decode", pace }))),
  );
  const pod = (index, annotations = {}, metadata = {}) => ({
    metadata: {
      name: `d${index}`,
      resourceVersion: "2",
      annotations: { "pd-proxy/port": String(engines[index].ports.http), ...annotations },
      ...metadata,
    },
    status: { podIP: "127.0.0.1" },
  });
  const api = await own(startApi([pod(0), pod(1)]));
  const tokenFile = tempFile("token", "first\n");
  const flags = [
    "--decode-selector",
    "role=decode",
    "--kubernetes-api",
    api.url,
    "--kubernetes-token-file",
    tokenFile,
  ];
  const proxy = await own(startWatched(["--connector", "nixl", ...flags, ...more]));
  await until(
    async () =>
      (await proxy.engines()).filter(({ role, usable }) => role === "decode" && usable).length === 2,
  );
  return { api, pod, proxy, tokenFile, engines };
}

describe.concurrent("Kubernetes", () => {
  test("a dropped watch resumes, an expired version is listed again, and a new token is read", async ({
    own,
  }) => {
    const { api, pod, proxy, tokenFile } = await startCluster(own);
    let watch = await api.nextWatch();
    watch.send("DELETED", pod(0));
    watch.send("BOOKMARK", { metadata: { resourceVersion: "7" } });
    watch.response.write('{"type":"ADD');
    await proxy.settlesOn("name", ["d1"]);
    watch.response.destroy();
    watch = await api.nextWatch();
    expect([watch.from, api.lists]).toEqual(["7", 1]);

    Object.assign(api, { pods: [pod(0)], token: "second" });
    watch.send("ERROR", { code: 410, message: "too old resource version" });
    await proxy.says("Unauthorized.*Check --kubernetes-token-file");
    await proxy.settlesOn("name", ["d1"]);
    writeFileSync(tokenFile, "second");
    await proxy.settlesOn("name", ["d0"]);
  });

  test("a terminating pod's streams move to another", async ({ own }) => {
    const prefill = await own(startEngine({ connector: "nixl", role: "prefill" }));
    const options = { pace: { tokenMs: 20 }, flags: ["--prefill", prefill.url, "name=p"] };
    const { api, pod, proxy, engines } = await startCluster(own, options);
    const { send } = await api.nextWatch();
    const request = chat("Hi", { stream: true, max_tokens: 200, ignore_eos: true });
    const stream = await open(proxy.url, request);
    const at = engines.findIndex(({ running }) => running > 0);
    send("MODIFIED", pod(at, {}, { deletionTimestamp: "2027-01-01T00:00:00Z" }));
    await until(() => engines[at].running === 0 && engines[1 - at].running === 1, "the move");
    expect((await read(stream)).text).toBe(answerTo(request, 200));
  });

  test("annotations drain a pod, and a bad one is logged once and changes nothing", async ({ own }) => {
    const { api, pod, proxy } = await startCluster(own);
    const { send } = await api.nextWatch();
    const draining = (expected) =>
      until(async () => String((await proxy.engines()).map((each) => each.draining)) === String(expected));
    send("MODIFIED", pod(0, { "pd-proxy/dp-size": "two" }));
    send("MODIFIED", pod(1, { "pd-proxy/drain": "true" }));
    await draining([false, true]);
    send("MODIFIED", pod(1));
    await draining([false, false]);
    send("MODIFIED", pod(0, { "pd-proxy/dp-size": "two" }, { deletionTimestamp: "2027-01-01T00:00:00Z" }));
    await draining([true, false]);
    await until(() => proxy.said("engine is draining").length === 2);
    expect(proxy.said('pod d0: pd-proxy/dp-size is "two".*Write an integer')).toHaveLength(1);
  });
});

const ports = (...list) => ({ spec: { containers: list.map((port) => ({ ports: [port] })) } });
const annotated = (annotations) => ({ metadata: { annotations } });

test.for([
  [{}, { entry: { url: "http://[2001:db8::1]:8000", name: "p" }, mistakes: [] }],
  [ports({ containerPort: 1 }), { entry: { url: "http://[2001:db8::1]:1" } }],
  [
    ports({ containerPort: 1 }, { containerPort: 2, name: "http" }),
    { entry: { url: "http://[2001:db8::1]:2" } },
  ],
  [annotated({ "pd-proxy/remote-hosts": "a,b", other: "x" }), { entry: { remote_hosts: ["a", "b"] } }],
  [annotated({ "pd-proxy/port": "1/x" }), { mistakes: [expect.stringContaining("pd-proxy/port")] }],
  [annotated({ "pd-proxy/url": "a:1" }), { mistakes: [expect.stringContaining("is not read")] }],
  [
    { status: { podIP: "192.0.2.1", conditions: [{ type: "Ready", status: "False" }] } },
    { entry: { drain: true } },
  ],
  [{ status: { podIP: "192.0.2.1", phase: "Failed" } }, undefined],
  [{ status: {} }, undefined],
])("the pod %j", ([fields, expected]) => {
  const pod = podSchema.parse({ metadata: {}, status: { podIP: "2001:db8::1" }, ...fields });
  expect({ listing: listingOf(pod, "prefill", "p") }).toMatchObject({ listing: expected });
});

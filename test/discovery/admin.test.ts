import { afterAll, beforeAll, describe, expect } from "vitest";
import { ask, chat } from "../support/client.ts";
import { runToEnd, until } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";
import { expectAnswer, startWatched } from "./support.ts";

describe("the admin API", () => {
  let proxy: Awaited<ReturnType<typeof startWatched>>;
  beforeAll(async () => {
    proxy = await startWatched(["--connector", "nixl"]);
  });
  afterAll(() => proxy.kill());
  const entry = { role: "decode", url: "http://127.0.0.1:1" };

  test("a proxy with no engines says that both roles are missing", async () => {
    const { status, error } = await ask(proxy.url, undefined, { path: "/ready" });
    expect(status).toBe(503);
    expect(error.message).toMatch(/No prefill .*none discovered yet.* No decode .*none discovered yet/);
    expect((await ask(proxy.url, chat())).error.code).toBe("no_engine_available");
  });

  test.for([
    [{ url: entry.url }, "role is missing"],
    [{ role: "decode" }, "url is missing"],
    [{ ...entry, url: "8020" }, "a port alone"],
    [{ ...entry, dpSize: 2 }, "Rename it to dp_size"],
    [{ ...entry, drain: "perhaps" }, "true, false or move"],
    [{ ...entry, remote_notify_port: 1 }, "not used by the nixl connector"],
    ["{", "not a JSON object"],
    ["[]", "not a JSON object"],
  ])("%j is refused with its fix", async ([body, words]) => {
    expect(await proxy.post(body)).toMatchObject({
      status: 400,
      error: { message: expect.stringContaining(words) },
    });
    expect(await proxy.engines()).toEqual([]);
  });

  test.for([
    [{ origin: "https://app.example" }, 403],
    [{ origin: "null" }, 403],
    [{ origin: "http://127.0.0.1:1" }, 403],
    [{ host: "rebound.example", origin: "http://rebound.example" }, 403],
    [{ host: "rebound.example" }, 403],
    [{ "content-type": "text/plain" }, 415],
    [{ "content-type": "text/plain; application/json" }, 415],
    [{ "content-type": "application/x-www-form-urlencoded" }, 415],
  ])("a web page's post with %j changes nothing", async ([headers, status]) => {
    expect((await proxy.admin("POST", "/admin/engines", entry, headers)).status).toBe(status);
    expect(await proxy.engines()).toEqual([]);
  });

  test("serves metrics and its own origin, and nothing of the main port's", async () => {
    const metrics = await proxy.admin("GET", "/metrics", undefined, { origin: proxy.adminUrl });
    expect(metrics.raw).toContain("pd_proxy_requests_in_flight 0");
    expect((await proxy.admin("POST", "/v1/chat/completions", chat())).error.code).toBe("not_found");
    expect((await ask(proxy.url, undefined, { path: "/admin/engines" })).status).toBe(404);
    expect((await proxy.admin("DELETE", "/admin/engines/x")).error.code).toBe("engine_not_found");
    expect((await proxy.post({ ...entry, name: "x".repeat(70_000) })).status).toBe(413);
  });

  test("adds engines, which take traffic once healthy, and drains and deletes them", async ({ own }) => {
    const prefill = await own(startEngine({ connector: "nixl", role: "prefill" }));
    const decode = await own(startEngine({ connector: "nixl", role: "decode" }));
    const d = { role: "decode", url: decode.url, name: "d" };
    decode.healthStatus = 503;
    expect(await proxy.post({ role: "prefill", url: `${prefill.url}/v1`, name: "p" })).toMatchObject({
      status: 201,
      json: { url: prefill.url, source: "admin", healthy: true, reason: null, advertised: {} },
    });
    expect((await proxy.post(d)).json).toMatchObject({ healthy: false, reason: "its /health answers 503" });
    expect((await ask(proxy.url, chat())).status).toBe(503);
    decode.healthStatus = 200;
    await proxy.ready();
    expect((await expectAnswer(proxy)).headers["x-pd-decode"]).toBe("d");

    expect((await proxy.post({ ...entry, name: "p" })).error.message).toContain("two engines are named p");
    expect(await proxy.post({ ...d, drain: true })).toMatchObject({ status: 200, json: { draining: true } });
    expect((await ask(proxy.url, chat())).error.message).toContain("d: it is draining");
    expect((await proxy.post(d)).json.usable).toBe(true);
    expect((await proxy.admin("DELETE", "/admin/engines/d")).json.leaving).toBe(true);
    await proxy.settlesOn("name", ["p"]);
  });

  test("a port in use exits 2 and names the flag", async () => {
    const { code, stderr } = await runToEnd(["--port", "0", "--admin-port", new URL(proxy.adminUrl).port]);
    expect([code, stderr]).toEqual([2, expect.stringContaining("Choose another --admin-port")]);
  });
});

test("a token guards every admin route and is never logged, and SIGTERM still ends the proxy", async ({
  own,
}) => {
  const proxy = await own(
    startWatched(["--api-key", "callers"], { env: { PD_PROXY_ADMIN_TOKEN: "hunter2" } }),
  );
  for (const path of ["/admin/engines", "/metrics"]) {
    const statusWith = async (authorization) =>
      (await proxy.admin("GET", path, undefined, { authorization })).status;
    expect(await Promise.all([undefined, "Bearer callers", "Bearer hunter2"].map(statusWith))).toEqual([
      401, 401, 200,
    ]);
  }
  proxy.child.kill("SIGTERM");
  await until(() => proxy.child.exitCode !== null);
  expect(await proxy.exited).toBe(0);
  expect(proxy.lines.join() + proxy.stderr).not.toContain("hunter2");
});

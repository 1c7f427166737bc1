import { expect } from "vitest";
import { startWatched } from "../discovery/support.ts";
import { ask, chat } from "../support/client.ts";
import { until } from "../support/command.ts";
import { replyWith } from "../support/injected-faults.ts";
import { configFile, startPools } from "../support/pools.ts";
import { startEngine, test } from "../support/stack.ts";
import { openPage, patienceMs, phone, startDemo, startFleet } from "./page.ts";

test("the demo's page shows its traffic and its broken link, in light, in dark and on a phone", async ({
  own,
}) => {
  const url = await startDemo(own, "--fault", "wrong-interface", "--traffic", "8");
  const backgrounds = [];
  for (const [name, options] of Object.entries({ light: {}, dark: { colorScheme: "dark" }, phone })) {
    const page = await own(openPage(url, options));
    await page.shows("#verdict", "2 links broken");
    await page.shows("#trouble", /decode-1.*VLLM_HOST_IP/);
    await page.shows("#engines tr", /prefill-0.*up.*127\.0\.0\.1:\d+.*128/);
    await page.shows("#charts", /first token\d+(\.\d)? m?s/);
    await page.shows("#charts", /Cache hit rate[1-9]\d* %/);
    // Shapes and words tell the states apart, and not colour alone.
    expect(await page.getByRole("button", { name: "prefill-0 → decode-1: broken" }).textContent()).toBe("✕");
    expect(await page.getByRole("button", { name: "prefill-0 → decode-0: proven" }).textContent()).toBe("✓");
    backgrounds.push(await page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor));
    await page.expectSound(name);
    await page.stop();
  }
  expect(backgrounds[0]).not.toBe(backgrounds[1]);
});

test("it follows an engine's death, and says when the proxy itself has gone", async ({ own, start }) => {
  const { adminUrl, proxy, decode, ask } = await startFleet(start);
  const page = await own(openPage(adminUrl));
  await page.shows("#verdict", "no engine or link is in trouble");
  decode.kill();
  await page.shows("#verdict", "no usable decode engine, 1 engine out");
  await page.shows("#engines tr", /decode-0.*down/);
  await ask(chat());
  await page.shows("#faults", /no_engine_available.*decode-0/);
  expect(await page.textContent("#faults")).not.toContain("Fix:");
  await page.shows("#verdict", "requests failed in the last minute");
  await page.expectSound("engine-down");
  await proxy.kill();
  await page.shows("#verdict", "out of date");
});

test("hostile names and errors stay text, and callers' mistakes do not push out an engine's", async ({
  own,
}) => {
  const markup = "<img src=x onerror=console.log(1)><script>console.log(2)</script>";
  const proxy = await own(startWatched(["--connector", "nixl"]));
  const [prefill, decode] = await Promise.all(
    ["prefill", "decode"].map((role) => own(startEngine({ connector: "nixl", role }))),
  );
  await proxy.post({ role: "prefill", url: prefill.url, name: "p" });
  await proxy.post({ role: "decode", url: decode.url, name: "d" });
  await proxy.ready();
  const kv_transfer_params = { do_remote_prefill: true, remote_port: markup };
  prefill.misbehave = () => replyWith(200, { choices: [{ finish_reason: "length" }], kv_transfer_params });
  await ask(proxy.url, chat());
  prefill.misbehave = () => replyWith(500, { error: { message: "quoting the prompt" } });
  await ask(proxy.url, chat());
  for (let count = 0; count < 30; count++)
    await ask(proxy.url, chat("Hi", { kv_transfer_params: { remote_port: markup + "W".repeat(9 * count) } }));

  const page = await own(openPage(proxy.adminUrl, phone));
  await page.shows("#faults li:first-child", "engine_failed");
  await page.shows("#faults li", /bad_prefill_reply.*<img src=x/);
  await page.shows("#faults li", /invalid_kv_transfer_params.*<script>/);
  expect(await page.locator("#faults li").count()).toBe(12);
  // Only the engines' two faults have a fix that adds to their message.
  expect(await page.locator("#faults strong", { hasText: "Fix:" }).count()).toBe(2);
  expect(await page.textContent("main")).not.toContain("quoting the prompt");

  // The configuration refuses such a name, so it is put in on the way.
  const status = (await proxy.admin("GET", "/admin/status")).raw;
  await page.route("**/admin/status", (route) =>
    route.fulfill({ body: status.replaceAll('"p"', JSON.stringify(markup)) }),
  );
  for (const section of ["#engines", "#links"]) await page.shows(section, markup);
  expect(await page.locator("main img, main script").count()).toBe(0);
  await page.getByRole("button", { name: `Drain ${markup}` }).click();
  await page.shows("dialog", markup);
  expect(await page.locator("dialog img, dialog script").count()).toBe(0);
  await page.expectSound("hostile");
  await expect(
    page.evaluate((text) => document.body.insertAdjacentHTML("beforeend", text), markup),
  ).rejects.toThrow("TrustedHTML");
});

test("with 64 engines the one in trouble comes first, and the keyboard walks the matrix", async ({
  own,
  start,
}) => {
  const { adminUrl, decodes } = await startFleet(start, { prefills: 32, decodes: 32 });
  decodes[20].kill();
  for (const [name, options] of Object.entries({ "64-engines": {}, "64-engines-phone": phone })) {
    const page = await own(openPage(adminUrl, options));
    await page.shows("#engines tbody tr:first-child", "decode-20");
    expect(await page.locator("#links button").count()).toBe(32 * 32);
    await page.locator("#links button").first().click();
    for (const key of ["ArrowDown", "ArrowRight", "ArrowRight"]) await page.keyboard.press(key);
    await page.shows("#link", "prefill-1 → decode-2");
    const before = await page.textContent("#about");
    await until(async () => (await page.textContent("#about")) !== before, "an update", patienceMs);
    expect(await page.evaluate(() => document.activeElement.value)).toBe("default prefill-1 → decode-2");
    await page.expectSound(name);
    await page.stop();
  }
});

test("each split pool has its own matrix, and trouble names its pool", async ({ own }) => {
  const shapes = [{ connector: "nixl" }, { connector: "mooncake" }, { plain: 2 }];
  const pools = await startPools(shapes, (engine) => own(startEngine(engine)));
  const file = await own(configFile({ pools: pools.map(({ entry }) => entry) }));
  const proxy = await own(startWatched(["--config", file.path]));
  const page = await own(openPage(proxy.adminUrl));
  await page.shows("#engines", "plain · plain");
  await page.shows("#links", "mooncake");
  expect(await page.locator("#links caption").allTextContents()).toEqual(["nixl", "mooncake"]);

  pools[1].engines[1].kill();
  await page.shows("body", "no usable decode engine in mooncake");
  await page.expectSound("pools");
});

test("a browser gives the admin token as a password, which can read and cannot change", async ({ own }) => {
  const demo = await own(startWatched(["demo", "--admin-token", "hunter:2"]));
  const asked = await own(
    openPage(demo.adminUrl, { httpCredentials: { username: "me", password: "hunter:2" } }),
  );
  await asked.shows("#engines", "decode-1");
  const typed = await own(openPage(demo.adminUrl.replace("//", "//me:hunter%3A2@")));
  await typed.shows("#engines", "decode-1");

  const statusOf = async (method, path, password) =>
    (
      await ask(demo.adminUrl, undefined, {
        method,
        path,
        headers: { authorization: `Basic ${btoa(`:${password}`)}` },
      })
    ).status;
  for (const path of ["/", "/page/main.js", "/admin/status"])
    expect([await statusOf("GET", path, "hunter:2"), await statusOf("GET", path, "hunter")]).toEqual([
      200, 401,
    ]);
  expect(await statusOf("DELETE", "/admin/engines/decode-1", "hunter:2")).toBe(401);
});

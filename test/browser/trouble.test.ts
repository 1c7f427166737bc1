import { expect } from "vitest";
import { askThenLeave, chat, open } from "../support/client.ts";
import { until } from "../support/command.ts";
import { replyWith, silence } from "../support/injected-faults.ts";
import { test } from "../support/stack.ts";
import { laptop, openPage, startDemo, startFleet } from "./page.ts";

const top = "#trouble > :first-child";
const green = "no engine or link is in trouble";

async function giveUp({ proxy, prefill }) {
  const before = prefill.legs.length;
  const leave = askThenLeave(proxy.url, chat("Hi", { stream: true }));
  await until(() => prefill.legs.length > before);
  leave();
}

test("callers who all give up on a hung prefill are an outage", async ({ own, start }) => {
  const stack = await startFleet(start);
  stack.prefill.misbehave = () => silence;
  for (let count = 0; count < 4; count++) await giveUp(stack);
  const page = await own(openPage(stack.adminUrl));
  await page.shows("#verdict", /outage.*no request is answered/);
  await page.shows(top, /4 requests in a row got no answer.*left before the prefill engine prefill-0/);
  await page.shows("#faults", /caller_gave_up.*4 times/);
  await page.expectSound("gave-up");
});

test("one impatient caller among many, and callers' mistakes, are no trouble", async ({ own, start }) => {
  const stack = await startFleet(start);
  for (let count = 0; count < 5; count++)
    await Promise.all([stack.ask(chat()), stack.ask("{"), stack.ask("[")]);
  stack.prefill.misbehave = () => silence;
  await giveUp(stack);
  const page = await own(openPage(stack.adminUrl));
  await page.shows("#faults", /caller_gave_up.*invalid_json/);
  expect(await page.textContent("#verdict")).toContain(green);
  expect(await page.locator("#trouble > *").count()).toBe(0);
});

test("engines that answer 401 are trouble, and the key is never shown", async ({ own, start }) => {
  const stack = await startFleet(start, { engine: { apiKey: "engines-secret" } });
  const page = await own(openPage(stack.adminUrl));
  // Callers may bring the key themselves.
  await page.shows("#verdict", green);
  const headers = { authorization: "Bearer callers-secret" };
  expect((await stack.ask(chat(), { headers })).status).toBe(401);
  await page.shows("#verdict", "100 % of requests failed");
  await page.shows(top, /status 401.*Fix: .*OPENAI_API_KEY/);
  expect(await page.textContent("body")).not.toContain("-secret");
  await page.expectSound("401");
});

test("an engine that refuses the proxy's own key is trouble before any request", async ({ own, start }) => {
  const { adminUrl } = await startFleet(start, {
    decode: { apiKey: "right" },
    env: { OPENAI_API_KEY: "wrong" },
  });
  const page = await own(openPage(adminUrl));
  await page.shows("#verdict", "1 fault found");
  await page.shows(top, /engine_key_refuseddecode-0The engine.*Fix: /);
});

test("503 for every request is an outage with its cause on top, until one is answered", async ({
  own,
  start,
}) => {
  const { adminUrl, prefill, ask } = await startFleet(start);
  expect((await ask(chat())).status).toBe(200);
  prefill.misbehave = () => replyWith(503, { error: { message: "quoting the prompt" } });
  const traffic = setInterval(() => ask(chat()).catch(() => {}), 250);
  await own({ stop: () => clearInterval(traffic) });
  const page = await own(openPage(adminUrl, laptop));
  await page.shows("#verdict", "outage");
  await page.shows(top, /outage.*got no answer.*prefill-0 reported an error \(status 503\)/);
  await page.shows("#charts", /Requests9\d % failedOf \d\.\d a second/);
  expect(await page.textContent("body")).not.toContain("quoting the prompt");
  await page.expectSound("503");

  prefill.misbehave = undefined;
  await page.shows(top, /^✕failures/);
  expect(await page.textContent("#verdict")).not.toContain("outage");
});

test("streams that are still open have a first-token time and a rate, and count once", async ({
  own,
  start,
}) => {
  const { adminUrl, proxy } = await startFleet(start, {
    engine: { pace: { prefillMs: 300, tokenMs: 20_000 } },
  });
  const streams = await Promise.all(
    [1, 2, 3].map((each) => open(proxy.url, chat(`Hi ${each}`, { stream: true }))),
  );
  const page = await own(openPage(adminUrl));
  await page.shows("#charts", /first token(\d{3} ms|[\d.]+ s)Median/);
  await page.shows("#charts", /Requests(?!0\.0)\d\.\d a second.*3 in flight/);

  // Three minutes later they are still open.
  await page.route("**/admin/status", async (route) => {
    const status = await (await route.fetch()).json();
    await route.fulfill({ json: { ...status, now: status.now + 180_000 } });
  });
  await page.shows("#charts", /first token\d.*streams last began 3 min ago/);
  await page.unrouteAll({ behavior: "wait" });

  for (const { body } of streams) body.on("error", () => {}).destroy();
  await page.shows("#charts", "0 in flight");
  const { history, faults } = await (await fetch(`${adminUrl}/admin/status`)).json();
  expect([history.reduce((sum, { requests }) => sum + requests, 0), faults]).toEqual([3, []]);
});

test.for([
  ["p2p-nccl-ipv6", /p2p_nccl_ipv6prefill-1.*no IPv6.*Fix: .*IPv4 VLLM_HOST_IP/],
  ["moriio-peer", /moriio_peer_missingdecode-1.*no usable peer address.*Fix: .*remote_host/],
  ["stale-block-size", /block_size_metric_stale.*true block size is.*Fix: .*not the metric/],
])("demo --fault %s shows the fault and its fix on top", async ([name, pattern], { own }) => {
  const page = await own(openPage(await startDemo(own, "--fault", name), laptop));
  await page.shows(top, pattern);
  expect(await page.textContent("#verdict")).not.toContain(green);
  await page.expectSound(name);
});

test("dead engines' links are grey, with addresses and times, until they are back", async ({
  own,
  start,
}) => {
  const { adminUrl, prefill, decodes, ask } = await startFleet(start, {
    prefills: 2,
    decodes: 2,
    checksLinks: true,
  });
  const page = await own(openPage(adminUrl, laptop));
  // A check of each engine may leave some links untried.
  await page.shows(".legend", /[2-4] proven/);
  await ask(chat());
  for (const decode of decodes) decode.kill();
  await page.shows(".legend", /^–4 out$/);
  await page.shows(top, /outage.*No decode engine is usable.*refuses connections/);
  const colours = await page.evaluate(() =>
    ["#links button", "#about"].map((selector) => getComputedStyle(document.querySelector(selector)).color),
  );
  expect(colours[0]).toBe(colours[1]);
  await page.getByRole("button", { name: "prefill-0 → decode-0: out" }).click();
  const time = "\\d+:\\d\\d:\\d\\d.{0,3} \\((just now|\\d+ s ago)\\)";
  await page.shows(
    "#link",
    new RegExp(`${prefill.url}.*${decodes[0].url}, out since ${time}.*KV last moved: ${time}`),
  );
  await page.expectSound("links-out");

  await decodes[0].start();
  await page.shows(".legend", /proven.*2 out/);
});

test("causes past the first four are folded away, and stay open through updates", async ({ own, start }) => {
  const { adminUrl, decodes } = await startFleet(start, { decodes: 7 });
  for (const [index, decode] of decodes.slice(1).entries()) decode.healthStatus = 500 + index;
  const page = await own(openPage(adminUrl));
  await page.getByText("2 more").click();
  decodes[6].kill();
  await page.shows("#trouble details article", /decode-6.*refuses connections/);
});

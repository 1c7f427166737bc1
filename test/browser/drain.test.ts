import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { startWatched, tempFile } from "../discovery/support.ts";
import { ask, chat, open, read } from "../support/client.ts";
import { until } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";
import { openPage, phone, startFleet } from "./page.ts";

const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

async function choose(page, control, choice) {
  await press(page, control);
  await press(page, choice);
}

const post = (url, body, headers = {}) => ask(url, body, { path: "/admin/drain", headers });

async function drainingAt(url, headers = {}) {
  const { json } = await ask(url, undefined, { path: "/admin/engines", headers });
  return json.engines.filter(({ draining }) => draining).map(({ name }) => name);
}

test("a drained engine is safe to stop only once its stream has moved, and can be put back", async ({
  own,
  start,
}) => {
  const stack = await startFleet(start, { decodes: 2, decode: { pace: { tokenMs: 3000 } } });
  const question = chat("Hi", { stream: true });
  const stream = await open(stack.proxy.url, question);
  const name = stream.headers["x-pd-decode"];
  const busy = Number(name.at(-1));
  stack.decodes[1 - busy].pace.tokenMs = 0;
  const page = await own(openPage(stack.adminUrl));

  await choose(page, `Drain ${name}`, "Cancel");
  expect(await drainingAt(stack.adminUrl)).toEqual([]);
  await choose(page, `Drain ${name}`, "Drain");
  await page.shows("#engines tr", new RegExp(`${name}.*draining.*do not stop yet: 1 leg open`));
  await page.expectSound("draining");
  await choose(page, `Undo drain ${name}`, "Drain and move its streams");
  await page.shows("#engines tr", new RegExp(`${name}.*idle, safe to stop`));
  const reply = await read(stream);
  expect(reply.text).toBe(answerTo(question));
  expect((await stack.proxy.logOf(reply)).attempts.map(({ decode }) => decode)).toEqual([
    name,
    `decode-${1 - busy}`,
  ]);

  await press(page, `Drain decode-${1 - busy}`);
  await page.shows("dialog", "no other decode engine is usable");
  await page.expectSound("drain-dialog");
  await press(page, "Cancel");
  await choose(page, `Undo drain ${name}`, "Put back in service");
  await page.shows("#engines", "2 of 2 decode");
  expect(await drainingAt(stack.adminUrl)).toEqual([]);
});

test("a prefill engine with load 0 is not safe to stop while its KV is unread", async ({ own, start }) => {
  const stack = await startFleet(start, { prefills: 2, decode: { pace: { queueMs: 12_000 } } });
  const page = await own(openPage(stack.adminUrl));
  await page.shows("#engines", "prefill-1");
  const reply = stack.ask(chat());
  await until(() => stack.decode.legs.length > 0);
  const index = stack.prefills.findIndex(({ pinned }) => pinned.size > 0);
  await choose(page, `Drain prefill-${index}`, "Drain");
  await page.shows("#engines tr", /draining.*do not stop yet: holds KV for 1 request0/);
  await page.shows("#engines tr", "idle, safe to stop");
  stack.prefills[index].kill();
  expect((await reply).text).toBe(answerTo(chat()));
});

test("with a token the page asks for it again, since the browser's password cannot drain", async ({
  own,
}) => {
  const { adminUrl } = await own(startWatched(["demo", "--admin-token", "hunter2"]));
  const bearer = { authorization: "Bearer hunter2" };
  const basic = { authorization: `Basic ${btoa(":hunter2")}` };
  expect((await post(adminUrl, { name: "decode-1", drain: true }, basic)).status).toBe(401);

  const page = await own(
    openPage(adminUrl.replace("//", "//me:hunter2@"), { ...phone, colorScheme: "dark" }),
  );
  await press(page, "Drain decode-1");
  await page.getByLabel("Admin token").fill("wrong");
  await press(page, "Drain");
  await page.shows("#refusal", "token is missing or wrong");
  expect(await drainingAt(adminUrl, bearer)).toEqual([]);
  expect(page.complaints.splice(0)).toEqual([expect.stringContaining("401")]);
  await page.expectSound("drain-token");

  await page.getByLabel("Admin token").fill("hunter2");
  await page.keyboard.press("Enter");
  await page.shows("#engines tr", /decode-1.*idle, safe to stop/);
  expect(await page.locator("dialog").isVisible()).toBe(false);
  expect(await page.evaluate(() => [localStorage.length, sessionStorage.length, document.cookie])).toEqual([
    0,
    0,
    "",
  ]);
});

test("another origin's page can neither drain an engine nor frame the control", async ({ own, start }) => {
  const { adminUrl } = await startFleet(start);
  const other = createServer((_request, response) => {
    response.setHeader("content-type", "text/html");
    response.end(`<iframe src="${adminUrl}"></iframe>`);
  }).listen(0, "127.0.0.1");
  await own({ stop: () => other.close().closeAllConnections() });
  await once(other, "listening");
  const page = await own(openPage(`http://127.0.0.1:${other.address().port}`));
  await until(() => page.complaints.some((text) => text.includes("frame-ancestors")));

  const drain = { name: "decode-0", drain: true };
  const sent = await page.evaluate(
    async ([url, body]) => {
      const tries = [{ mode: "no-cors" }, { headers: { "content-type": "application/json" } }];
      const replies = await Promise.allSettled(
        tries.map((init) => fetch(url, { method: "POST", body, ...init })),
      );
      return replies.map(({ status }) => status);
    },
    [`${adminUrl}/admin/drain`, JSON.stringify(drain)],
  );
  // The first reaches the proxy, and the second ends at its preflight.
  expect(sent).toEqual(["fulfilled", "rejected"]);
  const rebound = { host: "rebound.example", origin: "http://rebound.example" };
  expect((await post(adminUrl, drain, rebound)).status).toBe(403);
  expect(await drainingAt(adminUrl)).toEqual([]);
});

test("a drain outlasts a reload, ends with its engine, and cannot undo the file's", async ({ own }) => {
  const [p, a, b] = await Promise.all(
    ["prefill", "decode", "decode"].map((role) => own(startEngine({ connector: "nixl", role }))),
  );
  const textOf = (...decode) => JSON.stringify({ connector: "nixl", prefill: [p.url], decode });
  const [first, second] = [
    { url: a.url, name: "a" },
    { url: b.url, name: "b" },
  ];
  const path = tempFile("config.json", textOf(first, second));
  const proxy = await own(startWatched(["--config", path]));
  const reload = (...decode) => {
    writeFileSync(path, textOf(...decode));
    proxy.child.kill("SIGHUP");
  };
  const page = await own(openPage(proxy.adminUrl));
  await choose(page, "Drain a", "Drain");
  await page.shows("#engines", "idle, safe to stop");

  reload(first, { ...second, drain: true });
  await page.shows("#engines tr", /^b.*drained by its entry in config/);
  expect((await post(proxy.adminUrl, { name: "b", drain: false })).json.draining).toBe(true);
  expect(await drainingAt(proxy.adminUrl)).toEqual(["a", "b"]);

  reload(second);
  await until(async () => (await proxy.engines()).length === 2);
  reload(first, second);
  await page.shows("#engines", "2 of 2 decode");

  const bodies = [
    [],
    { name: "a" },
    { drain: true },
    { name: "c", drain: true },
    { name: "a", pool: "x", drain: true },
  ];
  const replies = await Promise.all(bodies.map((body) => post(proxy.adminUrl, body)));
  expect(replies.map(({ status }) => status)).toEqual([400, 400, 400, 404, 404]);
});

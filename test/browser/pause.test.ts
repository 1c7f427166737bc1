import { ask } from "../support/client.ts";
import { test } from "../support/stack.ts";
import { openPage, startFleet } from "./page.ts";

test("a paused fleet shows as paused, and not as an outage", async ({ own, start }) => {
  const { adminUrl } = await startFleet(start, { engine: { devMode: true } });
  const page = await own(openPage(adminUrl));
  await ask(adminUrl, {}, { path: "/admin/fleet/pause" });
  await page.shows("#engines tr", /decode-0.*paused.*POST \/admin\/fleet\/resume/);
  await page.shows("#verdict", /^\W*2 engines paused$/);
  await page.expectSound("paused");
  await ask(adminUrl, {}, { path: "/admin/fleet/resume" });
  await page.shows("#engines", "1 of 1 decode");
});

// Opens the status page in Chromium. SCREENSHOTS=FOLDER keeps pictures of it.

import { afterAll, beforeAll, expect } from "vitest";
import { launch, until } from "../support/command.ts";
import { launchChromium } from "./chromium.ts";

export const patienceMs = 60_000;
const desktop = { viewport: { width: 1280, height: 800 } };
export const laptop = { viewport: { width: 1366, height: 650 } };
export const phone = { viewport: { width: 360, height: 700 } };

let browser: Awaited<ReturnType<typeof launchChromium>>;
beforeAll(async () => {
  browser = await launchChromium();
});
afterAll(() => browser.close());

export async function openPage(url, options = {}) {
  const page = await browser.newPage({ ...desktop, ...options });
  page.setDefaultTimeout(patienceMs);
  const complaints = [];
  page.on("pageerror", (error) => complaints.push(String(error)));
  page.on("console", (message) => complaints.push(message.text()));
  page.on("request", (request) => {
    if (new URL(request.url()).host !== new URL(url).host) complaints.push(request.url());
  });
  await page.goto(url);
  return Object.assign(page, {
    complaints,
    stop: () => page.close(),
    shows: (selector, hasText) => page.locator(selector, { hasText }).first().waitFor(),
    async expectSound(name) {
      const { SCREENSHOTS } = process.env;
      expect(complaints).toEqual([]);
      expect(
        await page.evaluate(() => document.documentElement.scrollWidth - innerWidth),
      ).toBeLessThanOrEqual(0);
      if (SCREENSHOTS) await page.screenshot({ path: `${SCREENSHOTS}/${name}.png`, fullPage: true });
    },
  });
}

export async function startFleet(start, options) {
  const stack = await start({ ...options, flags: ["--admin-port", "0", ...(options?.flags ?? [])] });
  return { ...stack, adminUrl: stack.proxy.log().find(({ msg }) => msg === "admin listening").url };
}

/** Gives the URL of its page. */
export async function startDemo(own, ...flags) {
  const demo = launch(["demo", ...flags, "--port", "0"]);
  await own({ kill: () => demo.child.kill("SIGKILL") });
  return until(() => /^Status page: (\S+)/m.exec(demo.lines.join("\n"))?.[1], "its URL", patienceMs);
}

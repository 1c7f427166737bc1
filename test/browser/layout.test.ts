import { expect } from "vitest";
import { labelsFor } from "../../src/server/status-page/browser/labels.ts";
import { startWatched } from "../discovery/support.ts";
import { until } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";
import { laptop, openPage, patienceMs, phone, startDemo, startFleet } from "./page.ts";

/** The labels of the matrix's cells that are off the screen, or under something else. */
const unseenCells = (page) =>
  page.locator("#links button").evaluateAll((cells) =>
    cells.flatMap((cell) => {
      const { x, y, width, height } = cell.getBoundingClientRect();
      return document.elementFromPoint(x + width / 2, y + height / 2) === cell ? [] : cell.title;
    }),
  );

test("a hidden tab's title follows the fleet", async ({ own, start }) => {
  const { adminUrl, decode } = await startFleet(start);
  const page = await own(openPage(adminUrl));
  await page.shows("#verdict", "no engine or link is in trouble");
  // A tab that is being driven never counts as hidden.
  await page.evaluate(() => {
    Object.defineProperties(document, { hidden: { value: true }, visibilityState: { value: "hidden" } });
  });
  decode.kill();
  await until(
    async () => /^✕ outage: no usable decode engine/.test(await page.title()),
    "a title",
    patienceMs,
  );
  await decode.start();
  await expect.poll(() => page.title(), { timeout: patienceMs }).toBe("pd-proxy");
});

test("at 1366 x 650 the matrix shows on the first screen, beside a broken link's card", async ({ own }) => {
  const page = await own(
    openPage(await startDemo(own, "--fault", "wrong-interface", "--traffic", "8"), laptop),
  );
  await page.shows("#trouble", "2 links broken");
  await page.shows("#link", "Fix:");
  await page.expectSound("laptop");
  expect(await page.locator("#links button").count()).toBe(4);
  expect(await unseenCells(page)).toEqual([]);
});

test.for([3, 10])(
  "long pod names give labels that differ and are not cut off, in %i columns",
  async (decode, { own }) => {
    const proxy = await own(startWatched(["--connector", "nixl"]));
    for (const [role, count] of Object.entries({ prefill: 3, decode })) {
      for (let index = 0; index < count; index++) {
        const { url } = await own(startEngine({ connector: "nixl", role }));
        await proxy.post({ role, url, name: `llama-3-70b-instruct-fp8-${role}-7d9f8b6c5d-x2k9${index}` });
      }
    }
    for (const [name, options] of Object.entries({ "long-names": laptop, "long-names-phone": phone })) {
      const page = await own(openPage(proxy.adminUrl, options));
      await page.shows("#links", `${3 * decode} unverified`);
      for (const [scope, count] of Object.entries({ row: 3, col: decode })) {
        const labels = page.locator(`#links th[scope=${scope}] span`);
        expect(new Set(await labels.allTextContents()).size).toBe(count);
        const isCut = (spans) =>
          spans.some((span) => span.scrollWidth > span.clientWidth || span.scrollHeight > span.clientHeight);
        expect(await labels.evaluateAll(isCut)).toBe(false);
      }
      await page.expectSound(`${name}-${decode}`);
      if (options === laptop) {
        await page.locator("#links table").scrollIntoViewIfNeeded();
        expect(await unseenCells(page)).toEqual([]);
      }
      await page.stop();
    }
  },
);

test.for([
  [
    ["d0", "decode-10"],
    ["d0", "decode-10"],
  ],
  [
    ["vllm-decode-7d9f8b6c5d-x2k9p", "vllm-decode-7d9f8b6c5d-b7wqz"],
    ["…8b6c5d-x2k9p", "…8b6c5d-b7wqz"],
  ],
  [
    ["vllm-decode-0.vllm.llm.svc", "vllm-decode-1.vllm.llm.svc"],
    ["…ecode-0.vllm…", "…ecode-1.vllm…"],
  ],
  [
    ["east-vllm-decode-worker-0", "west-vllm-decode-worker-0", "west-vllm-decode-worker-1"],
    ["east-v…rker-0", "west-v…rker-0", "west-v…rker-1"],
  ],
])("labels keep the part in which %j differ", ([names, labels]) => {
  expect(labelsFor(names)).toEqual(labels);
});

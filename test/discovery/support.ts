import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { isDeepStrictEqual } from "node:util";
import { expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { ask, chat } from "../support/client.ts";
import { startProxy, until } from "../support/command.ts";

export function tempFile(name, content = "") {
  const path = `${mkdtempSync(`${tmpdir()}/pd-proxy-`)}/${name}`;
  writeFileSync(path, content);
  return path;
}

/** A proxy with an admin port, through which a test sees its fleet. */
export async function startWatched(args, options = {}) {
  const proxy = await startProxy([...args, "--admin-port", "0"], options);
  const lineOf = (message) => proxy.log().find(({ msg }) => msg === message);
  const adminUrl = lineOf("admin listening").url;
  const admin = (method, path, body = undefined, headers = options.headers) =>
    ask(adminUrl, body, { method, path, headers });
  const engines = async () => (await admin("GET", "/admin/engines")).json.engines;
  const said = (pattern) => proxy.log().filter(({ msg }) => msg.match(pattern));
  return Object.assign(proxy, {
    adminUrl,
    admin,
    engines,
    said,
    registrationPort: lineOf("listening for registrations")?.endpoint.split(":").at(-1),
    post: (entry) => admin("POST", "/admin/engines", entry),
    says: (pattern) => until(() => said(pattern)[0], `a log line like ${pattern}`),
    /** Waits until the fleet is these engines, as `field` shows them, and all are usable. */
    async settlesOn(field, expected, limitMs = undefined) {
      const read = async () => (await engines()).map((each) => each.usable && each[field]).sort();
      const wanted = [...expected].sort();
      await until(async () => isDeepStrictEqual(await read(), wanted), "the fleet", limitMs).catch(async () =>
        expect(await read(), proxy.lines.slice(-20).join("\n")).toEqual(wanted),
      );
    },
  });
}

export async function expectAnswer(proxy) {
  const reply = await ask(proxy.url, chat());
  expect(reply.text, reply.raw).toBe(answerTo(chat()));
  return reply;
}

/** Keeps requests in flight, streamed and not. `finish` checks that each was answered at its first attempt. */
export function keepBusy(proxy, callers = 8) {
  const failures = [];
  let isRunning = true;
  const load = { answered: 0 };
  const loops = Array.from({ length: callers }, async (_, caller) => {
    while (isRunning) {
      const request = chat(`Request ${caller} ${load.answered}`, { stream: caller % 2 === 0 });
      const reply = await ask(proxy.url, request).catch((error) => ({ raw: String(error) }));
      if (reply.isComplete && reply.text === answerTo(request)) load.answered++;
      else failures.push(reply.raw);
    }
  });
  return {
    async stop() {
      isRunning = false;
      await Promise.all(loops);
    },
    async finish() {
      const target = load.answered + 2 * callers;
      await until(() => load.answered >= target || failures.length > 0);
      await this.stop();
      expect(failures.slice(0, 3)).toEqual([]);
      expect(await proxy.metric("retries_total")).toBe(0);
    },
  };
}

import { test as base, expect } from "vitest";
import { SimulatedEngine } from "../../src/simulator/engine.ts";
import { apiAt } from "../../src/simulator/job.ts";
import { answerTo } from "../../src/simulator/model.ts";
import { ask, chat } from "./client.ts";
import { startProxy, until, workCounted } from "./command.ts";

const isPing = ({ body }) => body?.prompt === "Hello" && body.max_tokens === 1 && body.temperature === 0;

/** A simulated engine that remembers its requests, and has generations go wrong as `misbehave` says. */
export async function startEngine(options) {
  const engine = Object.assign(new SimulatedEngine(options), {
    seen: [],
    legs: [],
    pings: [],
    misbehave: undefined,
  });
  engine.onRequest = (request) => {
    // The proxy's own probes carry no request id.
    if (request.headers["x-request-id"] || (request.body && !/^\/(de)?tokenize/.test(request.path)))
      engine.seen.push(request);
    if (!(request.path in apiAt)) return undefined;
    const leg = { ...request, params: request.body?.kv_transfer_params };
    engine[isPing(leg) ? "pings" : "legs"].push(leg);
    return isPing(leg) ? undefined : engine.misbehave?.(leg);
  };
  return engine.start();
}

export async function startStack(options = {}) {
  const { connector = "nixl", mode = "write", prefills = 1, decodes = 1, flags = [], env, words } = options;
  const start = (role, count) =>
    Promise.all(
      Array.from({ length: count }, () =>
        startEngine({ connector, mode, role, ...options.engine, ...options[role] }),
      ),
    );
  const [prefillEngines, decodeEngines] = [await start("prefill", prefills), await start("decode", decodes)];
  const engines = [...prefillEngines, ...decodeEngines];
  options.prepare?.({ prefills: prefillEngines, decodes: decodeEngines });
  const engineArgs = [prefillEngines, decodeEngines].flatMap((ofRole) =>
    ofRole.flatMap((engine, index) => {
      const { role } = engine.options;
      return [`--${role}`, ...(words?.(engine) ?? engine.words), `name=${role}-${index}`];
    }),
  );
  const proxy = await startProxy(
    [
      "--connector",
      connector,
      "--transfer-mode",
      mode,
      ...engineArgs,
      ...flags,
      ...(options.dispatch ? ["--dispatch", options.dispatch] : []),
    ],
    { env, checksLinks: options.checksLinks },
  );
  await proxy.ready();
  return {
    proxy,
    engines,
    prefills: prefillEngines,
    decodes: decodeEngines,
    prefill: prefillEngines[0],
    decode: decodeEngines[0],
    ask: (body, requestOptions = {}) => ask(proxy.url, body, requestOptions),
    legs: () => engines.flatMap(({ legs }) => legs),
    forget() {
      for (const engine of engines) Object.assign(engine, { seen: [], legs: [], misbehave: undefined });
    },
    /** Nothing crashed, and nothing stays pinned, running or counted. */
    async expectAtRest() {
      await until(() => engines.every(({ pinned, running }) => pinned.size + running === 0), "idle engines");
      await until(async () => (await workCounted(proxy.url)) === 0, "gauges of zero");
      expect(engines.flatMap(({ crashes }) => crashes)).toEqual([]);
    },
    async stop() {
      await proxy.kill();
      for (const engine of engines) engine.kill();
    },
  };
}

/** Half of them are streamed. */
export const questions = (count) =>
  Array.from({ length: count }, (_, turn) => chat(`Question ${turn}`, { stream: turn % 4 < 2 }));

/** Sends them all at once. */
export async function expectAnswers(stack, bodies) {
  const replies = await Promise.all(bodies.map((body) => stack.ask(body)));
  expect(replies.map(({ text, error }) => error ?? text)).toEqual(
    bodies.map((body) => answerTo(body, body.max_tokens)),
  );
}

/** `start` builds a stack, and `own` takes anything else to kill, when the test ends. */
export const test = base.extend({
  // biome-ignore lint/correctness/noEmptyPattern: vitest reads a fixture's dependencies from this pattern
  own: async ({}, use) => {
    const owned = [];
    await use(async (starting) => {
      owned.push(await starting);
      return starting;
    });
    for (const each of owned.reverse()) await (each.stop ?? each.kill).call(each);
  },
  start: ({ own, onTestFailed }, use) =>
    use(async (options) => {
      const stack = await own(startStack(options));
      onTestFailed(() => console.error(stack.proxy.lines.slice(-40).join("\n")));
      return stack;
    }),
});

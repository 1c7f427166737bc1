// A proxy with default settings on simulated engines, all on the fast clock.

import { SimulatedEngine } from "../../src/simulator/engine.ts";
import { answerTo } from "../../src/simulator/model.ts";
import { ask } from "../../test/support/client.ts";
import { fastClock, main, startProxy } from "../../test/support/command.ts";

const holdsMs = { nixl: 30_000, "nixl-push": 30_000, moriio: 60_000 };
const capMiB = 1024;

export async function startRig({ connector, mode = "write", dispatch }, engineOptions, flags = []) {
  // Their own loopback address keeps other sockets from taking their ports while they are down.
  const shared = { connector, mode, host: "127.0.0.4", holdMs: holdsMs[connector] };
  const engines = await Promise.all(
    engineOptions.map((options) => new SimulatedEngine({ ...shared, ...options }).start()),
  );
  const proxy = await startProxy(
    [
      ...["--connector", connector, "--transfer-mode", mode, ...(dispatch ? ["--dispatch", dispatch] : [])],
      ...engines.flatMap(({ options, words }, at) => [`--${options.role}`, ...words, `name=engine-${at}`]),
      ...flags,
    ],
    {
      checksLinks: true,
      env: fastClock(process.env.CLOCK_SPEED),
      command: [process.execPath, `--max-old-space-size=${capMiB}`, main],
    },
  );
  await proxy.ready();
  return {
    engines,
    proxy,
    /** `served`, `left`, `wrong`, `cut` in mid-stream, or what went wrong. */
    async outcomeOf(body, { leaveAfterMs, limitMs }) {
      const controller = new AbortController();
      const timer = setTimeout(() => controller.abort(), leaveAfterMs ?? limitMs);
      try {
        const reply = await ask(proxy.url, body, {
          signal: controller.signal,
          headersTimeout: 0,
          bodyTimeout: 0,
        });
        if (reply.error) return reply.status === 200 ? "cut" : `${reply.status} ${reply.error.message}`;
        return reply.isComplete && reply.text === answerTo(body, body.max_tokens) ? "served" : "wrong";
      } catch (error) {
        if (!controller.signal.aborted) return String(error);
        return leaveAfterMs === undefined ? "hung" : "left";
      } finally {
        clearTimeout(timer);
      }
    },
    async stop() {
      await proxy.kill();
      for (const engine of engines) engine.kill();
    },
  };
}

/** A chat of about this many prompt tokens, with an answer of exactly `answerTokens`. */
export const chatOf = (name: string, promptTokens: number, answerTokens: number, stream: boolean) => ({
  model: "demo",
  messages: [{ role: "user", content: name.padEnd(4 * promptTokens, " and so on") }],
  max_tokens: answerTokens,
  ignore_eos: true,
  stream,
});

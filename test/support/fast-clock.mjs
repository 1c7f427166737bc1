// Runs this process's timers and its monotonic clock CLOCK_SPEED times as fast, so that the proxy's default
// deadlines can be met in a short run. A delay of the machine's own looks that many times as long.

import { syncBuiltinESMExports } from "node:module";
import timers from "node:timers/promises";

const speed = Number(process.env.CLOCK_SPEED);

const now = performance.now.bind(performance);
performance.now = () => now() * speed;

for (const name of ["setTimeout", "setInterval"]) {
  const start = globalThis[name];
  globalThis[name] = (callback, ms = 0, ...rest) => start(callback, ms / speed, ...rest);
}

const sleep = timers.setTimeout;
timers.setTimeout = (ms, ...rest) => sleep(ms / speed, ...rest);
syncBuiltinESMExports();

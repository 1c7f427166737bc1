// A simulated engine in a process of its own.

import { fork } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { SimulatedEngine } from "../../src/simulator/engine.ts";
import type { SimulatedEngineOptions } from "../../src/simulator/setup.ts";

const thisFile = fileURLToPath(import.meta.url);

export async function forkEngine(options: SimulatedEngineOptions) {
  const child = fork(thisFile, [JSON.stringify(options)]);
  const [{ words, ports }] = await once(child, "message");
  return {
    words,
    ports,
    pid: child.pid,
    async setPace(pace) {
      child.send(pace);
      await once(child, "message");
    },
    async kill() {
      if (child.kill("SIGKILL")) await once(child, "exit");
    },
  };
}

if (process.argv[1] === thisFile) {
  const engine = await new SimulatedEngine(JSON.parse(process.argv[2])).start();
  process.send({ words: engine.words, ports: engine.ports });
  process.on("message", (pace) => process.send(Object.assign(engine.pace, pace)));
  process.on("disconnect", () => process.exit());
}

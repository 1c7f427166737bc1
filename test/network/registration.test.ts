// By default, another host on a private network cannot register.

import { expect, onTestFinished, test } from "vitest";
import { launch, root, startProxy, until } from "../support/command.ts";
import { createNetwork, isEnabled } from "./hosts.ts";

const sender = `
  const socket = new (require("zeromq").Dealer)();
  socket.connect("tcp://10.0.0.1:36367");
  const zmq_address = "host:10.0.0.2,handshake:6301,notify:61005";
  const message = { type: "D", http_address: "10.0.0.2:8000", zmq_address, dp_size: 1, tp_size: 1, transfer_mode: "WRITE" };
  setInterval(() => socket.send(require("@msgpack/msgpack").encode(message)), 100);`;

test.runIf(isEnabled)("a sender is refused with the flag that admits it, and that flag does", async () => {
  const network = createNetwork();
  const [front, engine] = ["proxy", "engine"].map(network.host);
  const running = [];
  const stop = ({ child, exited }) => child.kill("SIGKILL") && exited;
  onTestFinished(() => Promise.all(running.map(stop)).then(network.remove));
  await network.connect([front, "eth0", "10.0.0.1/24"], [engine, "eth0", "10.0.0.2/24"]);
  running.push(launch(["-e", sender], { command: [...engine.enter, process.execPath], cwd: root }));
  async function start(flags) {
    const words = ["--connector", "moriio", "--registration-port", "36367", ...flags];
    running.push(await startProxy(words, { command: front.command }));
    return running.at(-1);
  }
  const hasEngine = (proxy) => proxy.log().some(({ msg }) => msg === "engine configured");

  const strict = await start([]);
  const [flag] = await until(() => /--registration-allow [\d.]+/.exec(strict.lines.join("\n")));
  expect([flag, hasEngine(strict)]).toEqual(["--registration-allow 10.0.0.2", false]);
  await stop(strict);
  const open = await start(flag.split(" "));
  await until(() => hasEngine(open));
});

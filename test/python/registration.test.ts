// Registration from the libraries that vLLM uses, so that both ends are not the same code.

import { expect } from "vitest";
import { messageOf } from "../discovery/messages.ts";
import { expectAnswer, startWatched } from "../discovery/support.ts";
import { launch, root } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";

const python = [`${root}.venvs/sender/bin/python`, `${root}test/python/sender.py`];

function startSender(endpoint, engine) {
  const message = messageOf(engine);
  const identity = engine.options.connector === "p2p-nccl" ? [message.zmq_address] : [];
  const { child } = launch([endpoint, JSON.stringify(message), ...identity], { command: python });
  return { kill: () => child.kill() };
}

test.for([
  { connector: "moriio", mode: "write" },
  { connector: "moriio", mode: "read" },
  { connector: "p2p-nccl", mode: "write" },
])(
  "pyzmq senders register $connector $mode engines, also with a restarted proxy",
  async (variant, { own }) => {
    const flags = [
      "--connector",
      variant.connector,
      "--transfer-mode",
      variant.mode,
      "--registration-ttl",
      "2",
    ];
    const proxy = await own(startWatched([...flags, "--registration-port", "0"]));
    const port = proxy.registrationPort;
    const prefill = await own(startEngine({ ...variant, role: "prefill" }));
    const decode = await own(startEngine({ ...variant, role: "decode" }));
    await own(startSender(`tcp://127.0.0.1:${port}`, prefill));
    const decodeSender = await own(startSender(`tcp://127.0.0.1:${port}`, decode));
    await proxy.settlesOn("url", [prefill.url, decode.url]);
    await expectAnswer(proxy);
    await proxy.says("not msgpack");
    await proxy.kill();

    const successor = await own(startWatched([...flags, "--registration-port", port]));
    await successor.settlesOn("url", [prefill.url, decode.url]);
    await expectAnswer(successor);
    decodeSender.kill();
    await successor.settlesOn("url", [prefill.url]);
    expect([...prefill.crashes, ...decode.crashes]).toEqual([]);
  },
);

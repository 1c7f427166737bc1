import { networkInterfaces } from "node:os";
import { encode } from "@msgpack/msgpack";
import * as fc from "fast-check";
import { describe, expect } from "vitest";
import { Dealer } from "zeromq";
import { systemClock } from "../../src/clock.ts";
import { registrationReader } from "../../src/connectors/registration.ts";
import { RegistrationSource } from "../../src/fleet/discovery/registration.ts";
import { runToEnd, until } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";
import { messageOf } from "./messages.ts";
import { expectAnswer, startWatched } from "./support.ts";

const hasIpv6 = Object.values(networkInterfaces()).some((each) =>
  each.some(({ address }) => address === "::1"),
);

function connect(proxy, { host = "127.0.0.1", from = "", ...options } = {}) {
  const socket = new Dealer({ linger: 0, sendTimeout: 0, ipv6: host.startsWith("["), ...options });
  socket.connect(`tcp://${from && `${from}:0;`}${host}:${proxy.registrationPort}`);
  let timer: NodeJS.Timeout | undefined;
  return {
    send: (frames) => socket.send(frames),
    announce(message) {
      clearInterval(timer);
      timer = message && setInterval(() => void socket.send(encode(message)).catch(() => {}), 50);
    },
    stop() {
      clearInterval(timer);
      socket.close();
    },
  };
}

const moriio = ["--connector", "moriio", "--registration-port", "0"];
const startPair = (own, host) =>
  Promise.all(["prefill", "decode"].map((role) => own(startEngine({ connector: "moriio", role, host }))));

describe.concurrent("registration", () => {
  test.for(hasIpv6 ? ["127.0.0.1", "::1"] : ["127.0.0.1"])(
    "MoRIIO engines on %s register, serve, change their ports and expire",
    async (host, { own }) => {
      const proxy = await own(startWatched([...moriio, "--registration-ttl", "1"]));
      const [prefill, decode] = await startPair(own, host);
      const target = { host: host === "::1" ? "[::1]" : host };
      const senders = [await own(connect(proxy, target)), await own(connect(proxy, target))];
      senders[0].announce(messageOf(prefill));
      senders[1].announce({ ...messageOf(decode), zmq_address: `host:${host},handshake:1,notify:2` });
      await proxy.ready();
      senders[1].announce(messageOf(decode));
      await until(async () =>
        (await proxy.engines()).some(
          (each) => each.role === "decode" && each.usable && each.settings.remote_notify_port !== 2,
        ),
      );
      await proxy.settlesOn("url", [prefill.url, decode.url]);
      const { headers } = await expectAnswer(proxy);
      expect((await proxy.admin("DELETE", `/admin/engines/${headers["x-pd-decode"]}`)).error).toMatchObject({
        code: "engine_discovered",
        message: expect.stringContaining("Stop the engine"),
      });

      senders[1].announce(undefined);
      await proxy.settlesOn("url", [prefill.url]);
      proxy.child.kill("SIGTERM");
      expect([await proxy.exited, proxy.stderr]).toEqual([0, ""]);
    },
  );

  test("a malformed message is logged once, changes nothing and stops nothing", async ({ own }) => {
    const proxy = await own(startWatched([...moriio, "--registration-ttl", "60"]));
    const [prefill, decode] = await startPair(own);
    const sender = await own(connect(proxy));
    const sound = messageOf(prefill);
    await sender.send(encode(sound));
    await proxy.settlesOn("url", [prefill.url]);
    const [before] = await proxy.engines();

    const changed = (fields) => encode({ ...sound, ...fields }, { ignoreUndefined: true });
    const malformed = [
      [Buffer.from([0xc1]), "not msgpack"],
      [Buffer.alloc(0), "not msgpack"],
      [Buffer.from([0xdd, 0xff, 0xff, 0xff, 0xff]), "not msgpack"],
      [encode([1]), "not a map"],
      [["", encode(sound)], "2 frames"],
      [changed({ type: "X" }), 'type is "X"'],
      [changed({ http_address: undefined }), "http_address is missing"],
      [changed({ http_address: "0.0.0.0:1" }), "wildcard"],
      [changed({ http_address: "127.0.0.1:1/x" }), "the port in http_address"],
      [changed({ zmq_address: "127.0.0.1:1" }), "set --connector p2p-nccl"],
      [changed({ zmq_address: "host:127.0.0.1,handshake:x,notify:2" }), "the handshake port"],
      [
        changed({ zmq_address: "host:127.0.0.1,handshake:2,notify:2" }),
        "different from remote_handshake_port",
      ],
      [changed({ dp_size: 0 }), "dp_size is 0"],
      [changed({ transfer_mode: "READ" }), "--transfer-mode read"],
    ];
    for (const [frames] of [...malformed, ...malformed, [encode({ type: "HELLO" })]])
      await sender.send(frames);
    await (await own(connect(proxy))).send(changed({ tp_size: 2, padding: "x".repeat(5000) }));
    await sender.send(encode(messageOf(decode)));
    await proxy.settlesOn("url", [prefill.url, decode.url]);
    await proxy.logOf(await expectAnswer(proxy));
    expect((await proxy.engines())[0].settings).toEqual(before.settings);
    for (const [, words] of malformed) expect(proxy.said(words), words).toHaveLength(1);
    expect(proxy.said("HELLO")).toEqual([]);

    // An engine that registers in the other role leaves its old one at once.
    await sender.send(changed({ type: "D" }));
    await proxy.settlesOn("role", ["decode", "decode"]);
  });

  test("P2P NCCL engines register and serve, but not with an IPv6 ZMQ address", async ({ own }) => {
    const proxy = await own(startWatched(["--connector", "p2p-nccl", "--registration-port", "0"]));
    const urls = [];
    for (const role of ["prefill", "decode"]) {
      const engine = await own(startEngine({ connector: "p2p-nccl", role }));
      const message = messageOf(engine);
      const sender = await own(connect(proxy, { routingId: message.zmq_address }));
      await sender.send(encode({ ...message, zmq_address: "2001:db8::10:21001" }));
      await proxy.says(`${engine.url}.*"2001:db8::10", an IPv6 address.*IPv4 VLLM_HOST_IP`);
      sender.announce(message);
      urls.push(engine.url);
    }
    await proxy.settlesOn("url", urls);
    await expectAnswer(proxy);
  });

  test("only allowed senders are heard, whatever their message claims", async ({ own }) => {
    const proxy = await own(startWatched([...moriio, "--registration-allow", "127.0.0.2/31"]));
    const [prefill, decode] = await startPair(own, "127.0.0.2");
    (await own(connect(proxy, { from: "127.0.0.4" }))).announce(messageOf(prefill));
    await proxy.says("127.0.0.4 is not an allowed sender.*--registration-allow 127.0.0.4$");
    (await own(connect(proxy, { from: "127.0.0.3" }))).announce(messageOf(decode));
    await proxy.settlesOn("url", [decode.url]);

    const { code, stderr } = await runToEnd([
      ...moriio,
      "--port",
      "0",
      "--registration-port",
      proxy.registrationPort,
    ]);
    expect([code, stderr]).toEqual([2, expect.stringContaining("Choose another --registration-port")]);
  });

  test("a configured address outranks a registered one, which fills in the rest", async ({ own }) => {
    const [, decode] = await startPair(own);
    const proxy = await own(
      startWatched([...moriio, "--decode", decode.url, "name=d", "remote_host=127.0.0.2"]),
    );
    (await own(connect(proxy))).announce(messageOf(decode));
    await proxy.says("registered remote_host .* is 127.0.0.1, but --decode .* is 127.0.0.2 and is used");
    await proxy.settlesOn("name", ["d"]);
    expect(await proxy.engines()).toMatchObject([
      {
        sources: ["config", "registration"],
        advertised: { remote_host: "127.0.0.2", remote_notify_port: decode.ports.notify },
      },
    ]);
  });
});

test("no more than 1024 engines can register", async ({ own }) => {
  const seen = { listed: 0 };
  const logger = {
    info: ({ endpoint }) => Object.assign(seen, { registrationPort: endpoint.split(":").at(-1) }),
    warn: (warning) => Object.assign(seen, { warning }),
  };
  const read = registrationReader("p2p-nccl", "write");
  const options = { host: "127.0.0.1", port: 0, allowedNetworks: ["127.0.0.1"], ttlMs: 60_000, read, logger };
  const source = await own(new RegistrationSource({ ...options, clock: systemClock }));
  // No fleet is behind it, so nothing calls these addresses.
  await source.start({
    offer({ length }) {
      seen.listed = length;
      return [];
    },
  });
  const sender = await own(connect(seen, { sendHighWaterMark: 0 }));
  for (let port = 1; port <= 1025; port++)
    await sender.send(encode({ type: "P", http_address: `127.0.0.1:${port}`, zmq_address: "127.0.0.1:1" }));
  expect([await until(() => seen.warning), seen.listed]).toEqual([
    expect.stringContaining("1024 engines"),
    1024,
  ]);
});

test.for(["moriio", "p2p-nccl"])("no %s message makes the reader throw", async (connector) => {
  const field = fc.oneof(
    fc.anything(),
    fc.constantFrom("P", "a:1", "::1:1", "host:a,handshake:1,notify:2", 1),
  );
  const keys = ["type", "http_address", "zmq_address", "dp_size", "tp_size", "transfer_mode"];
  const message = fc.record(Object.fromEntries(keys.map((key) => [key, field])));
  await fc.assert(
    fc.property(fc.oneof(message, fc.anything()), (each) => {
      const { registration, mistakes } = registrationReader(connector, "write")(each);
      expect(mistakes.length === 0).toBe(registration !== undefined);
    }),
  );
});

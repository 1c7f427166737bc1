import { Agent } from "undici";
import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { ask, chat, interpret, open } from "../support/client.ts";
import { launch, startProxy, until } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";
import { balancerNames, startBalancer } from "./balancers.ts";

const streamed = chat("Hi", { stream: true });
const patienceMs = 60_000;

const portOf = ({ url }) => new URL(url).port;
const requestsOf = ({ lines }) => lines.filter((line) => line.includes('"msg":"request"')).length;

async function startReplicas(own, flags, pace = {}) {
  const [prefill, decode] = await Promise.all(
    ["prefill", "decode"].map((role) => own(startEngine({ connector: "nixl", role, pace: pace[role] }))),
  );
  const args = ["--connector", "nixl", "--prefill", ...prefill.words, "--decode", ...decode.words, ...flags];
  const replicas = [await own(startProxy(args)), await own(startProxy(args))];
  await Promise.all(replicas.map((replica) => replica.ready()));
  return { args, replicas, ports: replicas.map(portOf) };
}

/** Quick requests, large ones, and streams of seconds, so that some are open when a listener closes. */
function startLoad(url) {
  const load = { answered: 0, failures: [], isRunning: true };
  const requests = [
    ...Array.from({ length: 6 }, (_, caller) =>
      chat(`Hi ${caller}`, { stream: caller % 2 === 0, max_tokens: 2 }),
    ),
    chat("long ".repeat(300_000), { stream: true, max_tokens: 8 }),
    ...[100, 130, 160].map((max_tokens) => chat("Go on", { stream: true, max_tokens, ignore_eos: true })),
  ];
  const callers = requests.map(async (request) => {
    const answer = answerTo(request, request.max_tokens);
    while (load.isRunning) {
      const reply = await ask(url, request).catch((error) => ({ raw: String(error) }));
      if (reply.isComplete && reply.text === answer) load.answered++;
      else if (load.failures.push(reply.raw.slice(-300)) > 10) return;
    }
  });
  return Object.assign(load, {
    stop() {
      load.isRunning = false;
      return Promise.all(callers);
    },
  });
}

describe.for(balancerNames)("behind %s", (name) => {
  test("a rolling restart fails no request and cuts no stream", async ({ own }) => {
    const pace = { decode: { tokenMs: 20 } };
    const { args, replicas, ports } = await startReplicas(own, ["--shutdown-delay", "5"], pace);
    const { url } = await own(startBalancer(name, ports));
    const load = await own(startLoad(url));
    const isInUse = (replica) => until(() => requestsOf(replica) >= 20, "traffic", patienceMs);
    await Promise.all(replicas.map(isInUse));

    const successors = [];
    for (const old of replicas) {
      old.child.kill("SIGTERM");
      expect(await old.exited).toBe(0);
      const next = launch([...args, "--port", portOf(old)]);
      successors.push(await own({ ...next, kill: () => next.child.kill("SIGKILL") }));
      await until(
        () =>
          fetch(`${old.url}/ready`).then(
            ({ ok }) => ok,
            () => false,
          ),
        "a successor",
        patienceMs,
      );
    }
    await Promise.all(successors.map(isInUse));
    await load.stop();
    expect(load.failures).toEqual([]);
    console.log(`${name}: ${load.answered} requests answered through the restart`);
  });

  test("heartbeats carry a stream through a prefill that outlasts the read timeout", async ({ own }) => {
    const pace = { prefill: { prefillMs: 5000 } };
    const [beating, silent] = await Promise.all(
      ["0.25", "none"].map(async (interval) => {
        const { ports } = await startReplicas(own, ["--heartbeat-interval", interval], pace);
        return ports;
      }),
    );
    const urls = [];
    for (const ports of [beating, silent]) urls.push((await own(startBalancer(name, ports, "2s"))).url);
    const [withBeats, without] = await Promise.all(urls.map((url) => ask(url, streamed)));
    expect(withBeats).toMatchObject({ isComplete: true, text: answerTo(streamed) });
    expect(without.status).toBe(504);
  });

  test("a token arrives while its stream is open, and the log has the caller's own address", async ({
    own,
  }) => {
    const pace = { decode: { tokenMs: 600_000 } };
    const { replicas, ports } = await startReplicas(own, ["--trusted-proxy", "127.0.0.1"], pace);
    const { url } = await own(startBalancer(name, ports));
    const { statusCode, headers, body } = await open(url, streamed, {
      dispatcher: new Agent({ localAddress: "127.0.0.7" }),
      headers: { "x-forwarded-for": "198.51.100.1" },
    });
    let raw = "";
    for await (const chunk of body) {
      raw += chunk;
      if (raw.endsWith("\n\n") && interpret(statusCode, headers, raw).text) break;
    }
    const line = await until(() =>
      replicas.flatMap(({ log }) => log()).find(({ request_id }) => request_id === headers["x-request-id"]),
    );
    expect(line).toMatchObject({ client_address: "127.0.0.7", outcome: "client_closed" });
  });
});

test.for([
  [[], { "198.51.100.1": "127.0.0.1" }],
  [["--trusted-proxy", "192.0.2.0/24"], { "198.51.100.1": "127.0.0.1" }],
  [
    ["--trusted-proxy", "127.0.0.1", "--trusted-proxy", "192.0.2.0/24"],
    {
      "203.0.113.9, 198.51.100.1, 192.0.2.5": "198.51.100.1",
      "198.51.100.1:4711": "198.51.100.1",
      "[2001:db8::1]:4711": "2001:db8::1",
      "2001:db8::1": "2001:db8::1",
      "198.51.100.1, unknown, 192.0.2.5": "192.0.2.5",
      "": "127.0.0.1",
    },
  ],
])("with %j, X-Forwarded-For is believed only as far as it is trusted", async ([flags, cases], { start }) => {
  const { proxy, ask } = await start({ flags });
  for (const [forwarded, address] of Object.entries(cases)) {
    const reply = await ask(chat(), { headers: { "x-forwarded-for": forwarded } });
    expect((await proxy.logOf(reply)).client_address, forwarded).toBe(address);
    expect(reply.headers["keep-alive"]).toBe("timeout=620");
  }
});

import { expect } from "vitest";
import { loadServing } from "../../src/config/serving.ts";
import { settings as table } from "../../src/config/settings.ts";
import { ask, chat } from "../support/client.ts";
import { runToEnd, startProxy } from "../support/command.ts";
import { startEngine, test } from "../support/stack.ts";

const load = (line, environment = {}) => loadServing(table, line.split(" ").filter(Boolean), environment);
const enginesOf = async (...args) =>
  (await load(...args)).pools[0].listings.map(
    ({ role, entry }) => `${role} ${entry.url.slice("http://".length)}`,
  );

test.for([
  [
    "nixl --prefiller-hosts a 2001:db8::1 --prefiller-ports 1 2 --decoder-hosts [::1] --decoder-ports 3",
    ["prefill a:1", "prefill [2001:db8::1]:2", "decode [::1]:3"],
  ],
  [
    "nixl --prefiller-host a --prefiller-port=1 --decoder-host b b --decoder-port 2 3",
    ["prefill a:1", "decode b:2", "decode b:3"],
  ],
  ["nixl --decoder-hosts b", ["prefill localhost:8100", "decode b:8200"]],
  ["ascend --prefiller-hosts a", ["prefill a:8001", "decode localhost:8002"]],
  ["nixl --prefiller-ports 1 --decode b:2", ["decode b:2", "prefill localhost:1"]],
  ["nixl --prefiller-ports 1 --decode-dns b:2", ["prefill localhost:1"]],
])("--connector %s", async ([line, engines]) => {
  expect(await enginesOf(`--connector ${line}`)).toEqual(engines);
});

test("the connector and the lists may come from variables", async () => {
  const environment = { PD_PROXY_CONNECTOR: "nixl", PD_PROXY_DECODER_HOSTS: "a, b" };
  expect(await enginesOf("--decoder-ports 1 2", environment)).toEqual([
    "prefill localhost:8100",
    "decode a:1",
    "decode b:2",
  ]);
});

test.for([
  ["--prefiller-hosts a b --prefiller-ports 1", "Give one port for each host"],
  ["--decoder-ports 1 2", /--decoder-hosts has 1 \(localhost\) and --decoder-ports has 2/],
  ["--decoder-hosts a:1", "a host with a port"],
  ["--decoder-ports 1 70000", '--decoder-ports is "70000", out of range'],
  ["--decoder-hosts --port 1", "--decoder-hosts has no value"],
])("%s is a mistake", ([line, message]) => expect(load(`--connector nixl ${line}`)).rejects.toThrow(message));

test("without a connector, the command exits 2 and lists the choices", async () => {
  const { code, stderr } = await runToEnd(["--prefiller-hosts", "localhost"]);
  expect(code).toBe(2);
  expect(stderr).toMatch(/--connector ascend .*--connector ascend-layerwise .*--connector nixl /s);
});

test("a script's whole command line serves, with a warning for each flag that has no effect", async ({
  own,
}) => {
  const [prefill, decode] = await Promise.all(
    ["prefill", "decode"].map((role) => own(startEngine({ connector: "ascend", role }))),
  );
  const idle = [
    "--max-retries 3",
    "--retry-delay 0.001",
    "--max-waiting-retries 3",
    "--waiting-retry-interval 10",
  ];
  const line = `--connector ascend --prefiller-ports ${prefill.ports.http} --decoder-ports ${decode.ports.http} --workers 1 ${idle.join(" ")}`;
  const proxy = await own(startProxy(`${line} --log-level INFO`.split(" ")));
  await proxy.ready();
  expect((await ask(proxy.url, chat())).isComplete).toBe(true);
  expect(proxy.log().filter(({ msg }) => msg.includes("has no effect"))).toHaveLength(idle.length);
  expect((await load(`${line} --log-level WARNING`)).settings.log_level).toBe("warn");
});

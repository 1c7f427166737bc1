import { mkdtempSync, readdirSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { expect, test } from "vitest";
import { buildFleet } from "../../src/config/fleet.ts";
import { loadServing } from "../../src/config/serving.ts";
import { settings as table } from "../../src/config/settings.ts";
import { root } from "../support/command.ts";

async function load(line, environment = {}) {
  const {
    settings,
    pools: [{ listings, connector }],
  } = await loadServing(table, line.split(" ").filter(Boolean), environment);
  return { ...settings, ...buildFleet(listings, connector) };
}

function fileWith(content) {
  const path = `${mkdtempSync(`${tmpdir()}/pd-proxy-`)}/config.yaml`;
  writeFileSync(path, content);
  return `--config ${path}`;
}

const pair = "--prefill p:1 --decode d:2";

test("the script's flags keep their meaning", async () => {
  const { engines, host, port, connector } = await load(
    "--prefill http://a:1 9000 --prefill http://b:1 NONE --prefill=http://c:1 --decode http://d:2",
  );
  expect([host, port, connector]).toEqual(["127.0.0.1", 8000, "mooncake"]);
  expect(engines.map(({ settings }) => settings.bootstrap_port)).toEqual([
    9000,
    undefined,
    undefined,
    undefined,
  ]);
});

test.each([
  ["p.example:8010", "http://p.example:8010", "p.example"],
  ["HTTP://P.example:8010/", "http://p.example:8010", "p.example"],
  ["https://p.example/v1/", "https://p.example", "p.example"],
  ["[2001:db8::1]:8010/v1", "http://[2001:db8::1]:8010", "2001:db8::1"],
])("%s is an address, with a name that does not depend on its spelling", async (typed, origin, host) => {
  const [engine] = (await load(`--prefill ${typed} --decode d:2`)).engines;
  expect(engine.address).toEqual({ origin, host, basePath: "" });
  expect(engine.name).toBe((await load(`--prefill ${origin} --decode d:2`)).engines[0].name);
});

test("flags outrank variables, which outrank the file", async () => {
  const file = fileWith("port: 1\nidle_timeout: 1\nqueue_timeout: 1\ndecode: [d:2]\nprefill: [unused:1]");
  const environment = { PD_PROXY_PORT: "2", PD_PROXY_IDLE_TIMEOUT: "2.5", PD_PROXY_PREFILL: "a:1 9000, b:1" };
  const loaded = await load(`${file} --port 3`, environment);
  expect(loaded).toMatchObject({ port: 3, idle_timeout: 2.5, queue_timeout: 1 });
  expect(loaded.engines.map(({ address }) => address.host)).toEqual(["a", "b", "d"]);
});

test("the variables of a Kubernetes Service named pd-proxy are ignored", async () => {
  expect(
    (await load(pair, { PD_PROXY_PORT: "tcp://192.0.2.1:80", PD_PROXY_SERVICE_HOST: "192.0.2.1" })).port,
  ).toBe(8000);
});

test("a file opens with no-break spaces, an empty key, a byte order mark, CRLF or as JSON", async () => {
  const expected = await load(pair);
  for (const content of [
    "prefill:\n\u00a0\u00a0- url:\u00a0p:1\n    name:\ndecode: d:2",
    "\ufeffprefill:\r\n  - p:1\r\ndecode: d:2\r\n",
    '{\n\t"prefill": [{"url": "p:1"}],\n\t"decode": ["d:2"]\n}',
  ]) {
    expect(await load(fileWith(content))).toEqual(expected);
  }
});

test.each([
  [
    "prefill:\n  - url: p:1\n    remote_notify_port: 55five",
    /line 3: prefill\[0\]\.remote_notify_port is "55five", not a number/,
  ],
  ["prefill:\n  - url: p:1\n    handshake_port: 1", /line 3: .*Rename it to remote_handshake_port/],
  ["prefill:\n  - name: p", /line 2: prefill\[0\]\.url is missing/],
  ["port: 1\nmaxBodySize: 1", /line 2: .*Rename it to max_body_size/],
  ["\ntp_size: 8", /line 2: .*Indent it/],
  ["connector: nccl", /line 1: connector is "nccl".*one of mooncake, moriio, nixl/],
  ["port: 1\nport: 2", /line 2: .*unique/],
  ["api_key:", /line 1: api_key.* is not a string/],
  [Buffer.from("\ufeffport: 1", "utf16le"), /Save it as UTF-8/],
  [
    "connector: moriio\ndecode: d:2\nprefill:\n  - url: p:1\n    dp_size: 2",
    /line 4: prefill\[0\]\.tp_size is missing/,
  ],
  [
    "connector: moriio\ndecode: d:2\nprefill:\n  - url: p:1\n    tp_size: 1\n    dp_size: 4\n    dp_size_local: 2",
    /remote_hosts is missing/,
  ],
  ["decode: d:2\nprefill:\n  - url: p:1\n    remote_notify_port: 1", /line 4: .*set the connector to moriio/],
])("a file's mistake names its line, key and fix: %j", (content, message) =>
  expect(load(fileWith(content))).rejects.toThrow(message),
);

test.each([
  ["--prefill p:1 70000 --decode d:2", 'bootstrap_port is "70000", out of range'],
  ["--prefill p:1 --decode d 8020", "the HTTP port goes in the URL"],
  ["--connector moriio --prefill p:1 tp_size=4 --decode d:2 tp_size=6", "one divides the other"],
  ["--prefill 8010 --decode d:2", "a port alone"],
  ["--prefill 2001:db8::1:8010 --decode d:2", "without brackets"],
  ["--prefill http:/p:1 --decode d:2", "an engine's address"],
  ["--prefill http://user:hunter2@p:1 --decode d:2", /"http:\/\/…@p:1", with a user name/],
  ["--prefill p:1 --prefill p:2 --decode d:2", "share the bootstrap server"],
  ["--prefill p:1 name=a --decode d:2 name=a", "two engines are named a"],
  ["--connector moriio --prefill 0.0.0.0:1 --decode d:2", "wildcard"],
  [`${pair} --connector nixl --dispatch concurrent`, "only mooncake and moriio can overlap"],
  [`${pair} --connector moriio --transfer-mode read --dispatch concurrent`, "only in write mode"],
  [`${pair} --idle-timeout 0`, "or none"],
  [`${pair} --max-body-size 12parsecs`, "such as 64MiB"],
  [`${pair} --port`, "--port has no value"],
  [`${pair} --kv-connector nixl`, "is a flag of vllm-router or sglang-router. Use --connector."],
  [`${pair} --retry-max-retries 5`, "Remove it: a request gets up to three attempts"],
  [`${pair} --policy cache_aware`, "which is another router's. Write lowest_ttft."],
])("%s is a mistake", (line, message) => expect(load(line)).rejects.toThrow(message));

test("a variable's mistake names the variable", async () => {
  await expect(load(pair, { PD_PROXY_PORT: "http" })).rejects.toThrow('PD_PROXY_PORT is "http"');
  await expect(load(pair, { PD_PROXY_APIKEY: "k" })).rejects.toThrow("Did you mean PD_PROXY_API_KEY?");
  await expect(load(pair, { PD_PROXY_API_KEY: "" })).rejects.toThrow("PD_PROXY_API_KEY is not");
});

const examples = readdirSync(`${root}config`).filter((name) => name.endsWith(".yaml"));
test.each(examples)("the example %s loads without warnings", async (name) => {
  const { pools, warnings } = await loadServing(table, ["--config", `${root}config/${name}`], {});
  expect(warnings).toEqual([]);
  expect(pools.map(({ connector }) => connector.name)).toEqual(
    name === "pools.yaml" ? ["nixl", "plain"] : [name.split(".")[0]],
  );
});

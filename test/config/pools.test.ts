import { expect } from "vitest";
import { loadServing } from "../../src/config/serving.ts";
import { settings } from "../../src/config/settings.ts";
import { configFile } from "../support/pools.ts";
import { test as base } from "../support/stack.ts";

const test = base.extend({
  load: ({ own }, use) =>
    use(async (content, ...args) =>
      loadServing(settings, ["--config", (await own(configFile(content))).path, ...args], {}),
    ),
});

const pair = { prefill: "192.0.2.1:8010", decode: "192.0.2.2:8020" };
const plain = { name: "p", engines: "192.0.2.3:8000" };
const summary = ({ pools }) =>
  pools.map(({ label, connector, settings: { kv_hold_timeout, policy } }) => [
    label,
    connector.name,
    kv_hold_timeout,
    policy,
  ]);

test("top-level settings are every pool's defaults", async ({ load }) => {
  const pools = [
    { name: "a", ...pair },
    { name: "b", connector: "ascend", kv_hold_timeout: 5, policy: "sticky", ...pair },
    plain,
  ];
  expect(
    summary(await load({ connector: "nixl", pools }, "--kv-hold-timeout", "9", "--policy", "round_robin")),
  ).toEqual([
    ["a", "nixl", 9, "round_robin"],
    ["b", "ascend", 5, "sticky"],
    ["p", "plain", undefined, "round_robin"],
  ]);
});

test("top-level engines are a pool, whose connector's settings no other pool takes", async ({ load }) => {
  const content = {
    ...pair,
    kv_hold_timeout: 480,
    dispatch: "concurrent",
    policy: "sticky",
    pools: [{ name: "a", connector: "nixl", ...pair }],
  };
  expect(summary(await load(content))).toEqual([
    [undefined, "mooncake", 480, "sticky"],
    ["a", "nixl", undefined, "sticky"],
  ]);
});

test("a pool may start empty where engines can come later", async ({ load }) => {
  const pools = [
    { name: "a", engines_dns: "plain.invalid:8000" },
    { name: "b", engines_selector: "app=vllm" },
    { name: "c", connector: "moriio", registration_port: 0 },
  ];
  expect((await load({ pools })).pools.map(({ roles }) => roles.join())).toEqual([
    "plain",
    "plain",
    "prefill,decode",
  ]);
  expect((await load({ pools: [{ name: "a", engines: [] }] }, "--admin-port", "0")).pools[0].roles).toEqual([
    "plain",
  ]);
});

test.for([
  [{ pools: { a: plain } }, /line 1: pools is "a map", not a list.*each with a name/],
  [{ pools: ["192.0.2.3:8000"] }, /line 2: pools\[0\] is .*not a map/],
  [{ pools: [{ engines: "192.0.2.3:8000" }] }, /pools\[0\].name is missing/],
  [{ pools: [{ ...plain, name: 'a"b' }] }, /pools\[0\].name is .*letters, digits/],
  [{ pools: [plain, plain] }, /pools\[1\].name is p, which is the name of another pool/],
  [{ ...pair, pools: [{ ...plain, name: "default" }] }, /name of the top-level engines' pool/],
  [{ pools: [{ ...plain, connector: "nixl" }] }, /line 4: pools\[0\].connector is for engines that move KV/],
  [
    { pools: [{ ...plain, ...pair }] },
    /pools\[0\].prefill is for engines that move KV.*\n.*pools\[0\].decode/,
  ],
  [
    { pools: [{ ...plain, engines: "192.0.2.3:8000 remote_port=5" }] },
    /remote_port is not used by a plain engine/,
  ],
  [{ pools: [{ name: "a", prefill: pair.prefill }] }, /The pool a has no decode engine/],
  [{ pools: [{ name: "a", engines: [] }] }, /The pool a has no plain engine. List one under its "engines"/],
  [
    { pools: [{ name: "a", conector: "nixl", ...pair }] },
    /line 3: pools\[0\].conector is not a setting. Rename it to connector/,
  ],
  [{ pools: [{ ...plain, port: 8000 }] }, /pools\[0\].port is a setting of the whole proxy/],
  [
    { pools: [{ name: "a", connector: "nixl", dispatch: "concurrent", ...pair }] },
    /line 4: pools\[0\].dispatch is concurrent/,
  ],
  [
    { pools: [{ name: "a", ...pair, decode: { url: pair.decode, dp_size: 0 } }] },
    /line 6: pools\[0\].decode\[0\].dp_size is 0/,
  ],
  [{ pool: [plain] }, /pool is not a setting. Rename it to pools/],
  [{ engines: plain.engines }, /engines is a setting of one pool/],
  [
    { pools: ["a", "b"].map((name) => ({ name, connector: "moriio", registration_port: 36367 })) },
    /a and b have the same registration_port/,
  ],
  ["pools: &all\n  - name: a\n    pools: *all\n", /pools\[0\].pools is not a setting/],
])("%j is refused with its place and its fix", async ([content, message], { load }) => {
  await expect(load(content)).rejects.toThrow(message);
});

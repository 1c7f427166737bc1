import Ajv from "ajv";
import { describe, expect, test } from "vitest";
import { kvTransferParamsJsonSchema, validateKvTransferParams } from "../../src/index.ts";
import { damagedLegs, peer, soundLegs } from "../support/legs.ts";

const check = (changes, options = {}) =>
  validateKvTransferParams({ ...peer, ...changes }, { connector: "moriio", ...options });
const advice = (changes, options = {}) =>
  check(changes, options)
    .problems.map(({ message }) => message)
    .join("\n");

describe("each mistake has its own advice", () => {
  test.each([
    [{ remote_host: undefined }, "remote_host is missing. Add it"],
    [{ remote_host: null }, "is null, which the engine cannot use"],
    [{ remote_host: "" }, "empty"],
    ...["0.0.0.0", "::", "[::]", "*"].map((remote_host) => [{ remote_host }, "a wildcard"]),
    [{ remote_host: "http://p.example:8000/v1" }, 'a URL. Send the host alone: "p.example"'],
    [{ remote_host: "192.0.2.1:6301" }, 'a host with a port. Send the host alone: "192.0.2.1"'],
    [{ remote_host: "[2001:db8::1]" }, 'in brackets. Send the host alone: "2001:db8::1"'],
    [{ remote_host: "a,b" }, "a list"],
    [{ remote_host: "192.0.2.256" }, "not a host name or IP address"],
    [
      { remote_host: "host:192.0.2.1,handshake:6301,notify:61005" },
      '"remote_host": "192.0.2.1", "remote_handshake_port": 6301, "remote_notify_port": 61005',
    ],
    [{ remote_notify_port: "55five" }, "not a number"],
    [{ remote_notify_port: 0 }, "any free port"],
    [{ remote_notify_port: 70000 }, "out of range"],
    [{ remote_notify_port: true }, "a boolean"],
    [{ remote_notify_port: "tcp://host:5555" }, "an address. Send the port alone: 5555."],
    [{ remote_notify_port: 6301 }, "different from remote_handshake_port"],
    [{ remote_host: undefined, remoteHost: "h" }, "Rename it to remote_host."],
    [{ remote_host: undefined, remote_bootstrap_addr: "http://h:1" }, "belongs to mooncake"],
    [{ tp_size: "8" }, "without quotes: 8"],
    [{ tp_size: 0 }, "from 1 to 1024"],
    [{ tp_size: 2, remote_tp_size: 4 }, "equal to tp_size"],
    [{ remote_dp_size: 2 }, "tp_size is missing"],
    [{ remote_dp_rank: 2, remote_dp_size: 2, tp_size: 1 }, "below remote_dp_size, 2"],
    [{ remote_hosts: "a,b" }, 'Send an array: ["a","b"]'],
    [{ remote_hosts: ["a", "b"], remote_dp_size: 6, remote_dp_size_local: 2, tp_size: 1 }, "3 host(s)"],
    [{ remote_notify_port: 65535, tp_size: 8 }, "8 workers"],
    [{ do_remote_prefill: "false" }, "any string for true"],
  ])("%j", (changes, expected) => expect(advice(changes)).toContain(expected));
});

test.each([
  [{ handshake_port: 1 }, "Rename it to remote_handshake_port"],
  [{ REMOTE_NOTIFY_PORT: 1 }, "Rename it to remote_notify_port"],
  [{ remote_notfy_port: 1 }, "Rename it to remote_notify_port"],
  [{ dp_size: 1 }, "Rename it to remote_dp_size."],
  [{ remote_port: 5600 }, "belongs to nixl"],
])("%j, which the engine ignores, is a warning", (changes, expected) => {
  expect(check(changes)).toMatchObject({
    valid: true,
    warnings: [{ message: expect.stringContaining(expected) }],
  });
});

test.each([
  {},
  { remote_host: "2001:db8::1" },
  { remote_host: "p_0.ns.svc." },
  { remote_notify_port: 65535 },
  { remote_port: null, "lmcache.tag": 1 },
])("%j is sound", (changes) => expect(check(changes).problems).toEqual([]));

test("every problem is reported at once, with its path, value, expectation and fix", () => {
  const { problems } = check({
    remote_host: "",
    remote_handshake_port: "55five",
    remote_notify_port: undefined,
    remote_dp_rank: 3,
  });
  expect(problems.map(({ path, got }) => [path.split(".")[1], got])).toEqual([
    ["remote_host", ""],
    ["remote_handshake_port", "55five"],
    ["remote_notify_port", null],
    ["remote_dp_rank", 3],
  ]);
  for (const { expected, fix } of problems) expect(expected && fix).toBeTruthy();
});

test("a long value is not echoed whole", () => {
  expect(
    JSON.stringify(check({ remote_host: "x".repeat(1e6), tp_size: Array(1e5).fill(1) })).length,
  ).toBeLessThan(3000);
});

describe("an address in the request id", () => {
  const idWith = (address) =>
    `chatcmpl-___prefill_addr_${address}___decode_addr_${address}_${"0".repeat(32)}`;
  const address = "host:192.0.2.1,handshake:6301,notify:61005";
  const { decode } = soundLegs.moriio;
  const keyless = {
    ...decode,
    remote_host: null,
    remote_handshake_port: undefined,
    remote_notify_port: undefined,
  };

  test("stands in for the three keys", () =>
    expect(check(keyless, { requestId: idWith(address) }).valid).toBe(true));
  test("must agree with the keys", () =>
    expect(advice({ ...decode, remote_host: "h" }, { requestId: idWith(address) })).toContain(
      "Make them equal",
    ));
  test.each(["host:h,handshake:6301", "host:,handshake:1,notify:2", "host:h,handshake:x,notify:2"])(
    "%s is refused even with sound keys",
    (bad) => {
      expect(check(decode, { requestId: idWith(bad) }).problems[0].path).toMatch(/^request_id\./);
    },
  );
  test("that the engine's pattern misses is refused", () => {
    expect(check(soundLegs.moriio.prefill, { requestId: `${idWith(address)}_0` }).valid).toBe(false);
  });
});

test("a peer's address is told what a leg would still need", () => {
  expect(check({}).stillNeeded.decode).toEqual(["do_remote_prefill", "transfer_id"]);
});

describe.each(Object.keys(soundLegs))("the JSON Schema of %s", (connector) => {
  test.each(["prefill", "decode"])("agrees with the validator on each key of a %s leg", (leg) => {
    const options = { connector, leg, transferMode: "read" };
    const accepts = new Ajv({ strict: false }).compile(kvTransferParamsJsonSchema(options));
    expect(accepts(soundLegs[connector][leg])).toBe(true);
    for (const { key, params } of damagedLegs(connector, leg)) {
      const { valid, problems } = validateKvTransferParams(params, options);
      const isBetweenKeys = problems.some(
        ({ path, fix }) => !path.endsWith(key) || /Rank|lower base|node/.test(fix),
      );
      if (!isBetweenKeys && !key.startsWith("do_"))
        expect([key, params[key], accepts(params)]).toEqual([key, params[key], valid]);
    }
  });
});

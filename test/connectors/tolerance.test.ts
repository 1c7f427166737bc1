// The validator refuses only what an engine cannot use.

import { describe, expect, test } from "vitest";
import { validateKvTransferParams } from "../../src/index.ts";
import { runToEnd } from "../support/command.ts";
import { soundLegs } from "../support/legs.ts";
import { routerLegs } from "../support/router-legs.ts";

const pathsIn = (found) => found.map(({ path }) => path.replace("kv_transfer_params.", ""));

test.for(routerLegs)(
  "the $connector $mode $leg leg of $sender passes",
  ({ params, mode, sender, ...options }) => {
    const newest = options.connector === "sglang" ? "1.0.1" : "0.36.0";
    for (const engineVersion of [undefined, newest]) {
      expect(
        validateKvTransferParams(params, { ...options, transferMode: mode, engineVersion }).problems,
      ).toEqual([]);
    }
  },
);

describe("what only some releases can use", () => {
  const { decode } = soundLegs.nixl;
  const bare = { ...soundLegs.moriio.prefill, remote_host: null };

  test.for([
    ["nixl", { ...decode, remote_block_ids: [1, 2] }, "remote_block_ids", "0.17.1", "0.18.0"],
    ["moriio", { ...soundLegs.moriio.decode, remote_block_ids: [1] }, "remote_block_ids", "0.29.0", "0.30.0"],
    [
      "nixl",
      { ...decode, remote_block_ids: [1], remote_request_id: undefined },
      "remote_request_id",
      "0.12.0",
      "0.13.0",
    ],
    ["moriio", bare, "remote_host", "0.31.0", "0.30.0"],
  ])("%s: %j passes on one, fails on the next, and is a warning on an unknown one", (row) => {
    const [connector, params, key, usableOn, unusableOn] = row;
    const on = (engineVersion) => {
      const result = validateKvTransferParams(params, { connector, transferMode: "read", engineVersion });
      return [pathsIn(result.problems), pathsIn(result.warnings)];
    };
    expect(on(usableOn)).toEqual([[], []]);
    expect(on(unusableOn)).toEqual([[key], []]);
    expect(on(undefined)).toEqual([[], expect.arrayContaining([key])]);
  });

  test("MoRIIO's keys alone are refused for a release that reads only the request id", () => {
    const { problems } = validateKvTransferParams(soundLegs.moriio.prefill, {
      connector: "moriio",
      engineVersion: "0.23.0",
    });
    expect(problems).toMatchObject([{ path: "request_id", fix: expect.stringContaining("Upgrade") }]);
  });

  test("a push leg without transfer_id is a warning from vLLM 0.36", () => {
    const on = (engineVersion) => validateKvTransferParams(decode, { connector: "nixl-push", engineVersion });
    expect([on("0.35.0"), on("0.36.0")]).toMatchObject([
      { valid: true, warnings: [] },
      { valid: true, warnings: [{ path: "kv_transfer_params.transfer_id" }] },
    ]);
  });
});

test.for([
  ["nixl", { remote_host: "0.0.0.0", remote_port: 1 }, "VLLM_NIXL_SIDE_CHANNEL_HOST"],
  ["ascend", { remote_host: "0.0.0.0", remote_port: 1 }, "VLLM_HOST_IP"],
  ["moriio", { ...soundLegs.moriio.decode, remote_host: "0.0.0.0" }, "VLLM_HOST_IP"],
  ["sglang", { bootstrap_host: "0.0.0.0", bootstrap_room: 1 }, undefined],
])("the fix for a wildcard under %s names no other connector's variable", ([connector, params, variable]) => {
  const [{ fix }] = validateKvTransferParams(params, { connector }).problems;
  expect(/VLLM_\w+/.exec(fix)?.[0]).toBe(variable);
});

describe.concurrent("validate", () => {
  const dict =
    "{'do_remote_prefill': True, 'do_remote_decode': False, 'remote_block_ids': ([1, 2],), 'remote_engine_id': \"it's\", " +
    "'remote_request_id': 'a\\'b\"c\\x01', 'remote_host': '192.0.2.1', 'remote_port': 5600, 'tp_size': 1, 'x': None}";
  const validate = (input, ...flags) => runToEnd(["validate", "--connector", "nixl", ...flags], { input });

  test.for([
    dict,
    `(EngineCore pid=7) DEBUG [nixl.py:1] opts={'a': 1}, kv_transfer_params=${dict}, more={'b': 2}\n`,
    `WARNING Got invalid KVTransferParams: ${dict}. This request will not utilize KVTransfer`,
    `{'prompt': 'Hi', 'kv_transfer_params': ${dict}}`,
  ])("reads %s", async (input) => {
    expect(await validate(input)).toMatchObject({ code: 0, stdout: "This is a sound nixl decode leg." });
  });

  test("finds a problem in a dict, and the place where one is cut short", async () => {
    expect((await validate(dict.replace("5600", "5600.0"))).stdout).toContain("reads as a float");
    expect(await validate(dict.slice(0, 60))).toMatchObject({
      code: 1,
      stdout: expect.stringContaining("line 1"),
    });
  });

  test("prints a warning and exits 0, unless --engine-version makes it a problem", async () => {
    const flat = dict.replace("([1, 2],)", "[1, 2]");
    expect(await validate(flat)).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/Warning: .*flat list.*from vLLM 0.18/),
    });
    expect((await validate(flat, "--engine-version", "0.36.0")).code).toBe(1);
  });
});

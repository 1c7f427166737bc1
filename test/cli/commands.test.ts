import { describe, expect } from "vitest";
import { answerTo } from "../../src/simulator/model.ts";
import { ask, chat } from "../support/client.ts";
import { runToEnd, startProxy, until } from "../support/command.ts";
import { peer, soundLegs } from "../support/legs.ts";
import { test } from "../support/stack.ts";

const validate = (input, ...flags) =>
  runToEnd(["validate", "--connector", "moriio", ...flags], {
    input: typeof input === "string" ? input : JSON.stringify(input),
  });

describe.concurrent("the command", () => {
  test("demo prints a good and a malformed request that do what it says", async ({ own }) => {
    const demo = await own(startProxy(["demo"]));
    await demo.ready();
    await until(() => demo.lines.filter((line) => line.startsWith("  curl")).length === 2);
    const send = async (line) => {
      const [, url, body] = /^ {2}curl -gs (\S+) .* -d '(.*)'$/.exec(line);
      return (await ask(url, body, { path: "" })).json;
    };
    const [good, malformed] = await Promise.all(
      demo.lines.filter((line) => line.startsWith("  curl")).map(send),
    );
    expect(good.choices[0].message.content).toBe(answerTo(chat()));
    expect(malformed.error.code).toBe("invalid_kv_transfer_params");
  });

  test("validate passes a sound leg, bare or in a request", async () => {
    const { decode } = soundLegs.moriio;
    for (const input of [
      `\ufeff${JSON.stringify(decode, null, 2)}\r\n`,
      chat("Hi", { kv_transfer_params: decode }),
    ]) {
      expect(await validate(input)).toMatchObject({ code: 0, stdout: "This is a sound moriio decode leg." });
    }
  });

  test("validate lists what a peer's address would still need", async () => {
    expect(await validate(peer)).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("would also need: do_remote_prefill, transfer_id"),
    });
  });

  test("validate exits 1 with every problem, as JSON too", async () => {
    const { code, stdout } = await validate(
      { ...soundLegs.moriio.decode, remote_host: "", remote_block_ids: null },
      "--json",
      "--transfer-mode",
      "read",
    );
    expect([code, JSON.parse(stdout).problems.map(({ path }) => path)]).toEqual([
      1,
      ["kv_transfer_params.remote_host", "kv_transfer_params.remote_block_ids"],
    ]);
  });

  test("validate takes --leg and --request-id, and places a syntax error", async () => {
    expect((await validate(soundLegs.moriio.decode, "--leg", "prefill")).stdout).toContain(
      "can crash a prefill engine",
    );
    expect(
      (await validate(soundLegs.moriio.decode, "--request-id", "___prefill_addr_x___decode_addr_")).stdout,
    ).toContain("request_id.host");
    expect(await validate('{\n "a": True}')).toMatchObject({
      code: 1,
      stdout: expect.stringContaining("line 2, column 7"),
    });
  });

  test.for([
    [[], "Add one with --prefill URL"],
    [["validate"], "--connector is missing"],
    [["guard", "--connector", "nixl", "--engine", "127.0.0.1:1"], "--leg is missing"],
    [["--prefil", "x"], "Did you mean --prefill?"],
    [
      ["--host", "0.0.0.0", "--prefill", "127.0.0.1:1", "--decode", "127.0.0.1:2"],
      /--api-key.*--allow-anonymous/,
    ],
  ])("%j exits 2 and names the fix", async ([args, words]) => {
    const { code, stderr } = await runToEnd(args, { env: { OPENAI_API_KEY: "k" } });
    expect(code).toBe(2);
    expect(stderr).toMatch(words);
  });

  test("has help and a version", async () => {
    expect(await runToEnd(["--help"])).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("--first-token-timeout SECONDS"),
    });
    expect((await runToEnd(["--version"])).stdout).toMatch(/^\d+\.\d+\.\d+$/);
  });
});

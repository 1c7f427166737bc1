// `pd-proxy doctor` on simulated fleets.

import { describe, expect } from "vitest";
import { BlockSizeEvidence } from "../../src/fleet/block-size.ts";
import { EngineMetrics } from "../../src/fleet/engine-metrics.ts";
import { ask, chat } from "../support/client.ts";
import { freePort, launch, runToEnd, startProxy, until } from "../support/command.ts";
import { replyWith, withParams } from "../support/injected-faults.ts";
import { startEngine, test } from "../support/stack.ts";

async function startPair(own, connector, both = {}, prefillOnly = {}, decodeOnly = {}) {
  const options = {
    connector,
    version: ["moriio", "nixl-push"].includes(connector) ? "0.24.0" : "0.23.0",
    ...both,
  };
  const prefill = await own(startEngine({ ...options, role: "prefill", ...prefillOnly }));
  const decode = await own(startEngine({ ...options, role: "decode", ...decodeOnly }));
  const flags = ["--connector", connector, "--prefill", ...prefill.words, "--decode", ...decode.words];
  return { prefill, decode, flags };
}

async function doctor(flags, env = {}) {
  const { code, stdout } = await runToEnd(["doctor", "--json", "--first-token-timeout", "4", ...flags], {
    env,
  });
  const report = JSON.parse(stdout);
  const faults = report.findings.filter(({ severity }) => severity !== "note");
  return {
    ...report,
    code,
    stdout,
    faults,
    codes: faults.map((fault) => fault.code),
    states: report.links.map(({ state }) => state),
  };
}

describe.concurrent("doctor", () => {
  test("prints progress, every link of 8 and 8 engines, and what it could not see", async ({ own }) => {
    const pairs = await Promise.all(Array.from({ length: 8 }, () => startPair(own, "mooncake")));
    const { code, stdout, stderr } = await runToEnd(["doctor", ...pairs.flatMap(({ flags }) => flags)]);
    expect([code, stdout.match(/proven/g).length, stderr.match(/→/g).length]).toEqual([0, 64, 64]);
    expect(stdout).toMatch(/unknown: the address that it advertises.*No fault found/s);
    for (const { prefill } of pairs) expect(prefill.pinned.size).toBe(0);
  });

  test.for(["moriio", "nixl-push", "ascend-layerwise", "sglang"])(
    "passes a sound %s pair, and shows no key",
    async (connector, { own }) => {
      const { flags } = await startPair(own, connector, { apiKey: "s3cret", devMode: true });
      const result = await doctor(flags, { OPENAI_API_KEY: "s3cret" });
      expect(result).toMatchObject({ code: 0, ok: true, codes: [], states: ["proven"] });
      expect(result.stdout).not.toContain("s3cret");
    },
  );

  test("sends P2P NCCL no check without --probe, and probes its ports", async ({ own }) => {
    const { prefill, decode, flags } = await startPair(own, "p2p-nccl", { version: "0.13.0" });
    expect(await doctor(flags)).toMatchObject({ code: 0, codes: ["link_check_withheld"] });
    const wrongPort = await doctor([...flags, `remote_port=${await freePort()}`]);
    expect([wrongPort.code, wrongPort.codes[0], prefill.legs, decode.legs]).toEqual([
      1,
      "side_channel_closed",
      [],
      [],
    ]);
    expect(await doctor([...flags, "--probe"])).toMatchObject({ code: 0, states: ["proven"] });
  });

  test("finds swapped Mooncake URLs without crashing an engine", async ({ own }) => {
    for (const [both, decodeOnly] of [
      [{}, { host: "127.0.0.8" }],
      [{ devMode: true }, {}],
    ]) {
      const { prefill, decode } = await startPair(own, "mooncake", both, {}, decodeOnly);
      const result = await doctor([
        "--prefill",
        decode.url,
        String(prefill.ports.bootstrap),
        "--decode",
        prefill.url,
      ]);
      expect(result).toMatchObject({ code: 1, codes: expect.arrayContaining(["roles_misassigned"]) });
      expect([prefill.legs, decode.legs]).toEqual([[], []]);
    }
  });

  test.for([
    [
      "connector_mismatch",
      "--connector ascend-layerwise",
      "ascend-layerwise",
      { devMode: true },
      {},
      ["--connector", "ascend"],
    ],
    ["connector_mismatch", "--transfer-mode read", "moriio", { devMode: true, mode: "read" }, {}, []],
    ["engine_key_refused", "OPENAI_API_KEY", "nixl", { apiKey: "k" }, {}, []],
    ["no_pair", "--served-model-name", "nixl", {}, { models: ["other"] }, []],
    ["nixl_engines_differ", "one image", "nixl", {}, { version: "0.24.0" }, []],
    ["block_sizes_differ", "--block-size", "mooncake", {}, { blockSize: 64 }, []],
    ["version_fault", "vLLM 0.13", "p2p-nccl", { version: "0.15.0" }, {}, []],
    [
      "decode_address_unreachable",
      "export VLLM_HOST_IP=",
      "mooncake",
      {},
      { advertisedHost: "127.0.0.9" },
      [],
    ],
    [
      "mooncake_ipv6_off",
      "MC_USE_IPV6=1` and Mooncake 0.3.8",
      "ascend",
      { version: "0.11.0", advertisedHost: "::1", cachesPrefixes: true },
      {},
      [],
    ],
  ])("names %s, and %s as its fix", async ([code, fix, connector, both, decodeOnly, more], { own }) => {
    const { flags, decode } = await startPair(own, connector, both, {}, decodeOnly);
    const result = await doctor([...flags, ...more]);
    expect([result.code, result.faults[0], decode.crashes]).toMatchObject([
      1,
      { code, fix: expect.stringContaining(fix) },
      [],
    ]);
  });

  test("names the key that makes a MoRIIO prefill's reply unusable", async ({ own }) => {
    const { prefill, decode, flags } = await startPair(own, "moriio");
    prefill.misbehave = () => withParams({ remote_handshake_port: "tcp://host:5555" });
    const { faults } = await doctor(flags);
    expect([faults[0].evidence[0], decode.legs]).toEqual([
      expect.stringMatching(/remote_handshake_port.*port alone: 5555/),
      [],
    ]);
  });

  test("ends on engines that are down, silent or stuck, and sends a stuck Mooncake engine no leg", async ({
    own,
  }) => {
    const pairs = await Promise.all([0, 1].map(() => startPair(own, "mooncake")));
    pairs[0].prefill.isFrozen = true;
    pairs[0].decode.kill();
    pairs[1].decode.core.pause();
    const { code, codes } = await doctor(pairs.flatMap(({ flags }) => flags));
    expect([code, codes.sort()]).toEqual([1, ["engine_unusable", "engine_unusable", "link_unverified"]]);
    expect([pairs[1].decode.pings.length, pairs[1].decode.legs]).toEqual([1, []]);
  });

  test("tells a restart under a fixed engine_id from a wrong address", async ({ own }) => {
    const { prefill, flags } = await startPair(
      own,
      "mooncake",
      {},
      { fixedEngineId: "p0", host: "127.0.0.10" },
    );
    const proxy = await own(startProxy(flags));
    await ask(proxy.url, chat());
    prefill.kill();
    delete prefill.ports.worker;
    await prefill.start();
    const { faults } = await doctor(flags);
    expect(faults).toMatchObject([
      { code: "prefill_restarted_under_fixed_id", fix: expect.not.stringContaining("VLLM_HOST_IP") },
    ]);
  });

  test.for([
    ["mooncake", 528, 32_768],
    ["nixl", 1056, 4096],
    ["moriio", 400, 1024],
  ])(
    "narrows a stale block size under %s to within 10%% of %s",
    async ([connector, blockSize, contextLength], { own }) => {
      const stale = {
        version: connector === "moriio" ? "0.24.0" : "0.21.0",
        blockSize,
        labelledBlockSize: 16,
        contextLength,
        cachesPrefixes: connector === "mooncake",
      };
      const { engines, codes } = await doctor((await startPair(own, connector, stale)).flags);
      const { min, max, metric_is_stale } = engines[0].block_size;
      expect([min <= blockSize && blockSize <= max && max <= 1.1 * min, metric_is_stale]).toEqual([
        true,
        true,
      ]);
      expect(codes).toContain("block_size_metric_stale");
    },
  );

  test("keeps an engine's words as text", async ({ own }) => {
    const { prefill, flags } = await startPair(own, "nixl", { version: "\u001b[2J`rm`" });
    prefill.misbehave = () => replyWith(500, { error: { message: "\u001b]0;x\u0007\nERROR forged" } });
    const { stdout } = await runToEnd(["doctor", ...flags]);
    expect([stdout.includes("\u001b"), /^ERROR forged/m.test(stdout), stdout.includes("forged")]).toEqual([
      false,
      false,
      true,
    ]);
  });

  test.for([
    ["wrong-interface", /decode-1.*export VLLM_HOST_IP=/s],
    ["ascend-ipv6", /KV did not arrive.*MC_USE_IPV6=1` and Mooncake 0\.3\.8.*IPv4/s],
    ["p2p-nccl-ipv6", /No such device.*no IPv6.*IPv4 VLLM_HOST_IP.*another connector/s],
    ["moriio-peer", /does not embed a peer zmq_address.*remote_host as a bare host.*remote_host is ""/s],
    ["stale-block-size", /true block size is 528 tokens, according to.*is stale/s],
  ])("demo --fault %s shows the fault and its fix", async ([name, pattern], { own }) => {
    const run = launch(["demo", "--port", "0", "--fault", name]);
    await own({ kill: () => run.child.kill("SIGKILL") });
    await until(() => run.lines.some((line) => line.includes("is serving")), "the demo", 25_000);
    expect(run.lines.join("\n")).toMatch(pattern);
  });
});

test("a metric's labels are read in any order, with commas and quotes in their values", () => {
  const text =
    'a_info_created 9\na_info{x="[1, 2]",y="a \\"b\\"}",block_size="None",engine="0"} 1.0\r\na_info{engine="1"} 2e0 17';
  const metrics = new EngineMetrics(text);
  expect(metrics.samples("a_info")).toMatchObject([
    { labels: { x: "[1, 2]", block_size: "None" }, value: 1 },
    { value: 2 },
  ]);
  expect([metrics.sum("a_info"), metrics.sum("a_info", { engine: "1" }), metrics.sum("b")]).toEqual([
    3,
    2,
    undefined,
  ]);
});

test("block ids bound the size, allowing for a prompt's last token being left out", () => {
  const evidence = new BlockSizeEvidence();
  evidence.count({ ids: 16, leastTokens: 8192, mostTokens: 8192 });
  expect(evidence.best).toEqual({ min: 512, max: 546, source: "block_ids" });
  evidence.count({ ids: 16, leastTokens: 8448, mostTokens: 8449 });
  expect(evidence.best).toMatchObject({ min: 528, max: 546 });
});

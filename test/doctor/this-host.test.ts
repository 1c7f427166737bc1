import { describe, expect, test } from "vitest";
import { inOrder } from "../../src/doctor/finding.ts";
import { checkHost } from "../../src/doctor/host/check.ts";
import { isServer, readLaunch } from "../../src/doctor/host/launch.ts";
import { findEngines } from "../../src/doctor/host/processes.ts";
import { idleEngine, transferConfig } from "../network/engine-process.ts";
import { runToEnd } from "../support/command.ts";

const [kv, management, kv6] = ["192.0.2.20", "198.51.100.20", "2001:db8::20"];
const twoInterfaces = {
  interfaces: [
    { name: "kv0", address: kv },
    { name: "kv0", address: kv6 },
    { name: "mgmt0", address: management },
  ],
  defaultSource: management,
  peer: "192.0.2.10",
  facing: kv,
};
const ipv6Peer = { peer: "2001:db8::10", facing: kv6 };

async function findingsFor(connector, variables, network = {}, launch = {}) {
  const engine = { pid: 7, connector, variables, isDecode: false, isInOtherNetwork: false, ...launch };
  return inOrder((await checkHost({ ...twoInterfaces, ...network }, [engine])).findings);
}

describe("the verdict on an address", () => {
  // biome-ignore format: one case a line
  test.each([
    ["mooncake", {}, {}, ["error wrong_interface"], `export VLLM_HOST_IP=${kv}`],
    ["mooncake", { VLLM_HOST_IP: "" }, {}, ["error wrong_interface"], `export VLLM_HOST_IP=${kv}`],
    ["mooncake", { VLLM_HOST_IP: kv }, {}, [], ""],
    ["mooncake", { VLLM_HOST_IP: kv, HOST_IP: management }, {}, [], ""],
    ["mooncake", { VLLM_HOST_IP: management }, {}, ["warning address_on_other_network"], `=${kv}`],
    ["mooncake", { VLLM_HOST_IP: "203.0.113.5" }, {}, ["error address_not_local"], `=${kv}`],
    ["mooncake", { VLLM_HOST_IP: `${kv}\r` }, {}, ["error address_not_local"], `=${kv}\``],
    ["mooncake", { VLLM_HOST_IP: `${kv}:8000` }, {}, ["error address_not_local"], `=${kv}\``],
    ["mooncake", { VLLM_HOST_IP: "127.0.0.1" }, {}, ["error address_only_local"], `=${kv}`],
    ["mooncake", { VLLM_HOST_IP: "0.0.0.0" }, {}, ["error address_only_local"], `=${kv}`],
    ["mooncake", { HOST_IP: kv }, {}, ["warning variable_ignored", "error wrong_interface"], `VLLM_HOST_IP=${kv}`],
    ["mooncake", { MC_TCP_BIND_ADDRESS: kv }, { defaultSource: kv }, ["note variable_ignored"], `VLLM_HOST_IP=${kv}`],
    ["mooncake", {}, { defaultSource: undefined }, ["error no_default_route"], `=${kv}`],
    ["mooncake", {}, { facing: undefined }, ["error no_route_to_peer"], "--peer"],
    ["mooncake", {}, { peer: kv }, ["note peer_is_this_host"], "--peer"],
    ["mooncake", {}, ipv6Peer, ["warning peer_needs_ipv4"], "IPv4 address"],
    ["mooncake", { VLLM_HOST_IP: kv, MC_USE_IPV6: "0" }, {}, ["error mooncake_ipv4_off"], "unset MC_USE_IPV6"],
    ["mooncake", undefined, {}, ["warning engine_environment_unreadable", "warning wrong_interface"], `=${kv}`],
    ["moriio", { VLLM_HOST_IP: kv6 }, {}, ["error connector_lacks_ipv6", "warning address_on_other_network"], `=${kv}`],
    ["p2p-nccl", { VLLM_HOST_IP: kv6 }, ipv6Peer, ["error p2p_nccl_ipv6"], "=<an IPv4 address>"],
    ["ascend", { VLLM_HOST_IP: kv6 }, ipv6Peer, ["error mooncake_ipv6_off"], "MC_USE_IPV6=1"],
    ["ascend", { VLLM_HOST_IP: "2001:DB8:0::20", MC_USE_IPV6: "1" }, ipv6Peer, [], ""],
    ["ascend", {}, ipv6Peer, ["error wrong_interface", "error mooncake_ipv6_off"], "MC_USE_IPV6=1"],
    ["nixl", { VLLM_HOST_IP: kv }, {}, ["warning variable_ignored", "error address_only_local"], `export VLLM_NIXL_SIDE_CHANNEL_HOST=${kv}`],
    ["nixl", { VLLM_NIXL_SIDE_CHANNEL_HOST: kv6 }, ipv6Peer, [], ""],
    ["nixl", { VLLM_NIXL_SIDE_CHANNEL_HOST: `[${kv6}]` }, ipv6Peer, ["error address_not_local"], `=${kv6}\``],
    ["sglang", {}, {}, ["error wrong_interface"], `export SGLANG_HOST_IP=${kv}`],
    ["sglang", { HOST_IP: kv }, {}, [], ""],
    ["sglang", { SGLANG_LOCAL_IP_NIC: "kv0" }, {}, [], ""],
    [undefined, { VLLM_HOST_IP: kv }, {}, ["note connector_unknown"], "--connector"],
  ])("%s with %j and %j", async (connector, variables, network, expected, advice) => {
    const findings = await findingsFor(connector, variables, network);
    expect(findings.map(({ severity, code }) => `${severity} ${code}`)).toEqual(expected);
    expect(findings.at(-1)?.fix ?? "").toContain(advice);
  });

  test("MoRIIO's host_ip outranks the variable, so the fix changes host_ip", async () => {
    const [{ fix }] = await findingsFor("moriio", { VLLM_HOST_IP: kv }, {}, { hostIp: "127.0.0.1" });
    expect(fix).toContain(`"host_ip": "${kv}"`);
  });

  test("a NIXL decode engine may keep localhost, but not in push mode", async () => {
    expect(await findingsFor("nixl", {}, {}, { isDecode: true })).toMatchObject([{ severity: "note" }]);
    expect(await findingsFor("nixl-push", {}, {}, { isDecode: true })).toMatchObject([{ severity: "error" }]);
  });

  test("with no engine, the answer may be for the wrong network", async () => {
    const { findings } = await checkHost(twoInterfaces, [], "mooncake");
    expect(findings.map(({ code }) => code)).toEqual(["no_engine_process", "wrong_interface"]);
    expect(findings[0].message).toContain("may be for the wrong network");
  });
});

describe("engines' processes", () => {
  test.each([
    ["/usr/bin/python3.12 /usr/local/bin/vllm serve m", true],
    ["python -u -m vllm.entrypoints.openai.api_server --model m", true],
    ["python3 -m sglang.launch_server --model-path m", true],
    ["python3 /usr/local/bin/vllm bench serve", false],
    ["sudo vllm serve m", false],
    ["docker run image vllm serve m", false],
    ["tail -f vllm.entrypoints.log", false],
  ])("is `%s` an engine?", (line, expected) => expect(isServer(line.split(" "))).toBe(expected));

  test.each([
    [['--kv-transfer-config={"kv_connector": "NixlPushConnector"}'], "nixl-push"],
    [["--kv-transfer-config.kv_connector", "MoRIIOConnector"], "moriio"],
    [transferConfig("MultiConnector", { connectors: [{ kv_connector: "NixlConnector" }] }), "nixl"],
    [
      transferConfig("MooncakeConnector", { kv_connector_module_path: "vllm_ascend.distributed.x" }),
      "ascend",
    ],
    [transferConfig("MooncakeStoreConnector"), undefined],
  ])("the connector in %j", (args, connector) => {
    expect(readLaunch(["vllm", "serve", ...args]).connector).toBe(connector);
  });

  test("each engine is found once, by its launcher and not its workers or forks", async () => {
    const script = `exec 3<&0
      (exec -c -a VLLM::EngineCore cat <&3) & worker=$!
      (read line <&3) &
      echo $worker $!; wait`;
    const first = await idleEngine([], { script, env: { VLLM_HOST_IP: "127.0.0.2", HF_TOKEN: "secret" } });
    const second = await idleEngine([], { env: { VLLM_HOST_IP: "127.0.0.3" } });
    const ours = [first.pid, second.pid, ...first.printed.split(" ").map(Number)];
    const found = (await findEngines()).filter(({ pid }) => ours.includes(pid));
    expect(found).toHaveLength(2);
    expect(Object.fromEntries(found.map(({ pid, variables }) => [pid, variables]))).toEqual({
      [first.pid]: { VLLM_HOST_IP: "127.0.0.2" },
      [second.pid]: { VLLM_HOST_IP: "127.0.0.3" },
    });
  });
});

describe.concurrent("the command", () => {
  const doctor = ["doctor", "--this-host", "--peer", "http://127.0.0.1:8010"];

  test("reads the engine's variable and not the shell's, and shows no secret or escape code", {
    concurrent: false,
  }, async () => {
    const { pid } = await idleEngine(["--api-key", "secret", ...transferConfig("MooncakeConnector")], {
      env: { VLLM_HOST_IP: "\x1b[2J$(reboot)", HF_TOKEN: "secret" },
    });
    const [text, json] = await Promise.all(
      [[], ["--json"]].map((flags) =>
        runToEnd([...doctor, "--pid", String(pid), ...flags], { env: { VLLM_HOST_IP: "127.0.0.1" } }),
      ),
    );
    expect([text.code, json.code]).toEqual([1, 1]);
    expect(text.stdout).toMatch(/lo +127\.0\.0\.1 .*faces the peer/);
    expect(text.stdout + json.stdout).not.toContain("secret");
    expect(text.stdout).not.toContain("\x1b");
    const { engines, findings } = JSON.parse(json.stdout);
    expect(engines).toMatchObject([{ pid, connector: "mooncake", source: "VLLM_HOST_IP" }]);
    expect(findings[0].code).toBe("address_not_local");
    expect(findings[0].fix).not.toContain("reboot");
  });

  test.each([
    [["doctor", "--this-host"], "--peer is missing"],
    [[...doctor, "--connector", "nccl"], "p2p-nccl"],
    [[...doctor, "--pid", "4194304"], "no process"],
  ])("%j exits with 2", async (args, words) => {
    const { code, stderr } = await runToEnd(args);
    expect([code, stderr]).toEqual([2, expect.stringContaining(words)]);
  });
});

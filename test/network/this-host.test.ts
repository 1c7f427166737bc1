// `doctor --this-host` under the kernel's own routing.

import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { main, runToEnd } from "../support/command.ts";
import { idleEngine, transferConfig } from "./engine-process.ts";
import { addresses, type Host, isEnabled, twoInterfaceDecode } from "./hosts.ts";

const mooncake = transferConfig("MooncakeConnector", { kv_role: "kv_consumer" });

describe.runIf(isEnabled)("doctor --this-host", () => {
  let lab: Awaited<ReturnType<typeof twoInterfaceDecode>>;
  beforeAll(async () => {
    lab = await twoInterfaceDecode();
  });
  afterAll(() => lab?.remove());

  const doctor = (host: Pick<Host, "command">, peer: string, flags: unknown[] = [], env = {}) =>
    runToEnd(["doctor", "--this-host", "--peer", `http://${peer}:8010`, ...flags.map(String)], {
      command: host.command,
      env,
    });

  test("the prefill host reaches one of the decode host's addresses and not the other", () => {
    expect(lab.prefill.ip(`route get ${addresses.decode}`)).toContain("kv0");
    expect(lab.prefill.ip("route show")).not.toMatch(/default|198\.51\.100/);
  });

  test("names the candidates, the chosen address and the right one, and sends no packet", async () => {
    const { pid } = await idleEngine(mooncake, { enter: lab.decode.enter });
    const sent = () => lab.decode.run("sh", "-c", "grep -E '^(Ip|Udp):' /proc/net/snmp; ip neighbour");
    const before = sent();
    const { code, stdout } = await doctor(lab.decode, addresses.prefill, [], {
      VLLM_HOST_IP: addresses.decode,
    });
    expect(sent()).toBe(before);
    expect(stdout).toMatch(/kv0 +192\.0\.2\.20 +faces the peer 192\.0\.2\.10/);
    expect(stdout).toMatch(/mgmt0 +198\.51\.100\.20 +default route/);
    expect(stdout).toContain(`pid ${pid} (mooncake) advertises 198.51.100.20, from the default route`);
    expect(stdout).toContain("export VLLM_HOST_IP=192.0.2.20");
    expect(code).toBe(1);
  });

  test("passes once the engine has that variable", async () => {
    const env = { VLLM_HOST_IP: addresses.decode };
    const { pid } = await idleEngine(mooncake, { enter: lab.decode.enter, env });
    const { code, stdout } = await doctor(lab.decode, addresses.prefill, ["--pid", pid, "--json"]);
    expect(JSON.parse(stdout)).toMatchObject({ ok: true, findings: [] });
    expect(code).toBe(0);
  });

  test("a host with no default route advertises 0.0.0.0", async () => {
    const { pid } = await idleEngine(mooncake, { enter: lab.prefill.enter });
    const { stdout } = await doctor(lab.prefill, addresses.decode, ["--pid", pid]);
    expect(stdout).toMatch(/ERROR no_default_route.*export VLLM_HOST_IP=192\.0\.2\.10/s);
    const unrouted = await doctor(lab.prefill, addresses.decodeByDefault, ["--pid", pid]);
    expect(unrouted.stdout).toContain("ERROR no_route_to_peer");
  });

  test("an engine in another network namespace is not judged from here, and the fix gets there", async () => {
    const { pid } = await idleEngine(mooncake, { enter: lab.decode.enter });
    const { stdout } = await doctor(lab.gateway, addresses.decodeByDefault, ["--pid", pid]);
    expect(stdout).not.toContain("export");
    const enter = /`(nsenter [^`]*)`/.exec(stdout)[1].split(" ");
    const inside = await doctor({ command: [...enter, process.execPath, main] }, addresses.prefill, [
      "--pid",
      pid,
    ]);
    expect(inside.stdout).toContain("export VLLM_HOST_IP=192.0.2.20");
  });

  test("with no engine in sight, says that the answer may be for the wrong network", async () => {
    const command = ["unshare", "--pid", "--fork", "--mount-proc", ...lab.decode.command];
    const { stdout } = await doctor({ command }, addresses.prefill);
    expect(stdout).toContain("may be for the wrong network");
    expect(stdout).toContain("export VLLM_HOST_IP=192.0.2.20");
  });

  test("says so when the engine's variables cannot be read", async () => {
    const env = { VLLM_HOST_IP: addresses.decode };
    const { pid } = await idleEngine(mooncake, { enter: lab.decode.enter, env });
    const command = [
      ...lab.decode.enter,
      "setpriv",
      "--bounding-set=-all",
      "--inh-caps=-all",
      process.execPath,
      main,
    ];
    const { code, stdout } = await doctor({ command }, addresses.prefill, ["--pid", pid]);
    expect(stdout).toContain("WARNING engine_environment_unreadable");
    expect(code).toBe(0);
  });

  test.each([
    ["P2pNcclConnector", /has no IPv6.*IPv4 VLLM_HOST_IP.*another connector/s],
    ["MooncakeConnectorV1", /MC_USE_IPV6=1.*Mooncake 0\.3\.8.*IPv4 address/s],
  ])("on an IPv6-only host, %s", async (connector, words) => {
    const [near, far] = ["near", "far"].map((name) => lab.host(`${name}-${connector}`));
    await lab.connect([near, "kv0", "2001:db8::20/64"], [far, "kv0", "2001:db8::10/64"]);
    near.ip("-6 route add default via 2001:db8::10");
    const { pid } = await idleEngine(transferConfig(connector), { enter: near.enter });
    const { code, stdout } = await doctor(near, "[2001:db8::10]", ["--pid", pid]);
    expect(stdout).toContain("advertises 2001:db8::20, from the default route");
    expect(stdout).toMatch(words);
    expect(stdout).not.toContain("=2001:");
    expect(code).toBe(1);
  });
});

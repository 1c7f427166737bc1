import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { finding, inOrder } from "../../src/doctor/finding.ts";
import { explainLog } from "../../src/doctor/logs/explain.ts";
import { sightingOf } from "../../src/doctor/logs/fragments/meaning.ts";
import { fragments } from "../../src/doctor/logs/fragments.ts";
import { Startup } from "../../src/doctor/logs/startup.ts";
import { diagnose, diagnosisCodes, isSymptom } from "../../src/faults/diagnoses.ts";
import { root, runToEnd } from "../support/command.ts";
import { codesIn, explain, words } from "./explain-support.ts";

const listening = (address) =>
  `I0104 impl.cpp:183] Transfer Engine RPC using P2P handshake, listening on ${address}`;
const pullFailed =
  "ERROR [mooncake_connector.py:9] pulling kv_caches for ['cmpl-1'] failed: Mooncake transfer engine returned -1";
const sendFailed = (address) =>
  `WARNING Sending to ${address} failed (ret=-1) after 30.0 (30 descriptors, 9 bytes)`;
const unresolved = (address) =>
  `E1110 plugin.cpp:969] SocketHandShakePlugin: failed to get IP address of peer server ${address}, check DNS and /etc/hosts`;
const started = (version) => `INFO Initializing a V1 LLM engine (v${version}) with config: model='m'`;
const hybridSize = (size) =>
  `INFO Setting attention block size to ${size} tokens to ensure that attention page size is >= mamba page size.`;
const noPeer = "ValueError: request_id 'cmpl-1' does not embed a peer zmq_address and kv_transfer_params";
const noKeys = `${noPeer} is missing one or more sidecar-fallback keys (need remote_host, remote_handshake_port, remote_notify_port): `;

describe("the five faults", () => {
  test("a decode host advertises the wrong interface, as its own log shows it", async () => {
    const [fault, ...others] = await explain(listening("198.51.100.20:15100"), "", pullFailed, pullFailed);
    expect(fault).toMatchObject({ line: 3, count: 2, addresses: ["198.51.100.20:15100"] });
    expect(fault.message).toContain("decode engine advertises (198.51.100.20:15100)");
    expect(fault.fix).toContain("decode engine with `export VLLM_HOST_IP=<the right one>`");
    expect(others).toEqual([]);
  });

  test("the same fault in the prefill log names both ends of the link", async () => {
    const [{ message }] = await explain(listening("192.0.2.10:16000"), sendFailed("198.51.100.20:15100"));
    expect(message).toMatch(/from the prefill engine \(192\.0\.2\.10\) to .*\(198\.51\.100\.20:15100\)/);
  });

  test("Ascend with IPv6", async () => {
    const findings = await explain(
      "ERROR Mooncake transfer failed, ret: -1",
      unresolved("2001:db8::10:16051"),
    );
    expect(findings).toMatchObject([
      { code: "mooncake_ipv6_off", line: 2, addresses: ["[2001:db8::10]:16051"] },
      { code: "ascend_transfer_failed", line: 1, follows: ["mooncake_ipv6_off"] },
    ]);
    expect(words(findings.slice(0, 1))).toMatch(
      /KV did not arrive.*MC_USE_IPV6=1.*Mooncake 0\.3\.8.*IPv4 address/s,
    );
  });

  test.each([" (addr='tcp://2001:db8::10:21001')", ""])("P2P NCCL on an IPv6 host%s", async (address) => {
    expect(words(await explain(`zmq.error.ZMQError: No such device${address}`))).toMatch(
      /has no IPv6.*IPv4 VLLM_HOST_IP.*another connector/s,
    );
  });

  test.each([
    [`${noKeys}'remote_notify_port'`, "remote_notify_port is missing"],
    [`${noKeys}invalid literal for int() with base 10: 'tcp://h:5555'`, "is 'tcp://h:5555', not a port"],
    [`${noKeys}int() argument must be a string, not 'NoneType'`, "is null"],
    [`${noPeer}['remote_host'] is empty; cannot route MoRI-IO transfer`, "remote_host is empty"],
  ])("MoRIIO without a usable peer address: %#", async (line, problem) => {
    const source = '    f"request_id {request_id!r} does not embed a peer zmq_address "';
    const [{ message, fix }, ...others] = await explain(source, line);
    expect(message).toContain(problem);
    expect(fix).toContain("remote_handshake_port as a port alone");
    expect(others).toEqual([]);
  });

  test("a hybrid model's true block size, from the last line that states it", async () => {
    const findings = await explain(
      started("0.21.0"),
      "INFO Setting kv cache block size to 64 for FLASHINFER backend.",
      hybridSize(528),
      "INFO User-specified logical block size (528) does not match physical kernel block size (16).",
    );
    expect(words(findings)).toMatch(/is 528 tokens, according to line 3.*cache_config_info is stale/);
    expect(findings).toHaveLength(1);
  });
});

describe("fragments", () => {
  // biome-ignore format: one case a line
  test.each([
    [unresolved("192.0.2.10:16051"), "mooncake_ipv4_off", "192.0.2.10:16051"],
    [unresolved("[2001:db8::10]:16051"), "mooncake_ipv6_off", "[2001:db8::10]:16051"],
    [unresolved("prefill-0:16051"), "peer_name_unresolved", "prefill-0:16051"],
    ["SocketHandShakePlugin: connect()192.0.2.10:16031: Connection refused [111]", "peer_rpc_unreachable", "192.0.2.10:16031"],
    ["TcpTransport::startTransfer encountered an exception: resolve: Host not found", "mooncake_transport_lacks_ipv6"],
    ["ZMQError: No such device (addr='tcp://prefill-0:5600')", "address_not_local", "prefill-0:5600"],
    ["kv_connector='MooncakeConnector'\nZMQError: No such device (addr='tcp://2001:db8::1:50000')", "connector_lacks_ipv6", "[2001:db8::1]:50000"],
    ["ZMQError: Cannot assign requested address (addr='tcp://203.0.113.5:5600')", "address_not_local", "203.0.113.5:5600"],
    ["ZMQError: Address already in use (addr='tcp://localhost:5600')", "side_channel_port_in_use", "localhost:5600"],
    ["ZMQError: Address already in use (addr='tcp://<hidden>:5600')", "side_channel_port_in_use"],
    ["Failed to connect to bootstrap server http://127.0.0.1:8998 (ConnectError): no", "bootstrap_unreachable", "127.0.0.1:8998"],
    ["pulling kv_caches for ['a'] failed: transfer failed: Resource temporarily unavailable", "prefill_address_unreachable"],
    ["pulling kv_caches for ['a'] failed: remote engine_id e not found from bootstrap server x", "prefill_engine_id_unknown"],
    ["NIXL transfer failure: handshake_failed | Context: {'remote_host': '2001:db8::10', 'remote_port': 5600}", "nixl_handshake_failed", "[2001:db8::10]:5600"],
    ["NIXL transfer failure: transfer_failed | Context: {}", "nixl_transfer_failed"],
    ["Worker: Process failed for slice (peer_nic: 192.0.2.10:14278@mlx5_5): transport retry counter exceeded", "rdma_path_broken", "192.0.2.10:14278"],
    ["Worker with dp_rank=0, tp_rank=0, pp_rank=0 is already registered at tcp://x:1", "bootstrap_port_shared"],
    ["Local block size 16 is not divisible by remote block size 528 or vice versa.", "block_sizes_differ"],
    ["UserWarning: Failed to get the IP address, using 0.0.0.0 by default.", "no_default_route"],
    ["    assert not self.is_kv_producer", "roles_swapped"],
  ])("%s", async (line, code, address) => {
    expect(await explain(line)).toMatchObject([{ code, count: 1, addresses: address ? [address] : [] }]);
  });

  test.each([
    ["kv_connector='NixlConnector'", "VLLM_NIXL_SIDE_CHANNEL_HOST"],
    ["Creating v1 connector with name: MooncakeConnector", "VLLM_HOST_IP"],
    ["server_args=ServerArgs(model_path='m')", "SGLANG_HOST_IP"],
  ])("after %s, a fix names %s", async (startup, variable) => {
    const [{ fix }] = await explain(startup, "ZMQError: Cannot assign requested address");
    expect(fix).toContain(`export ${variable}=`);
  });

  test("every fragment that needs no context is found, so none hides another", async () => {
    const context = { before: "x ", after: " y", startup: new Startup(), isInTransferCode: false };
    for (const [fragment, meaning] of Object.entries(fragments)) {
      const code = sightingOf(meaning, context)?.code;
      if (code) expect(await explain(`x ${fragment} y`), fragment).toMatchObject([{ code }]);
    }
  });

  test.each([
    "OSError: [Errno 98] Address already in use",
    "OSError: [Errno 19] No such device",
    "ZMQError: Address already in use (addr='ipc:///tmp/socket')",
  ])("not a side channel's fault: %s", async (line) => expect(await codesIn(line)).toEqual(["other_error"]));

  test.each([
    "DEBUG Sending to 192.0.2.20:15100 done, took 0.01",
    "Topology discovery complete. Found 10 HCAs.",
    "KV Transfer metrics: Num failed transfers=0, Num failed recvs=0",
    "INFO Received request cmpl-1: prompt: 'Why does it say Mooncake transfer engine returned -1?'",
  ])("no alarm for: %s", async (line) => expect(await explain(line)).toEqual([]));

  test.each([
    ["0.17.1", "block_size_known"],
    ["0.19.0", "block_size_metric_doubtful"],
    ["0.20.0", "block_size_metric_stale"],
    ["0.22.1+cu129", "block_size_metric_stale"],
    ["0.23.0", "block_size_known"],
    ["0.1.dev9+g1234567", "block_size_metric_doubtful"],
  ])("a hybrid model's metric on vLLM %s", async (version, code) => {
    expect(await explain(started(version), hybridSize(528))).toMatchObject([{ code }]);
  });

  test("a mild cause comes before its symptom, and otherwise the worst comes first", async () => {
    const findings = await explain(
      "Found 0 HCAs",
      "Releasing expired KV blocks",
      pullFailed,
      "HOST_IP is deprecated and ignored",
    );
    expect(findings.map(({ code }) => code)).toEqual([
      "variable_ignored",
      "decode_address_unreachable",
      "no_rdma_device",
      "kv_never_collected",
    ]);
  });

  test("in a log that mixes engines, no announced address is taken for the decode engine's", async () => {
    const [{ message, addresses }] = await explain(
      listening("192.0.2.20:15100"),
      listening("192.0.2.10:16000"),
      pullFailed,
    );
    expect(message).not.toContain("192.0.2");
    expect(addresses).toHaveLength(2);
  });
});

describe("a log as it is saved", () => {
  const log = [listening("192.0.2.10:16000"), "INFO é 💯", sendFailed("198.51.100.20:15100")];
  const expected = { line: 3, count: 1, addresses: ["192.0.2.10:16000", "198.51.100.20:15100"] };
  const docker = (text) => JSON.stringify({ log: text, stream: "stderr", time: "2026-01-04T11:35:37Z" });
  const cri = (tag, text) => `2026-01-04T11:35:37.754121912Z stderr ${tag} ${text}`;

  test.each([
    [
      "colours and a process prefix",
      (line) => `\x1b[1;36m(Worker pid=7)\x1b[0;0m ${line.replace(" to ", "\x1b[K to \x1b[31m")}`,
    ],
    ["no-break spaces", (line) => line.replaceAll(" ", "\u00a0")],
    ["CRLF", (line) => `${line}\r`],
    ["a progress bar", (line) => `Loading 1%\rLoading 2%\r${line}\rLoading 3%`],
    ["CRI", (line) => cri("F", line)],
    ["Docker's json-file", (line) => docker(`\x1b[32m${line.replace(" to ", " to \x1b[31m")}\x1b[0m\r\n`)],
  ])("with %s", async (_name, save) => {
    const [fault] = await explain(...log.map(save));
    expect(fault).toMatchObject(expected);
    expect(fault.evidence[0]).toMatch(/^line 3: (\(Worker pid=7\) )?WARNING Sending to .* bytes\)$/);
  });

  test("a line that the container runtime split inside a fragment", async () => {
    const [head, tail] = [`${"x".repeat(16_370)} ${pullFailed.slice(0, -20)}`, pullFailed.slice(-20)];
    expect(await explain(cri("P", head), cri("F", tail))).toMatchObject([{ count: 1 }]);
    expect(await explain(docker(head), docker(`${tail}\n`))).toMatchObject([{ count: 1 }]);
  });

  test("in chunks of any size", async () => {
    const text = log.join("\n");
    await fc.assert(
      fc.asyncProperty(fc.integer({ min: 1, max: text.length }), async (size) => {
        const { findings, lines } = await explainLog(text.match(new RegExp(`.{1,${size}}`, "gs")));
        expect([lines, findings]).toMatchObject([3, [expected]]);
      }),
    );
  });

  test("a fragment and its address are read once, wherever a very long line is cut", async () => {
    const line = unresolved("2001:db8::10:16051");
    for (const edge of [128 * 1024, 126 * 1024]) {
      for (let back = 0; back < line.length; back += 7) {
        const findings = await explain(`${"x".repeat(edge - back)}${line}${"x".repeat(5000)}`);
        expect(findings).toMatchObject([{ code: "mooncake_ipv6_off", line: 1, count: 1 }]);
      }
    }
  });

  test("its text stays bounded text, and never reaches a fix as shell syntax", async () => {
    const hostile = `$(reboot);\`id\`\x1b]0;title\x07\x9b2J\u202e\b${"y".repeat(5000)}`;
    const findings = await explain(
      ...Object.keys(fragments).map((fragment) => `${hostile}${fragment}${hostile}`),
    );
    expect(words(findings)).not.toMatch(/[^\P{C}\n]|.{1002}/u);
    const facts = {
      address: hostile,
      right: "$(reboot)",
      variable: "A;reboot",
      value: "`reboot`",
      pid: "1 reboot",
    };
    for (const code of diagnosisCodes) expect(finding(code, facts).fix).not.toContain("reboot");
  });
});

describe("the catalogue", () => {
  const diagnoses = diagnosisCodes.map((code) => diagnose(code));

  test("never suggests a setting that has no effect", () => {
    for (const { fix } of diagnoses) expect(fix).not.toMatch(/MC_TCP_BIND_ADDRESS|\bHOST_IP|kv_ip/);
  });

  test("can be put in order, with each cause before its symptoms", () => {
    const ordered = inOrder(diagnosisCodes.map((code) => finding(code)));
    ordered.forEach(({ follows = [] }, at) => {
      expect(ordered.slice(0, at).map(({ code }) => code)).toEqual(expect.arrayContaining([...follows]));
    });
  });

  test("is the table in the manual", () => {
    const rows = diagnoses.map(
      ({ code, severity, cause, fix }) =>
        `| \`${code}\` | ${severity}${isSymptom(code) ? ", symptom" : ""} | ${cause} | ${fix} |`,
    );
    const page = readFileSync(`${root}docs/troubleshooting.md`, "utf8");
    expect(page.match(/^\| `\w+` \| (error|warning|note)\b.*/gm)).toEqual(rows);
  });
});

describe.concurrent("the command", () => {
  test("exits with 1 on an error, through invalid UTF-8 and the zero bytes of a rotated log", async () => {
    const input = Buffer.concat([Buffer.alloc(600), Buffer.from([0xff, 0xc3]), Buffer.from(pullFailed)]);
    const { code, stdout } = await runToEnd(["explain", "--json"], { input });
    expect(JSON.parse(stdout)).toMatchObject({
      ok: false,
      findings: [{ code: "decode_address_unreachable" }],
    });
    expect(code).toBe(1);
  });

  test.each([
    [[`${root}tsconfig.json`], "", 0, "No known fault"],
    [[], "", 0, "The log is empty"],
    [[], Buffer.from(pullFailed, "utf16le"), 2, "Save it as UTF-8"],
    [[], gzipSync(pullFailed), 2, "unpack it"],
    [[`${root}src`], "", 2, "cannot be read (EISDIR)"],
    [["--jsn"], "", 2, "Did you mean --json?"],
  ])("case %#: %j", async (args, input, expectedCode, expectedWords) => {
    const { code, stdout, stderr } = await runToEnd(["explain", ...args], { input });
    expect([code, stdout + stderr]).toEqual([expectedCode, expect.stringContaining(expectedWords)]);
  });
});

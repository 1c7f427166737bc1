// What `explain` says of errors that it has no words for.

import { describe, expect, test } from "vitest";
import { codesIn, explain, glog, sglang, ucx, vllm, words } from "./explain-support.ts";

const connector = "/lib/vllm/distributed/kv_transfer/kv_connector/v1/nixl/base_worker.py";
const traceback = (paths, source, thrown) => [
  "Traceback (most recent call last):",
  ...paths.flatMap((path) => [`  File "${path}", line 9, in run`, `    ${source}`]),
  thrown,
];
const novel = glog("efa_transport", "The fabric is on fire");
const sglangFailed = sglang("Prefill transfer failed for request rank=0");

describe("an unknown transfer error is shown, and called unknown", () => {
  test.each([
    novel,
    ucx("tcp_ep", "send(110) failed: Input/output error"),
    vllm("moriio_connector", "Something new went wrong"),
    sglang("Failed to sync the new thing for bootstrap_room=7"),
    "[2027-01-02 10:00:00.001] [io] [error] something new",
    "nixl._bindings.nixlNotFoundError: NIXL_ERR_NOT_FOUND",
  ])("%s", async (line) => {
    expect(await explain("Started", line, novel)).toMatchObject([
      { code: "transfer_error_unknown", severity: "error", symptom: true, evidence: [`line 2: ${line}`] },
    ]);
  });

  test("a traceback, by its last frame in the connector, that frame's source and its exception", async () => {
    const lines = traceback(
      ["/lib/vllm/v1/core.py", connector, "/lib/msgspec/a.py"],
      "step()",
      "KeyError: 'a'",
    );
    const log = ["WorkerProc hit an exception.", ...lines].map((line) => vllm("multiproc_executor", line));
    const [{ code, evidence }, ...others] = await explain(...log);
    expect([code, others]).toEqual(["transfer_error_unknown", []]);
    expect(evidence.join("\n")).toMatch(
      /^line 5: File .*base_worker.*\nline 6: .*step\(\)\nline 9: KeyError: 'a'$/,
    );
  });

  test("a traceback that is cut short, or is on one line of JSON", async () => {
    const lines = traceback([connector], "step()", "KeyError: 'a'");
    expect(await codesIn(...lines.slice(0, -1))).toEqual(["transfer_error_unknown"]);
    expect(words(await explain(JSON.stringify({ message: lines.join("\n") })))).toContain("KeyError: 'a'");
  });

  test("one that its writer calls a warning stays a warning", async () => {
    expect(await explain(vllm("nixl_connector", "Failed to do a new thing", "WARNING"))).toMatchObject([
      { code: "transfer_error_unknown", severity: "warning" },
    ]);
  });
});

describe("beside known faults", () => {
  const known = glog("rdma_context", "No suitable GID found on mlx5_0/1");

  test("it comes first if it is first, and is left out after a fault that says more", async () => {
    expect(await codesIn(novel, known)).toEqual(["transfer_error_unknown", "no_usable_gid"]);
    expect(await codesIn(known, novel)).toEqual(["no_usable_gid"]);
  });

  test("it is kept after a line that says only that a transfer failed", async () => {
    expect(await codesIn(sglangFailed, novel)).toEqual(["sglang_transfer_failed", "transfer_error_unknown"]);
  });

  test("a traceback with a known exception is that fault alone, heading included", async () => {
    const lines = [
      "It broke",
      ...traceback([connector], "step()", "zmq.error.Again: Resource temporarily unavailable"),
    ];
    const findings = await explain(...lines.map((line) => vllm("nixl_connector", line)));
    expect(findings).toMatchObject([{ code: "side_channel_silent" }]);
    expect(findings[0].fix).toContain("VLLM_NIXL_SIDE_CHANNEL_HOST");
  });

  test("a known error's traceback adds nothing without its exception", async () => {
    const lines = ["NIXL transfer failure: handshake_failed", ...traceback([connector], "step()", "")];
    expect(await codesIn(...lines)).toEqual(["nixl_handshake_failed"]);
  });
});

describe("other errors are not blamed on the transfer", () => {
  test("a crash in the model, under SGLang's disaggregation loop, in a folder named after NIXL", async () => {
    const paths = ["disaggregation/decode.py", "models/llama.py"].map(
      (path) => `/nixl/lib/sglang/srt/${path}`,
    );
    const [heading, ...lines] = traceback(paths, "step()", "torch.OutOfMemoryError: CUDA out of memory");
    const findings = await explain(sglang(`Scheduler hit an exception: ${heading}`), ...lines);
    expect(findings).toMatchObject([{ code: "engine_crashed", line: 1 }]);
    expect(findings[0].evidence.at(-1)).toBe("line 6: torch.OutOfMemoryError: CUDA out of memory");
  });

  test.each([
    [[`[pod/nixl-decode-0/vllm] ${vllm("serving_chat", "Error in preprocessing prompt inputs")}`]],
    [["AssertionError"]],
    [traceback(["/lib/sglang/srt/disaggregation/decode.py"], "self.run_batch()", "")],
  ])("but a log that has one is not called clean: %j", async (log) => {
    const findings = await explain(...log);
    expect(findings).toMatchObject([{ code: "other_error", severity: "warning" }]);
  });

  test.each([
    vllm("dump_input", "Dumping scheduler output: kv_connector_metadata=NixlConnectorMetadata()"),
    vllm("nixl_connector", "Handshake failed earlier, and now works", "INFO"),
    sglang("server_args=ServerArgs(log_level='ERROR', disaggregation_transfer_backend='nixl')"),
    sglang("Receive: obj=GenerateReqInput(text='Decode transfer failed, why?')"),
    traceback([connector], "import a", "ImportError: a")
      .map((line) => vllm("utils", line, "WARNING"))
      .join("\n"),
  ])("no alarm for: %s", async (line) => expect(await explain(line)).toEqual([]));
});

test.each([
  "api_key='hush'",
  "headers={'Authorization': 'Bearer hush'}",
  `body={"messages": [{"content": "hush"}]}`,
  "Request(prompt='hush')",
  "HF_TOKEN=hush",
])("a quotation stops at a key or a prompt: %s", async (secret) => {
  const report = words(
    await explain(vllm("nixl_connector", `It broke for ${secret}`), `${sglangFailed} ${secret}`),
  );
  expect(report).toMatch(/It broke for .*Prefill transfer failed/s);
  expect(report).not.toContain("hush");
});

test.each([
  ["Ray", (line) => `\x1b[36m(RayWorkerWrapper pid=7, ip=192.0.2.10)\x1b[0m ${line}`],
  ["kubectl", (line) => `[pod/decode-0/vllm] 2027-01-02T10:00:00.000000001Z ${line}`],
  ["Compose", (line) => `mooncake-decode-1  | ${line}`],
  ["a Markdown quotation", (line) => `> ${line}`],
  ["collapsed spaces", (line) => line.replace(/ +/g, " ").trim()],
  ["CRLF", (line) => `${line}\r`],
  ["colours that lost their escape byte", (line) => line.replace(/ERROR|KeyError/, "[31m$&[0m")],
  ["colours spelled out", (line) => line.replace(/ERROR|KeyError/, "^[[1;31m$&^[[0m")],
])("unknown errors are found through %s", async (_name, save) => {
  for (const log of [[ucx("tcp_ep", "broke")], [novel], traceback([connector], "step()", "KeyError: 'a'")]) {
    const [{ code, line, evidence }] = await explain(...log);
    const saved = await explain(...log.map(save));
    expect(saved).toMatchObject([{ code, line, severity: "error" }]);
    expect(saved[0].evidence).toHaveLength(evidence.length);
  }
});

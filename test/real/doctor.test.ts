// `doctor` and the link checks on real engines, sound and misconfigured.

import { pino } from "pino";
import { expect, onTestFinished, test } from "vitest";
import { ByteBudget } from "../../src/api/byte-budget.ts";
import { addPool, buildServices } from "../../src/cli/services.ts";
import { loadServing } from "../../src/config/serving.ts";
import { settings } from "../../src/config/settings.ts";
import { LinkCheck } from "../../src/doctor/links/check.ts";
import { toSpec } from "../../src/fleet/discovery/merge.ts";
import { addresses, twoInterfaceDecode } from "../network/hosts.ts";
import { launch, runToEnd, until } from "../support/command.ts";
import { realEngine } from "./engine.ts";

const minutes = 60_000;

async function startPair(connector, prefillChanges = {}, decodeChanges = {}) {
  const prefill = await realEngine(connector, "prefill", prefillChanges);
  const decode = await realEngine(connector, "decode", decodeChanges);
  onTestFinished(() => Promise.all([prefill.kill(), decode.kill()]));
  await Promise.all([prefill.start(), decode.start()]);
  return { prefill, decode, flags: ["--connector", connector, ...prefill.flags, ...decode.flags] };
}

async function doctor(flags, options = {}) {
  const run = launch(["doctor", "--json", "--first-token-timeout", "60", ...flags], options);
  const code = await run.exited;
  const { findings, links, engines } = JSON.parse(run.lines.join("\n"));
  const faults = findings.filter(({ severity }) => severity !== "note");
  return { code, links, engines, faults, codes: faults.map((fault) => fault.code) };
}

async function checkOften(flags, times) {
  const serving = await loadServing(settings, flags, {});
  const services = buildServices(serving.settings, new ByteBudget(2 ** 20), {
    logger: pino({ level: "silent" }),
  });
  const pool = addPool({ services, settings: serving.settings, secrets: {} }, serving.pools[0]);
  const { fleet, links } = pool;
  const specs = ["prefill", "decode"].map((role) => toSpec(role, serving.settings[role][0]));
  fleet.update(specs.map((spec) => ({ spec, sources: ["config"], drain: false })));
  await fleet.start();
  await until(() => fleet.engines.every(({ usable }) => usable));
  const verdicts = [];
  while (verdicts.length < times) {
    verdicts.push(
      await new LinkCheck({ services, pool }, links.between(...fleet.engines), 2 * minutes).run(),
    );
  }
  await fleet.stop();
  return verdicts;
}

test.for(["nixl", "mooncake"])(
  "a sound %s pair passes, and 100 checks each prove its link",
  { timeout: 20 * minutes },
  async (connector) => {
    const { prefill, decode, flags } = await startPair(connector);
    expect(await doctor(flags)).toMatchObject({
      code: 0,
      codes: [],
      links: [{ state: "proven" }],
      engines: [{ block_size: { tokens: 128 } }, { block_size: { tokens: 128 } }],
    });
    if (connector === "mooncake") {
      const swapped = await doctor(["--prefill", decode.url, prefill.flags.at(-1), "--decode", prefill.url]);
      expect(swapped).toMatchObject({ code: 1, codes: ["roles_misassigned"] });
    }
    expect((await checkOften(flags, 100)).filter(({ state }) => state !== "proven")).toEqual([]);
  },
);

test("a NIXL decode engine with another dtype, which silently recomputes, is named", {
  timeout: 10 * minutes,
}, async () => {
  const env = { VLLM_SERVER_DEV_MODE: "1" };
  const misconfigured = {
    env,
    args: ["--dtype", "bfloat16"],
    config: { kv_load_failure_policy: "recompute" },
  };
  const { code, links, codes } = await doctor((await startPair("nixl", { env }, misconfigured)).flags);
  expect([code, links, codes[0]]).toMatchObject([
    1,
    [{ state: "broken", sign: "recompute" }],
    "nixl_engines_differ",
  ]);
});

test.runIf(process.getuid() === 0)(
  "a Mooncake decode host that advertises the wrong interface is named",
  { timeout: 10 * minutes },
  async () => {
    const lab = await twoInterfaceDecode();
    onTestFinished(lab.remove);
    const on = (role, VLLM_HOST_IP) => ({
      host: lab[role],
      address: addresses[role],
      env: { VLLM_HOST_IP, HF_HUB_OFFLINE: "1" },
    });
    const { decode, flags } = await startPair(
      "mooncake",
      on("prefill", addresses.prefill),
      on("decode", undefined),
    );
    expect(await doctor(flags, { command: lab.prefill.command })).toMatchObject({
      code: 1,
      codes: ["decode_address_unreachable"],
    });
    const onHost = await runToEnd(["doctor", "--this-host", "--peer", `${addresses.prefill}:8000`], {
      command: lab.decode.command,
    });
    expect(onHost.stdout).toContain(`export VLLM_HOST_IP=${addresses.decode}`);
    expect((await runToEnd(["explain", decode.logPath])).stdout).toContain(addresses.decodeByDefault);
  },
);

// The several-interfaces fault, from the broken link to its cure, under the kernel's own routing.

import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { launch, runToEnd, until } from "../support/command.ts";
import { addresses, isEnabled, twoInterfaceDecode } from "./hosts.ts";

const script = fileURLToPath(new URL("simulated-engine.mjs", import.meta.url));

test.runIf(isEnabled)(
  "doctor finds the link broken, names the address on the host, and passes once it is set",
  async () => {
    const lab = await twoInterfaceDecode();
    const running = [];
    const stop = ({ child, exited }) => child.kill("SIGKILL") && exited;
    onTestFinished(() => Promise.all(running.map(stop)).then(lab.remove));
    async function start(role, env = {}) {
      const run = launch([role], { command: [...lab[role].enter, process.execPath, script], env });
      running.push(run);
      await until(() => run.lines.length > 0);
      return run;
    }
    const fleet = `--prefill ${addresses.prefill}:8000 --decode ${addresses.decode}:8000 --first-token-timeout 4`;
    const doctor = () => runToEnd(["doctor", ...fleet.split(" ")], { command: lab.prefill.command });

    const [, decode] = await Promise.all([
      start("prefill", { VLLM_HOST_IP: addresses.prefill }),
      start("decode"),
    ]);
    expect(await doctor()).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/BROKEN.*decode_address_unreachable.*--this-host/s),
    });

    const onHost = `doctor --this-host --peer ${addresses.prefill}:8000 --pid ${decode.child.pid}`;
    const { stdout } = await runToEnd(onHost.split(" "), { command: lab.decode.command });
    const [, address] = /export VLLM_HOST_IP=([\d.]+)/.exec(stdout);
    await stop(decode);
    await start("decode", { VLLM_HOST_IP: address });
    expect(await doctor()).toMatchObject({ code: 0, stdout: expect.stringContaining("proven") });
  },
);

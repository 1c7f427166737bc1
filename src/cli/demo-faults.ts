// The faults that `demo --fault` stages. Each diagnosis comes from the command that an operator would run.

import { Readable } from "node:stream";
import { request } from "undici";
import { loadSecrets } from "../config/secrets.ts";
import type { Serving } from "../config/serving.ts";
import type { Role } from "../connectors/peer.ts";
import { explainLog } from "../doctor/logs/explain.ts";
import { describeFindings } from "../doctor/report.ts";
import { validateKvTransferParams } from "../index.ts";
import { SimulatedEngine } from "../simulator/engine.ts";
import type { SimulatedEngineOptions } from "../simulator/setup.ts";
import { examineFleet } from "./examine-fleet.ts";

interface StagedFault {
  readonly connector: SimulatedEngineOptions["connector"];
  readonly story: string;
  /** How the demo's engines are set up wrongly, for a fault that `doctor` finds. */
  engine?(role: Role, index: number): Partial<SimulatedEngineOptions>;
  /** Kills an engine of its own, and gives what is then said about it. */
  crash?(): Promise<string>;
}

async function explained(log: readonly string[]): Promise<string> {
  const { findings } = await explainLog(Readable.from([Buffer.from(log.join("\n"))]));
  return `Its log:\n  ${log.join("\n  ")}\n\n$ pd-proxy explain engine.log\n${describeFindings(findings, "No fault found.")}`;
}

export const faults = {
  "wrong-interface": {
    connector: "mooncake",
    story:
      "decode-1's host has several interfaces, and it advertises one that the prefill engines cannot reach.\n" +
      "Every health check passes, and requests to it hang.",
    engine: (role, index) => ({
      version: "0.23.0",
      ...(role === "decode" && index === 1 && { advertisedHost: "127.0.0.9" }),
    }),
  },
  "ascend-ipv6": {
    connector: "ascend",
    story:
      "prefill-1 advertises an IPv6 address, which Mooncake does not resolve.\nIts requests get status 200, with garbage.",
    engine: (role, index) => ({
      version: "0.11.0",
      ...(role === "prefill" && index === 1 && { advertisedHost: "::1" }),
    }),
  },
  "p2p-nccl-ipv6": {
    connector: "p2p-nccl",
    story: "A P2P NCCL engine is started on a host that has only IPv6, and dies.",
    async crash() {
      const engine = new SimulatedEngine({
        connector: "p2p-nccl",
        role: "prefill",
        advertisedHost: "2001:db8::10",
      });
      return explained([await engine.start().then(String, ({ message }) => message)]);
    },
  },
  "moriio-peer": {
    connector: "moriio",
    story: "Another router sends a MoRIIO engine a leg whose remote_host is empty, and the engine dies.",
    async crash() {
      const engine = await new SimulatedEngine({ connector: "moriio", role: "decode" }).start();
      const ports = { remote_handshake_port: 6301, remote_notify_port: 61005 };
      const kv_transfer_params = { do_remote_prefill: true, transfer_id: "tx-1", remote_host: "", ...ports };
      const body = JSON.stringify({ prompt: "Hello", kv_transfer_params });
      const headers = { "content-type": "application/json" };
      await request(`${engine.url}/v1/completions`, { method: "POST", headers, body }).catch(() => {});
      const { problems } = validateKvTransferParams(kv_transfer_params, { connector: "moriio" });
      const refusal = problems.map(({ message }) => `  - ${message}\n`).join("");
      return `${await explained(engine.log)}\n$ pd-proxy validate --connector moriio leg.json\n${refusal}`;
    },
  },
  "stale-block-size": {
    connector: "nixl",
    story: 'A hybrid Mamba model on vLLM 0.21 has blocks of 528 tokens, and its metric says block_size="16".',
    engine: () => ({ version: "0.21.0", blockSize: 528, labelledBlockSize: 16, cachesPrefixes: true }),
  },
} satisfies Record<string, StagedFault> as Readonly<Record<string, StagedFault>>;

export const faultNames = Object.keys(faults);

export async function showFault({ story, crash }: StagedFault, serving: Serving): Promise<void> {
  console.log(`${story}\n`);
  if (crash) return console.log(`${await crash()}\nThe engines below are sound ones.`);
  console.log("$ pd-proxy doctor");
  // Simulated engines are quick, so a hang shows soon.
  const settings = { ...serving.settings, first_token_timeout: 3 };
  console.log(
    `\n${(await examineFleet({ ...serving, settings }, loadSecrets(settings, {}), console.log)).text}`,
  );
}

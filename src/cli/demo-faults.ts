// The faults that `demo --fault` stages. Each diagnosis comes from the command that an operator would run.

import { Readable } from "node:stream";
import { request } from "undici";
import { loadSecrets } from "../config/secrets.ts";
import type { Serving } from "../config/serving.ts";
import type { Role } from "../connectors/peer.ts";
import type { Finding } from "../doctor/finding.ts";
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
  readonly crash?: Crash;
}

interface Crash {
  /** The second engine of this role dies. */
  readonly role: Role;
  /** Gives the engine's log, and what another command says of the cause. */
  kill(engine: SimulatedEngine): Promise<{ log: readonly string[]; more?: string }>;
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
    story: "prefill-1 is restarted on a host that has only IPv6, and dies.",
    crash: {
      role: "prefill",
      async kill(engine) {
        engine.kill();
        const restarted = new SimulatedEngine({ ...engine.options, advertisedHost: "2001:db8::10" });
        return { log: [await restarted.start().then(String, ({ message }) => message)] };
      },
    },
  },
  "moriio-peer": {
    connector: "moriio",
    story: "Another router sends decode-1 a MoRIIO leg whose remote_host is empty, and the engine dies.",
    crash: {
      role: "decode",
      async kill({ url, log }) {
        const ports = { remote_handshake_port: 6301, remote_notify_port: 61005 };
        const kv_transfer_params = {
          do_remote_prefill: true,
          transfer_id: "tx-1",
          remote_host: "",
          ...ports,
        };
        const body = JSON.stringify({ prompt: "Hello", kv_transfer_params });
        const headers = { "content-type": "application/json" };
        await request(`${url}/v1/completions`, { method: "POST", headers, body }).catch(() => {});
        const { problems } = validateKvTransferParams(kv_transfer_params, { connector: "moriio" });
        const refusal = problems.map(({ message }) => `  - ${message}\n`).join("");
        return { log, more: `$ pd-proxy validate --connector moriio leg.json\n${refusal}` };
      },
    },
  },
  "stale-block-size": {
    connector: "nixl",
    story: 'A hybrid Mamba model on vLLM 0.21 has blocks of 528 tokens, and its metric says block_size="16".',
    engine: () => ({ version: "0.21.0", blockSize: 528, labelledBlockSize: 16, cachesPrefixes: true }),
  },
} satisfies Record<string, StagedFault> as Readonly<Record<string, StagedFault>>;

export const faultNames = Object.keys(faults);

async function showCrash({ role, kill }: Crash, engines: readonly SimulatedEngine[]): Promise<Finding[]> {
  const { log, more } = await kill(
    engines.findLast(({ options }) => options.role === role) as SimulatedEngine,
  );
  const { findings } = await explainLog(Readable.from([Buffer.from(log.join("\n"))]));
  console.log(`Its log:\n  ${log.join("\n  ")}\n\n$ pd-proxy explain engine.log`);
  console.log(describeFindings(findings, "No fault found."));
  if (more) console.log(more);
  return findings.map((each) => ({
    ...each,
    engine: `${role}-1`,
    evidence: ["the demo ran `pd-proxy explain` on its log", ...each.evidence],
  }));
}

/** Gives the findings that the proxy cannot make for itself, since it reads no engine's log. */
export async function showFault(
  { story, crash }: StagedFault,
  serving: Serving,
  engines: readonly SimulatedEngine[],
): Promise<Finding[]> {
  console.log(`${story}\n`);
  if (crash) return showCrash(crash, engines);
  console.log("$ pd-proxy doctor");
  // Simulated engines are quick, so a hang shows soon.
  const settings = { ...serving.settings, first_token_timeout: 3 };
  console.log(
    `\n${(await examineFleet({ ...serving, settings }, loadSecrets(settings, {}), console.log)).text}`,
  );
  return [];
}

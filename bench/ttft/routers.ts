// Each router and policy that a replay can run, by the name `ROUTER:POLICY`.

import { freePort } from "../../test/support/command.ts";
import { contenders, type Deployment, sglangRouter, startContender } from "../support/proxies.ts";
import { asIds, asText } from "./prompts.ts";

const prefillPolicy = (policy: string) => ["--policy", "round_robin", "--prefill-policy", policy];

const routers = {
  "pd-proxy": {
    contender: contenders["pd-proxy"],
    policies: ["lowest_ttft"],
    flagsFor: (policy: string) => ["--policy", policy, "--log-level", "warn", "--skip-link-checks"],
    promptOf: asText,
    sessionHeader: "x-session-id",
  },
  // Its kv_aware policy is left out: it needs a tokenizer, and KV events from the engines.
  "vllm-router": {
    contender: contenders["vllm-router"],
    policies: [
      "cache_aware",
      "power_of_two",
      "consistent_hash",
      "sticky_least_loaded",
      "round_robin",
      "random",
    ],
    flagsFor: prefillPolicy,
    // It matches on token ids, and would ask every engine to tokenize a text.
    promptOf: asIds,
    sessionHeader: "x-session-id",
  },
  "sglang-router": {
    contender: sglangRouter,
    policies: ["cache_aware", "power_of_two", "manual", "bucket", "round_robin", "random"],
    flagsFor: (policy: string) => [...prefillPolicy(policy), "--assignment-mode", "min_load"],
    promptOf: asText,
    sessionHeader: "x-smg-routing-key",
  },
};

const sessionPolicies = ["sticky", "consistent_hash", "sticky_least_loaded", "manual"];

export const routerNames = Object.entries(routers).flatMap(([router, { policies }]) =>
  policies.map((policy) => `${router}:${policy}`),
);

export function routerNamed(name: string) {
  const [router, policy] = name.split(":");
  const { contender, promptOf, flagsFor, sessionHeader } = routers[router];
  return {
    contender,
    promptOf,
    flags: flagsFor(policy),
    sessionHeader: sessionPolicies.includes(policy) ? sessionHeader : undefined,
  };
}

export interface Replication {
  readonly router: string;
  readonly replicas: number;
  readonly workers: number;
  /** Whether pd-proxy's replicas go without a shared scheduler. */
  readonly apart: boolean;
}

export async function startReplicas(
  { router, replicas, workers, apart }: Replication,
  deployment: Deployment,
) {
  const { contender, flags } = routerNamed(router);
  const port = String(await freePort());
  const proxies = [];
  while (proxies.length < replicas) {
    const sharing = proxies.length === 0 ? ["--admin-port", port] : ["--scheduler", `127.0.0.1:${port}`];
    const own = ["--workers", String(workers), ...(replicas > 1 && !apart ? sharing : [])];
    const all = router.startsWith("pd-proxy") ? [...flags, ...own] : flags;
    proxies.push(await startContender(contender, deployment, { flags: all, capMiB: 2048 }));
  }
  return { serving: () => proxies, stop: () => Promise.all(proxies.map((proxy) => proxy.stop())) };
}

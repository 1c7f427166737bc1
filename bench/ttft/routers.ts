// Each router and policy that a replay can run, by the name `ROUTER:POLICY`.

import { contenders, sglangRouter } from "../support/proxies.ts";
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

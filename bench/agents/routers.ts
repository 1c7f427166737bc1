// Each router and policy that agents can be served by, under the name `ROUTER:POLICY`. A peer's policy is for both
// roles. Every router is told the conversation, in its own header.

import { contenders, smg } from "../support/proxies.ts";

export const routers = {
  "pd-proxy": {
    contender: contenders["pd-proxy"],
    policies: ["lowest_ttft"],
    flags: ["--log-level", "warn", "--skip-link-checks"],
    sessionHeader: "x-session-id",
  },
  smg: {
    contender: smg,
    policies: ["cache_aware", "manual", "consistent_hashing"],
    flags: ["--assignment-mode", "min_load"],
    sessionHeader: "x-smg-routing-key",
  },
  "vllm-router": {
    contender: contenders["vllm-router"],
    policies: ["cache_aware", "sticky_least_loaded", "consistent_hash"],
    flags: [],
    sessionHeader: "x-session-id",
  },
};

export const routerNames = Object.entries(routers).flatMap(([router, { policies }]) =>
  policies.map((policy) => `${router}:${policy}`),
);

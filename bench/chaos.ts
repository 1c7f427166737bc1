// npm run chaos -- [--requests N] [--seed N] [--max-seconds N] [--proxy NAME]... [--variant LABEL]...

import { parseArgs } from "node:util";
import { mixedPools, variants } from "../test/support/variants.ts";
import { runChaos } from "./chaos/run.ts";
import { machine, printTable } from "./support/report.ts";

const { values } = parseArgs({
  options: {
    requests: { type: "string", default: "25000" },
    seed: { type: "string", default: "1" },
    "max-seconds": { type: "string", default: "120" },
    variant: { type: "string", multiple: true },
    proxy: { type: "string", multiple: true, default: ["pd-proxy", "vllm-router"] },
  },
});

const rows = [];
for (const variant of [...variants, mixedPools]) {
  const { label } = variant;
  if (values.variant && !values.variant.includes(label)) continue;
  for (const proxy of values.proxy) {
    // vllm-router speaks no other connector without ZMQ registration, which the simulator lacks.
    if (proxy === "vllm-router" && !["mooncake", "nixl"].includes(label)) continue;
    const sizes = {
      requests: Number(values.requests),
      seed: Number(values.seed),
      maxSeconds: Number(values["max-seconds"]),
    };
    const result = await runChaos({ proxy, variant, gapMs: 2000, ...sizes });
    console.error(label, proxy, JSON.stringify(result));
    rows.push({ connector: label, proxy, ...result });
    const { wrong, hung, crashes, leaked, counted } = result;
    if (proxy === "pd-proxy" && wrong + hung + crashes + leaked + counted > 0) process.exitCode = 1;
  }
}
printTable(`Chaos with seed ${values.seed} on ${machine()}`, rows);
process.exit();

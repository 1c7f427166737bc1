import { expect, test } from "vitest";
import { runChaos } from "../../bench/chaos/run.ts";
import { mixedPools, testedVariants } from "../support/variants.ts";

// Holds last 1.5 s here, so the runs go one at a time: a starved simulator would use up their margin.
test.for([...testedVariants, mixedPools])(
  "a short chaos run under $label",
  { timeout: 90_000 },
  async (variant) => {
    const result = await runChaos({
      proxy: "pd-proxy",
      variant,
      requests: 300,
      seed: 5,
      maxSeconds: 20,
      gapMs: 600,
    });
    expect(result).toMatchObject({ wrong: 0, hung: 0, crashes: 0, counted: 0 });
    expect(result.right).toBeGreaterThan(0);
    expect(result.outages).toBeGreaterThan(0);
  },
);

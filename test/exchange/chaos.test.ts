import { expect, test } from "vitest";
import { runChaos } from "../../bench/chaos/run.ts";
import { testedVariants } from "../support/variants.ts";

// Leases last 1.5 s here, so the runs go one at a time: a starved simulator would use up their margin.
test.for(testedVariants)(
  "a short chaos run under $label",
  { timeout: 90_000 },
  async ({ connector, mode, dispatch }) => {
    const result = await runChaos({
      proxy: "pd-proxy",
      connector,
      mode,
      dispatch,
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

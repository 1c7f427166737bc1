import * as fc from "fast-check";
import { expect, test } from "vitest";
import { batching, gone, rigOf, workOf } from "./rig.ts";

const steps = {
  finish: (lease) => lease.prefillDone({ promptTokens: 100, cachedTokens: 0 }),
  fail: (lease) => lease.prefillDone(undefined),
  reconsider: (lease) => lease.reconsider([]),
  firstToken: (lease) => lease.firstToken(),
  detachPrefill: (lease) => lease.detach("prefill"),
  detachDecode: (lease) => lease.detach("decode"),
  end: (lease) => lease.end(),
  loseDecode: (lease, decodes) =>
    decodes.find(({ ranks }) => ranks[0].id === lease.decode)?.health.checkEnded(gone),
};

test.each([0, 3])(
  "with %i decode engines, leases that have ended claim nothing, whatever came before",
  async (decodeCount) => {
    const script = fc.array(fc.tuple(fc.nat(2), fc.constantFrom(...Object.values(steps))));
    const property = fc.property(script, (moves) => {
      const { placer, prompt, engines, decodes } = rigOf([batching(), batching()], { decodes: decodeCount });
      const want = decodeCount > 0 ? "pair" : "plain";
      const leases = [0, 1, 2].map(() => placer.place({ want, work: workOf(prompt(100)) }).result);
      const claims = () =>
        engines.flatMap((engine) => [...Object.values(engine.claims), engine.ranks[0].claims.legs]);
      for (const [which, step] of moves) {
        step(leases[which], decodes);
        expect(Math.min(...claims())).toBeGreaterThanOrEqual(0);
      }
      for (const lease of leases) lease.end();
      expect(new Set(claims())).toEqual(new Set([0]));
    });
    await fc.assert(property, { seed: 1, numRuns: 60 });
  },
);

test("a prefill engine is in use until its KV has been fetched", () => {
  const { placer, prefills } = rigOf([batching()]);
  const lease = placer.place({ want: "pair" }).result;
  lease.prefillDone({});
  expect(prefills[0]).toMatchObject({ isIdle: false, claims: { legs: 0 } });
  lease.firstToken();
  expect(prefills[0].isIdle).toBe(true);
});

test("a lease and a forecast name ranks by ids that another process would give them too", () => {
  const { views, prompt } = rigOf([batching()], { replicas: 2 });
  const demand = { want: "pair", work: workOf(prompt(100)) };
  const [one, other] = views.map(({ placer }) => ({
    ...placer.forecast(demand),
    ...placer.place(demand).result,
  }));
  expect(JSON.parse(JSON.stringify(one))).toEqual(other);
  expect(one).toMatchObject({
    prefill: views[1].prefills[0].ranks[0].id,
    decode: views[1].decodes[0].ranks[0].id,
  });
});

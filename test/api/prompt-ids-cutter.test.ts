import * as fc from "fast-check";
import { expect, test } from "vitest";
import { PromptIdsCutter } from "../../src/api/prompt-ids-cutter.ts";

const event = (ids) =>
  `data: {"text":"\\"prompt_token_ids\\":[7]","prompt_token_ids":${ids},"token_ids":[1]}\n\n`;

test("the prompt's ids are taken whole, wherever the chunks end", async () => {
  const ids = "[12,345,6789]";
  const whole = Buffer.from(event(ids));
  const ends = fc.uniqueArray(fc.integer({ min: 1, max: whole.length - 1 }), { size: "large" });
  await fc.assert(
    fc.property(ends, fc.boolean(), (cuts, showsIds) => {
      const taken = [];
      const cutter = new PromptIdsCutter({ showsIds, take: (json) => taken.push(json.join("")) });
      const edges = [0, ...cuts.toSorted((a, b) => a - b), whole.length];
      const passed = edges.slice(1).map((end, at) => cutter.cut(whole.subarray(edges[at], end)));
      expect([passed.join(""), taken]).toEqual([event(showsIds ? ids : null), [ids]]);
    }),
    { seed: 18 },
  );
});

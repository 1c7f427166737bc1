import { expect, test } from "vitest";
import { Progress } from "../../src/fleet/progress.ts";

test.each([
  { sentAts: [0, 100], waiting: 1, sure: [] },
  { sentAts: [0, 5000], waiting: 1, sure: [0] },
  { sentAts: [0, 5000, 5100], waiting: 1, sure: [0] },
  { sentAts: [0, 100], waiting: 0, sure: [0, 100] },
  // The engine's counts may be older than the latest leg.
  { sentAts: [0, 19_900], waiting: 1, sure: [] },
])(
  "of legs sent at $sentAts with $waiting waiting, $sure surely have their KV",
  ({ sentAts, waiting, sure }) => {
    const progress = Object.assign(new Progress(), { holdMs: 30_000 });
    const legs = sentAts.map((sentAt) => ({ sentAt, keepsOrder: true, isPending: true }));
    for (const leg of legs) progress.add(leg);
    const counts = { running: legs.length - waiting, waiting };
    progress.startCensus(20_000)({ ...counts, tokens: 1 });
    progress.startCensus(20_500)({ ...counts, tokens: 2 });
    expect(legs.filter(({ hasReadKv }) => hasReadKv).map(({ sentAt }) => sentAt)).toEqual(sure);
  },
);

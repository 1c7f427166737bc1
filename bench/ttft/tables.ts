import { printTable, rounded } from "../support/report.ts";

/** Whether the benchmark's own timers were late enough to matter. */
export const hasLagged = ({ lag, mean }) => lag.mean > 0.025 * mean;

export const isOurs = ({ run }) => run.router.startsWith("pd-proxy");

export function groupBy<Item>(items: Item[], keyOf: (item: Item) => string): Map<string, Item[]> {
  const groups = new Map<string, Item[]>();
  for (const item of items) groups.set(keyOf(item), [...(groups.get(keyOf(item)) ?? []), item]);
  return groups;
}

const titleOf = ({ run }) =>
  `${run.scenario}, ${run.engines} prefill engines, load ${run.load}, ${run.requests} requests (${run.part})`;

export function labelOf({ run: { router, replicas, workers, apart, terse } }): string {
  const notes = [
    replicas > 1 && `${replicas} replicas${apart ? " apart" : ""}`,
    workers > 1 && `${workers} workers`,
    terse && "terse engines",
  ];
  return [router, ...notes.filter(Boolean)].join(", ");
}

function rowOf(result, bestPeer) {
  const { mean, p50, p90, p99, hitRate, perSecond, refused, speed, lag } = result;
  return {
    "": labelOf(result),
    Mean: rounded(mean),
    p50: rounded(p50),
    p90: rounded(p90),
    p99: rounded(p99),
    "Hit rate": `${rounded(100 * hitRate)}%`,
    "Requests/s": rounded(perSecond),
    Refused: refused,
    "Mean over best peer's": bestPeer && rounded(mean / bestPeer.mean),
    Clock: `${rounded(speed)}×, ${rounded(lag.mean)} late${hasLagged(result) ? " (lagged: lower --rate)" : ""}`,
  };
}

export function printResults(results): void {
  for (const [title, group] of groupBy(results, titleOf)) {
    const ranked = group.toSorted((a, b) => a.mean - b.mean);
    const bestPeer = ranked.find((result) => !isOurs(result));
    printTable(
      title,
      ranked.map((result) => rowOf(result, bestPeer)),
    );
  }
}

import { percentile } from "../support/report.ts";
import type { TracedRequest } from "./workload.ts";

export interface Served {
  readonly request: TracedRequest;
  readonly firstTokenAt: number;
}

/** In simulated seconds. Times run from when a request was due, so a late sender hides no waiting. */
export function summarise(requests: TracedRequest[], served: Served[], cachedTokens: number) {
  const waits = served.map(({ request, firstTokenAt }) => (firstTokenAt - request.at) / 1000);
  const endAt = served.reduce((latest, { firstTokenAt }) => Math.max(latest, firstTokenAt), 0);
  return {
    mean: waits.reduce((sum, wait) => sum + wait, 0) / waits.length,
    p50: percentile(waits, 0.5),
    p90: percentile(waits, 0.9),
    p99: percentile(waits, 0.99),
    hitRate: cachedTokens / requests.reduce((sum, { tokens }) => sum + tokens, 0),
    perSecond: (1000 * served.length) / endAt,
    refused: requests.length - served.length,
  };
}

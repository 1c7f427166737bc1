// What became of the latest requests.

import type { RecentFault } from "../../../telemetry/recent-fault.ts";
import type { PeriodView, StatusView } from "../view.ts";

export const minuteMs = 60_000;
// Fewer requests, or a shorter gap between answers, can be chance.
const leastForOutage = { requests: 3, ms: 10_000 };

type Count = "requests" | "answered" | "failed" | "unserved" | "prompt_tokens" | "cached_tokens";

const total = (periods: readonly PeriodView[], key: Count) =>
  periods.reduce((sum, period) => sum + period[key], 0);

export function lastMinute({ history, faults, now }: StatusView) {
  const periods = history.filter(({ at }) => now - at <= minuteMs);
  const sum = (key: Count) => total(periods, key);
  const lost = sum("failed") + sum("unserved");
  const answeredIn = periods.findLast(({ answered }) => answered > 0);
  const since = periods.filter(({ at }) => !answeredIn || at > answeredIn.at);
  const lostInRow = total(since, "failed") + total(since, "unserved");
  const gapMs = answeredIn ? now - answeredIn.at - answeredIn.ms : minuteMs;
  const isOutage = lostInRow >= leastForOutage.requests && gapMs >= leastForOutage.ms;
  // Some callers always give up, or have a wrong key.
  const isMostlyUnserved = isOutage || sum("unserved") > sum("answered");
  const isCause = ({ effect, at }: RecentFault) =>
    now - at <= minuteMs && (effect === "failed" || (effect === "unserved" && isMostlyUnserved));
  return {
    sum,
    perSecond: sum("requests") / Math.max(1, (now - (periods[0]?.at ?? now)) / 1000),
    lost,
    /** A stream that fails may have been counted before this minute. */
    lostShare: lost && lost / Math.max(lost, sum("requests")),
    lostInRow,
    isOutage,
    isTrouble: sum("failed") > 0 || isMostlyUnserved,
    /** The faults behind that, latest first. */
    causes: faults.filter(isCause).sort((a, b) => b.at - a.at),
  };
}

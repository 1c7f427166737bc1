// The latest failed requests, for the status page.

import { catalogue, type FaultKind } from "../faults/catalogue.ts";
import type { Fault } from "../faults/fault.ts";
import { shorten } from "../faults/problem.ts";
import type { RecentFault } from "./recent-fault.ts";
import type { RequestRecord } from "./record.ts";

const keptPerSide = 10;
const longestText = 600;

/** The catalogue's, and the outcomes for which the proxy sends no error of its own. */
const kinds: Readonly<Record<string, Omit<FaultKind, "status">>> = {
  ...catalogue,
  retried: {
    side: "engine",
    cause: "An attempt failed, and the request was tried again.",
    fix: "If none is named above, run `pd-proxy explain` on that engine's log.",
  },
  engine_busy: {
    side: "engine",
    cause: "The engines answered 429 or 503.",
    fix: "Add engines, or lower --max-in-flight so that requests wait in the proxy.",
  },
  engine_refused: {
    side: "caller",
    cause: "An engine refused the request.",
    fix: "The caller got the engine's own message, which says what to change.",
  },
};

/** Repeats are counted, and each side has its own room, so that callers' mistakes cannot push out an engine's. */
export class RecentFaults {
  readonly #bySide = new Map<string, Map<string, RecentFault>>();

  note({ outcome, attempts, request_id }: RequestRecord, fault: Fault | undefined): void {
    const code = outcome === "ok" ? "retried" : outcome;
    const kind = kinds[code];
    if (!kind) return;
    const { side, cause, fix } = kind;
    // An attempt's summary is preferred, because a fault may quote an engine, and the engine a prompt.
    const summary = attempts.findLast(({ failure }) => failure)?.failure;
    const message = shorten(summary ?? fault?.message ?? cause, longestText);
    const recent = this.#bySide.get(side) ?? new Map<string, RecentFault>();
    const key = `${code} ${message}`;
    const count = (recent.get(key)?.count ?? 0) + 1;
    recent.delete(key);
    recent.set(key, { code, side, message, fix, request_id, at: Date.now(), count });
    if (recent.size > keptPerSide) recent.delete(recent.keys().next().value as string);
    this.#bySide.set(side, recent);
  }

  /** Latest first, with the callers' after the rest. */
  all(): RecentFault[] {
    const isCallers = ({ side }: RecentFault) => Number(side === "caller");
    return [...this.#bySide.values()]
      .flatMap((recent) => [...recent.values()])
      .sort((a, b) => isCallers(a) - isCallers(b) || b.at - a.at);
  }
}

// The latest failed requests, for the status page.

import { catalogue, type FaultKind } from "../faults/catalogue.ts";
import { shorten } from "../faults/problem.ts";
import type { RecentFault } from "./recent-fault.ts";
import { type RequestRecord, wasRetried } from "./record.ts";

const keptPerSide = 10;
const longestText = 600;

type Occurrence = Omit<RecentFault, "at" | "count">;
type Kind = Pick<FaultKind, "side" | "cause"> & Partial<Pick<RecentFault, "effect">>;

/** The catalogue's, and the outcomes for which the proxy sends no error of its own. */
const kinds: Readonly<Record<string, Kind>> = {
  ...catalogue,
  retried: {
    side: "engine",
    effect: "retried",
    cause: "An attempt failed, and the request was tried again.",
  },
  engine_busy: { side: "engine", cause: "The engines answered 429 or 503." },
  engine_refused: { side: "caller", cause: "An engine refused the request." },
  engine_key_refused: { side: "engine", effect: "unserved", cause: "An engine refused the API key." },
  caller_gave_up: {
    side: "caller",
    effect: "unserved",
    cause: "The caller left while the request was queued.",
  },
};

/** What an operator can do. Most of the catalogue's fixes are for a caller, or only point to the message. */
const fixes: Readonly<Record<string, string>> = {
  internal_error: catalogue.internal_error.fix,
  bad_prefill_reply: catalogue.bad_prefill_reply.fix,
  engine_failed: catalogue.engine_failed.fix,
  engine_busy:
    "If they are busy, add engines, or lower --max-in-flight so that requests wait in the proxy. If not, their logs say why.",
  engine_key_refused:
    "Start the proxy with the engines' --api-key in `OPENAI_API_KEY`, or have callers send that key.",
};

function codeOf(record: RequestRecord): string {
  const { outcome, status, queue_ms, first_token_ms } = record;
  if (outcome === "ok" && wasRetried(record)) return "retried";
  if (outcome === "engine_refused" && (status === 401 || status === 403)) return "engine_key_refused";
  // To leave during the upload, or once tokens have come, says nothing of the engines.
  const wasWaiting = queue_ms !== undefined && first_token_ms === undefined;
  return outcome === "client_closed" && wasWaiting ? "caller_gave_up" : outcome;
}

function whereItWaited({ attempts }: RequestRecord): string | undefined {
  const last = attempts.at(-1);
  if (!last) return undefined;
  const { prefill, prefill_ms, decode } = last;
  const engine =
    prefill && prefill_ms === undefined ? `the prefill engine ${prefill}` : `the engine ${decode}`;
  return `The caller left before ${engine} had answered.`;
}

/** What went wrong with a request, if anything. `told` is the message that its caller got from the proxy. */
export function faultIn(record: RequestRecord, told: string | undefined): Occurrence | undefined {
  const code = codeOf(record);
  const kind = kinds[code];
  if (!kind) return undefined;
  const { side, cause, effect = side === "caller" ? "mistaken" : "failed" } = kind;
  // An attempt's summary is preferred, because a fault may quote an engine, and the engine a prompt.
  const summary =
    code === "caller_gave_up"
      ? whereItWaited(record)
      : record.attempts.findLast(({ failure }) => failure)?.failure;
  const message = shorten(summary ?? told ?? cause, longestText);
  const fix = fixes[code];
  return {
    code,
    side,
    effect,
    message,
    fix: fix && message.includes(fix) ? undefined : fix,
    request_id: record.request_id,
  };
}

/** Repeats are counted, and each side has its own room, so that callers' mistakes cannot push out an engine's. */
export class RecentFaults {
  readonly #bySide = new Map<string, Map<string, RecentFault>>();

  note(fault: Occurrence): void {
    const recent = this.#bySide.get(fault.side) ?? new Map<string, RecentFault>();
    const key = `${fault.code} ${fault.message}`;
    const count = (recent.get(key)?.count ?? 0) + 1;
    recent.delete(key);
    recent.set(key, { ...fault, at: Date.now(), count });
    if (recent.size > keptPerSide) recent.delete(recent.keys().next().value as string);
    this.#bySide.set(fault.side, recent);
  }

  /** Latest first, with the callers' after the rest. */
  all(): RecentFault[] {
    const isCallers = ({ side }: RecentFault) => Number(side === "caller");
    return [...this.#bySide.values()]
      .flatMap((recent) => [...recent.values()])
      .sort((a, b) => isCallers(a) - isCallers(b) || b.at - a.at);
  }
}

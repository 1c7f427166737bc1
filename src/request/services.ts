// What every request shares, whatever its pool.

import type { ByteBudget } from "../api/byte-budget.ts";
import type { Clock } from "../clock.ts";
import type { Admitter } from "../placement/admission.ts";
import type { KeyLimits } from "../placement/key-limits.ts";
import type { RetryBudget } from "../placement/retry-budget.ts";
import type { Balancer } from "../pool/balancer.ts";
import type { Callbacks } from "../pool/callbacks.ts";
import type { Pool } from "../pool/pool.ts";
import type { Logger } from "../telemetry/log.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import type { Tracing } from "../telemetry/tracing.ts";
import type { JournalBudget } from "./journal-budget.ts";
import type { Watchdog } from "./watchdog.ts";

/** In milliseconds. Infinity turns one off. */
export interface Deadlines {
  readonly queue: number;
  readonly prefill: number;
  readonly firstToken: number;
  readonly idle: number;
  readonly request: number;
  readonly heartbeat: number;
  /** Set for those that the operator gave. A default leaves out the time that load or a pause explains. */
  readonly isFirm: Readonly<Record<"prefill" | "firstToken" | "idle" | "request", boolean>>;
}

export interface Services {
  readonly clock: Clock;
  /** Changed in place when the configuration is reloaded. */
  readonly pools: readonly Pool[];
  readonly balancer: Balancer;
  readonly callbacks: Callbacks;
  readonly admission: Admitter;
  readonly keyLimits: KeyLimits;
  readonly retryBudget: RetryBudget;
  readonly watchdog: Watchdog;
  readonly deadlines: Deadlines;
  readonly replyBudget: ByteBudget;
  readonly journalBudget: JournalBudget;
  readonly maxReplyBytes: number;
  readonly metrics: Metrics;
  readonly logger: Logger;
  /** Absent unless the environment asks for spans. */
  readonly tracing?: Tracing | undefined;
}

/** A guard stands in front of one engine, and has no other pool. */
export const isGuard = ({ pools }: Services): boolean => pools[0]?.options.isGuard === true;

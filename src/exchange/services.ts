import type { ByteBudget } from "../api/byte-budget.ts";
import type { Connector, Dispatch } from "../connectors/connector.ts";
import type { Fleet } from "../fleet/fleet.ts";
import type { Links } from "../fleet/links.ts";
import type { Admission } from "../scheduler/admission.ts";
import type { RetryBudget } from "../scheduler/retry-budget.ts";
import type { Scheduler } from "../scheduler/scheduler.ts";
import type { Logger } from "../telemetry/log.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import type { Tracing } from "../telemetry/tracing.ts";
import type { Callbacks } from "./callbacks.ts";
import type { Watchdog } from "./watchdog.ts";

/** In milliseconds. Infinity turns one off. */
export interface Deadlines {
  readonly queue: number;
  readonly prefill: number;
  readonly firstToken: number;
  readonly idle: number;
  readonly request: number;
  readonly heartbeat: number;
  /** How long a prefill engine keeps KV that nobody has fetched. */
  readonly kvHold: number;
  /** Whether the operator said so, or it is the connector's default. */
  readonly isKvHoldGiven: boolean;
  /** Set for those that the operator gave. A default leaves out the time that load or a pause explains. */
  readonly isFirm: Readonly<Record<"prefill" | "firstToken" | "idle" | "request", boolean>>;
}

/** What every request shares. */
export interface Services {
  readonly connector: Connector;
  readonly dispatch: Dispatch;
  readonly callbacks: Callbacks;
  readonly fleet: Fleet;
  readonly links: Links;
  /** Whether a decode engine serves a request alone when no pair can. */
  readonly fallsBack: boolean;
  readonly scheduler: Scheduler;
  readonly admission: Admission;
  readonly retryBudget: RetryBudget;
  readonly watchdog: Watchdog;
  readonly deadlines: Deadlines;
  readonly replyBudget: ByteBudget;
  readonly maxReplyBytes: number;
  readonly metrics: Metrics;
  readonly logger: Logger;
  /** Absent unless the environment asks for spans. */
  readonly tracing?: Tracing | undefined;
}

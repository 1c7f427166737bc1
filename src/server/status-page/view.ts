// What `GET /admin/status` gives the page. It imports no server code, because the browser's is compiled apart.

import type { RecentFault } from "../../telemetry/recent-fault.ts";

export interface PoolView {
  readonly name: string;
  readonly connector: string;
  readonly roles: readonly string[];
  readonly models: readonly string[];
  /** Why it can serve no request. */
  readonly reason: string | null;
  /** Its roles that have no usable engine. */
  readonly missing: readonly string[];
}

export interface FindingView {
  readonly severity: "error" | "warning" | "note";
  readonly code: string;
  readonly message: string;
  readonly evidence: readonly string[];
  readonly fix: string;
}

export interface EngineView {
  readonly name: string;
  readonly pool: string;
  readonly role: string;
  readonly url: string;
  readonly healthy: boolean;
  /** Null too for one that was never up. */
  readonly out_since: number | null;
  readonly sources: readonly string[];
  readonly leaving: boolean;
  readonly draining: boolean;
  /** Whether `POST /admin/drain` set its drain, and so can undo it. */
  readonly drained_here: boolean;
  readonly pause: "pausing" | "paused" | null;
  readonly moves_streams: boolean;
  readonly idle: boolean;
  readonly stalled: boolean;
  /** Why it gets no new work. */
  readonly reason: string | null;
  readonly findings: readonly FindingView[];
  readonly load: number;
  /** The requests whose KV it may still have. */
  readonly transfers: number;
  readonly advertised: object | undefined;
  readonly block_size: {
    readonly min: number;
    readonly max: number | null;
    readonly source: string;
    readonly metric: number | null;
    readonly metric_is_stale: boolean;
  } | null;
}

export interface LinkView {
  readonly pool: string;
  readonly prefill: string;
  readonly decode: string;
  readonly state: "proven" | "broken" | "unverified";
  readonly evidence: readonly string[];
  /** When the latest leg that got its KV was sent. */
  readonly worked_at: number | null;
  readonly code?: string;
  readonly cause?: string;
  readonly fix?: string;
}

export interface PeriodView {
  readonly at: number;
  readonly ms: number;
  /** A stream counts at its first token, and any other request at its end. */
  readonly requests: number;
  readonly answered: number;
  readonly failed: number;
  readonly unserved: number;
  readonly queued: number;
  readonly first_token_p50_ms: number | null;
  readonly first_token_p95_ms: number | null;
  readonly prompt_tokens: number;
  readonly cached_tokens: number;
}

export interface StatusView {
  readonly now: number;
  readonly connector: string;
  /** Whether a change needs the admin token. */
  readonly needs_token: boolean;
  readonly pools: readonly PoolView[];
  readonly in_flight: number;
  readonly queued: number;
  /** The roles of which some pool has no usable engine. */
  readonly missing: readonly string[];
  readonly engines: readonly EngineView[];
  /** A row for each prefill engine and a column for each decode engine. Null where nothing is known, or their pools differ. */
  readonly links: readonly (readonly (LinkView | null)[])[];
  readonly history: readonly PeriodView[];
  readonly faults: readonly RecentFault[];
}

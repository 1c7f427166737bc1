// What the rest of the proxy knows of tracing.

import type { RequestRecord } from "./record.ts";

/** Holds the parent's `traceparent` when a span starts, and is given the span's own. */
export type TraceHeaders = Record<string, string | undefined>;

export interface TracedLeg {
  readonly engine: { readonly name: string; readonly role: string; readonly url: string };
  readonly rank: number;
  readonly method: string;
  readonly path: string;
  readonly result: Promise<string | { readonly kind?: string | undefined; readonly summary?: string }>;
}

export interface Tracing {
  /** Gives the function that ends the span. */
  startRequest(method: string, route: string, headers: TraceHeaders): (record: RequestRecord) => void;
  followLeg(leg: TracedLeg, headers: TraceHeaders): void;
  /** Sends the spans that are left. It never rejects. */
  stop(): Promise<void>;
}

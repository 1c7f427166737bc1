// The status page's browser code is compiled with this, so it imports nothing.

/**
 * `failed`: through an engine's fault or the proxy's. `unserved`: its caller gave up or its key was refused, which
 * is that caller's affair unless it befalls most. `mistaken`: through its caller's fault. `retried`: it was answered.
 */
export type Effect = "failed" | "unserved" | "mistaken" | "retried";

export interface RecentFault {
  readonly code: string;
  readonly side: string;
  readonly effect: Effect;
  readonly message: string;
  /** Only where it adds to the message. */
  readonly fix: string | undefined;
  readonly request_id: string;
  readonly at: number;
  readonly count: number;
}

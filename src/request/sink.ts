// Where a request's answer goes. Once a sink has ended, or its reader has left, it ignores everything.

import type { PromptIdsTaker } from "../api/prompt-ids-cutter.ts";
import type { Fault } from "../faults/fault.ts";

/** A whole reply. */
export interface Reply {
  readonly status: number;
  readonly contentType: string | undefined;
  readonly retryAfter?: string | undefined;
  readonly body: Buffer;
}

export interface Sink {
  /** For the head, until that has gone. */
  readonly headers: Record<string, string | number | string[] | undefined>;
  /** Starts a stream, unless one has started. */
  open(contentType: string): void;
  /** Takes whole events as latin1 text. False means that the reader is behind, until `onDrain` says otherwise. */
  events(text: string): boolean;
  onDrain(listener: () => void): void;
  whole(reply: Reply): void;
  /** Ends a stream with its last events, or any answer with a fault. A child request's sink gets no fault. */
  end(last: string | Fault): void;
  /** Present where the sink wants the prompt's token ids. */
  readonly promptIdsTaker?: PromptIdsTaker;
  /** Replaces ASCII text wherever it appears from now on. */
  redact(secret: string, shown: string): void;
}

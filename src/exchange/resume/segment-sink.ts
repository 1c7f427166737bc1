// The sink of one segment: the part of a stream that one engine makes. It can hold its events back, while the
// proxy decides which segment the caller hears from.

import type { PromptIdsTaker } from "../../api/prompt-ids-cutter.ts";
import type { Reply, Sink } from "../../request/sink.ts";
import type { Journal } from "./journal.ts";

// Past this, the engine's socket holds the rest.
const mostHeldBytes = 32 * 1024;

export class SegmentSink implements Sink, PromptIdsTaker {
  readonly headers: Sink["headers"];
  readonly promptIdsTaker: PromptIdsTaker = this;
  /** Those that a continuation's engine has reported. */
  promptIds: Buffer[] | undefined;
  /** Set for a continuation, whose events must pass for the first segment's. */
  rewrite: ((events: string) => string) | undefined;
  /** Sees events as they are held. While it gives true, more are read whatever their size. */
  onHeld: ((events: string) => boolean) | undefined;
  readonly #target: Sink;
  readonly #journal: Journal;
  #held: string | undefined;
  #hasEnded = false;
  #drainListener: (() => void) | undefined;

  constructor(target: Sink, journal: Journal) {
    this.headers = target.headers;
    this.#target = target;
    this.#journal = journal;
  }

  get showsIds(): boolean {
    return this.#journal.showsIds;
  }

  take(json: Buffer[]): void {
    if (this.#journal.hasStarted) this.promptIds = json;
    else this.#journal.notePrompt(json);
  }

  hold(): void {
    this.#held ??= "";
  }

  /** Sends what was held, and lets the rest through. */
  release(): void {
    const [held, listener] = [this.#held, this.#drainListener];
    this.#held = this.#drainListener = undefined;
    if (held === undefined) return;
    if (this.#hasEnded) this.end(held);
    else if (held) this.events(held);
    listener?.();
  }

  events(text: string): boolean {
    if (this.#held === undefined) return this.#target.events(this.#pass(text));
    this.#held += text;
    return this.onHeld?.(text) || this.#held.length < mostHeldBytes;
  }

  end(last: string): void {
    this.#hasEnded = true;
    if (this.#held === undefined) this.#target.end(this.#pass(last));
    else this.events(last);
  }

  onDrain(listener: () => void): void {
    if (this.#held === undefined) this.#target.onDrain(listener);
    else this.#drainListener = listener;
  }

  open(contentType: string): void {
    this.#target.open(contentType);
  }

  whole(reply: Reply): void {
    if (this.#held === undefined) this.#target.whole(reply);
  }

  redact(secret: string, shown: string): void {
    this.#target.redact(secret, shown);
  }

  #pass(events: string): string {
    return this.#journal.record(this.rewrite ? this.rewrite(events) : events);
  }
}

// Tells a rank's Progress what one leg shows of it.

import type { HeldBytes } from "../api/byte-budget.ts";
import { mayNameRemoteMedia } from "../api/prompt-media.ts";
import type { PendingLeg, Progress } from "../fleet/progress.ts";

/** What a leg that generates asks of its rank. */
export interface Work extends Pick<PendingLeg, "hidesAnswer" | "isPing" | "keepsOrder" | "bytesToCompute"> {
  /** Asked while the rank is stuck. True means that the request will be tried on another. */
  move?(): boolean;
}

export class LegProgress implements PendingLeg {
  readonly sentAt: number;
  readonly isStreamed: boolean;
  readonly hidesAnswer: boolean;
  readonly isPing: boolean;
  readonly keepsOrder: boolean;
  readonly bytesToCompute: number;
  isPending = true;
  isCounted = false;
  isRunning = false;
  readonly #progress: Progress;
  /** Until it has been searched, or the engine has the leg. */
  #body: HeldBytes | undefined;
  #fetchesMedia = false;
  #isLive = true;

  constructor(
    progress: Progress,
    work: Work,
    sentAt: number,
    isStreamed: boolean,
    body: HeldBytes | undefined,
  ) {
    this.sentAt = sentAt;
    this.isStreamed = isStreamed;
    this.hidesAnswer = work.hidesAnswer;
    this.isPing = work.isPing;
    this.keepsOrder = work.keepsOrder;
    this.bytesToCompute = work.bytesToCompute;
    this.#progress = progress;
    this.#body = body;
    progress.add(this);
  }

  get fetchesMedia(): boolean {
    this.#fetchesMedia ||= this.#body !== undefined && mayNameRemoteMedia(this.#body.bytes);
    this.#body = undefined;
    return this.#fetchesMedia;
  }

  /** vLLM opens a stream once it has rendered the prompt, and just before its core gets it. */
  accepted(): void {
    this.#body = undefined;
    this.#fetchesMedia = false;
    this.#progress.noteAccepted(this);
  }

  /** The core produced output at this time or later. */
  output(at: number): void {
    if (this.isPending) this.#progress.noteFirstOutput(this);
    this.isPending = false;
    if (this.#isLive) this.#progress.noteStep(at);
  }

  /** From now on its tokens may have lain in a socket's buffer for any time. */
  fellBehind(): void {
    this.#isLive = false;
  }

  end(): void {
    this.isPending = false;
    this.#body = undefined;
    this.#progress.remove(this);
  }
}

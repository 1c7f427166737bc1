// Tells a rank's Progress what one leg shows of it.

import { mayNameRemoteMedia } from "../api/prompt-media.ts";
import type { PendingLeg, Progress } from "../fleet/progress.ts";
import type { Body } from "../request/body.ts";
import type { Request } from "../request/request.ts";

/** What a leg asks of its engine's core. */
export type LegWork = "prefill" | "prefill and decode" | "decode" | "release";

// A leg that waits for its KV is overtaken now and then, but one that hangs is overtaken all the time.
const overtakenLatelyMs = 30_000;
const latelyMs = 2000;

export class LegProgress implements PendingLeg {
  readonly sentAt: number;
  readonly isStreamed: boolean;
  readonly hidesAnswer: boolean;
  readonly isPing: boolean;
  readonly keepsOrder: boolean;
  readonly bytesToCompute: number;
  readonly bytes: number;
  isPending = true;
  isCounted = false;
  isRunning = false;
  hasReadKv = false;
  readonly #progress: Progress;
  /** Until it has been searched, or the engine has the leg. */
  #body: Body | undefined;
  #fetchesMedia = false;
  #isLive = true;
  #passedThrough = Number.NEGATIVE_INFINITY;
  #overtakenAt = Number.NEGATIVE_INFINITY;

  constructor(
    progress: Progress,
    request: Request,
    work: LegWork,
    isStreamed: boolean,
    body: Body | undefined,
  ) {
    this.sentAt = request.services.clock.now();
    this.isStreamed = isStreamed;
    this.hidesAnswer = !isStreamed && work.endsWith("decode");
    this.isPing = request.isPing;
    this.keepsOrder = request.priority === 0;
    this.bytes = body?.index.bytes.length ?? 0;
    this.bytesToCompute = work.startsWith("prefill") ? this.bytes : 0;
    this.#progress = progress;
    this.#body = body;
    progress.add(this);
    if (!request.isPing) progress.authorization = request.legHeaders.authorization;
  }

  get fetchesMedia(): boolean {
    this.#fetchesMedia ||= this.#body !== undefined && mayNameRemoteMedia(this.#body.index.bytes);
    this.#body = undefined;
    return this.#fetchesMedia;
  }

  /** Whether the rank's load, or a pause, explains why the leg has shown nothing so far. */
  isQueued(now: number): boolean {
    const progress = this.#progress;
    const { passedThrough, lastPass, activity, silentMs } = progress;
    if (passedThrough !== this.#passedThrough && passedThrough > this.sentAt) this.#overtakenAt = now;
    this.#passedThrough = passedThrough;
    if (activity === "paused" || (lastPass.sentAt < this.sentAt && now - lastPass.at < latelyMs)) return true;
    if (this.keepsOrder && now - this.#overtakenAt < overtakenLatelyMs) return false;
    return silentMs < latelyMs || progress.hasLegBefore(this.sentAt);
  }

  /** Takes what it needs of the body, which is about to be freed. */
  forgetBody(): void {
    this.#fetchesMedia = this.fetchesMedia;
  }

  /** vLLM opens a stream once it has rendered the prompt, and just before its core gets it. */
  accepted(): void {
    this.#body = undefined;
    this.#fetchesMedia = false;
    this.#progress.noteAccepted(this);
  }

  /** The core produced output at this time or later. */
  output(at: number): void {
    if (this.isPending) this.#progress.noteFirstOutput(this, at);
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

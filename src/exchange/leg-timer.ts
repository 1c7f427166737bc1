// Decides when one leg has been silent for too long. Load and pauses stop the time, unless its limit is firm.

import type { EngineServer } from "../connectors/server.ts";
import type { Rank } from "../fleet/engine.ts";
import type { Deadlines } from "../request/services.ts";
import { engineFailed, type Failure, timedOut } from "./failure.ts";

export interface Deadline {
  readonly ms: number;
  readonly isFirm: boolean;
  /** Completes "The decode engine NAME …". */
  readonly missed: string;
  readonly fix: string;
}

// A stream that has been silent for this long ends if its engine is out too. A shorter freeze is waited out.
const vanishedMs = 10_000;

export class LegTimer {
  /** When the stream last moved, or waited for its caller. */
  quietSince = 0;
  dueAt = 0;
  readonly #rank: Rank;
  readonly #restartEpoch: number;
  #deadline: Deadline;
  #excusedAt = 0;

  constructor(rank: Rank, deadline: Deadline, now: number) {
    this.#rank = rank;
    this.#restartEpoch = rank.engine.health.restartEpoch;
    this.#deadline = deadline;
    this.restart(deadline, now);
  }

  restart(deadline: Deadline, now: number): void {
    this.#deadline = deadline;
    this.dueAt = now + deadline.ms;
  }

  /** For the first token or, where there is no stream, for the whole reply. */
  checkStart(now: number, leg: { isQueued(now: number): boolean } | undefined): Failure | undefined {
    const { missed, ms, isFirm, fix } = this.#deadline;
    if (!isFirm && Number.isFinite(ms) && leg?.isQueued(now)) this.dueAt = now + ms;
    return now > this.dueAt ? timedOut(this.#rank.engine, missed, ms, fix) : undefined;
  }

  checkStream(now: number, { idle, isFirm }: Deadlines, server: EngineServer): Failure | undefined {
    const { engine, progress, gauges } = this.#rank;
    // An engine that runs out of KV space puts a stream back in its queue.
    const mayBeQueued = progress.activity === "working" && Boolean(gauges?.waiting);
    const isPaused = progress.activity === "paused" || engine.health.pause === "paused";
    if (!isFirm.idle && (mayBeQueued || isPaused)) this.#excusedAt = now;
    const quietMs = now - this.quietSince;
    if (Math.min(quietMs, now - this.#excusedAt) > idle) {
      const fix = "The stream stalled: check that engine's log, or raise --idle-timeout.";
      return timedOut(engine, "sent no further token", idle, fix);
    }
    // A host that has lost its power or its network sends no reset.
    const { heardAt, restartEpoch } = engine.health;
    const hasVanished =
      now - heardAt > vanishedMs + server.slowestHealthMs(engine.models.owner) ||
      restartEpoch !== this.#restartEpoch;
    return quietMs > vanishedMs && hasVanished
      ? engineFailed(engine, "stopped answering in mid-stream", "lost")
      : undefined;
  }
}

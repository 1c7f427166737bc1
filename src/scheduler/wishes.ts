// What a request asks of the scheduler.

import type { Engine, Rank } from "../fleet/engine.ts";

export interface Wishes {
  /** Engines that already failed this request. They are chosen only when no other is usable. */
  readonly avoid?: ReadonlySet<Engine>;
  /** The prefill ranks that the caller named. */
  readonly named?: readonly Rank[] | undefined;
  /** The caller's `x-session-id`. */
  readonly session?: string | undefined;
  /** Whether the engine can serve this request at all. */
  accepts(engine: Engine): boolean;
  /** Whether the engine could serve it only over a link that may be broken. */
  doubtsLinkOf?(engine: Engine): boolean;
}

export interface Job {
  /** Reading `blocks` hashes the prompt, so it is read only where it can change a choice. */
  readonly prompt: { readonly size: number; readonly blocks: readonly number[] };
  readonly model: string | undefined;
  /** As in vLLM, lower goes first. */
  readonly priority: number;
  readonly answerTokens: number;
}

export const excluded = Number.POSITIVE_INFINITY;

/** A policy chooses only among the ranks of the lowest tier. */
export function tierOf(rank: Rank, wishes: Wishes, now: number): number {
  const { engine } = rank;
  if (!engine.usable || !wishes.accepts(engine)) return excluded;
  if (wishes.named && engine.role === "prefill" && !wishes.named.includes(rank)) return excluded;
  const isStalled = rank.progress.activity !== "working";
  const isDoubtful = engine.isDoubtful(now) || wishes.doubtsLinkOf?.(engine);
  return (isStalled ? 4 : 0) + (wishes.avoid?.has(engine) ? 2 : 0) + (isDoubtful ? 1 : 0);
}

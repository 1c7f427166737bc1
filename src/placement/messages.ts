// What a front end and its scheduler say about placement. They are tuples, since there are several to a request.
// None holds a prompt, and none is sent for a token.

import type { Role } from "../connectors/peer.ts";
import type { RankId } from "../fleet/engine.ts";
import type { Demand, PromptPrefix, PromptUsage, Slice, Work } from "./placer.ts";

/** Chosen by the front end, and never used twice. */
export type LeaseId = number;

/** A prompt that was sent to a prefill rank, and how long ago. */
export type SentPrefix = [rank: RankId, prompt: PromptPrefix, ageMs: number];

export type ToScheduler =
  | [kind: "place", id: LeaseId, pool: string, demand: Demand]
  /** A lease that the front end took by itself, or from an earlier scheduler. */
  | [kind: "hold", id: LeaseId, pool: string, decode: RankId, prefill: RankId | null, work: Work | null]
  | [kind: "prefillDone", id: LeaseId, usage: PromptUsage | null]
  | [kind: "moveTo", id: LeaseId, decode: RankId]
  | [kind: "firstToken", id: LeaseId]
  | [kind: "detach", id: LeaseId, role: Role]
  /** It also withdraws a demand that has yet to be answered. */
  | [kind: "end", id: LeaseId]
  | [kind: "prefixes", pool: string, prefixes: SentPrefix[]];

export type FromScheduler =
  | [kind: "queued", id: LeaseId]
  | [kind: "granted", id: LeaseId, decode: RankId, prefill: RankId | null, slice?: Slice | null]
  /** The scheduler has no engine for it. */
  | [kind: "declined", id: LeaseId];

/** A front end's connection to a scheduler. */
export interface SchedulerLine {
  /** Differs between schedulers, and between two runs of one. */
  readonly schedulerId: string;
  /** A message that is not urgent may wait a moment for others. Their order is kept. */
  send(message: ToScheduler, isUrgent: boolean): void;
}

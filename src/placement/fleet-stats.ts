// What one pool's recent prefills have been like.

import { Average, Ratio } from "./average.ts";
import { IndexTables } from "./prefix-index.ts";

const sharedAbove = 0.12;
const forgetting = 1.001;

export class FleetStats {
  /** Until something is measured, only the proportions between prompts matter. */
  readonly msPerByte = new Ratio(256, 0.01);
  readonly bytesPerToken = new Ratio(256, 4);
  readonly meanWork = new Average(256, 1);
  /** The size of the prefill that the typical byte is part of: that of the long ones, in effect. */
  readonly longWork = new Ratio(1024, 0);
  /** The share of the prompts' bytes that continue a conversation seen before. */
  readonly continued = new Ratio(512, 0);
  /** How often a prefill meets work that this proxy did not send. */
  readonly signsOfOthers = new Average(128, 0, 32);
  readonly tables = new IndexTables();
  prefills = 0;
  /** What a prompt costs however much of it is cached, which is mostly tokenising. It errs on the high side. */
  readMsPerByte = Number.POSITIVE_INFINITY;
  /** Set once a named key has sent work. */
  hasTenants = false;
  /** Until this time, a tenant with no backlog is expected back, and would wait behind whatever is sent ahead. */
  newcomersUntil = Number.NEGATIVE_INFINITY;

  /** Whether other replicas use the same engines. */
  get isShared(): boolean {
    return this.signsOfOthers.value > sharedAbove;
  }

  noteLatency(size: number, latencyMs: number): void {
    this.readMsPerByte = Math.min(this.readMsPerByte * forgetting, latencyMs / size);
  }

  learn(work: number, turnMs: number): void {
    this.msPerByte.add(turnMs, work);
    this.meanWork.add(work);
    this.longWork.add(work * work, work);
    this.prefills++;
  }
}

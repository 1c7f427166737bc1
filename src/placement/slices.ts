// A slice is the leading part of a prompt, prefilled by itself so that short prefills can go between it and the
// rest. The engine's prefix cache joins the parts.

import { sizeOfBlocks } from "../api/prompt-blocks.ts";
import { Average } from "./average.ts";
import type { FleetStats } from "./fleet-stats.ts";
import type { PromptPrefix, Slice, Work } from "./placer.ts";

// Half of vLLM's usual step, below which the step's own cost shows.
const leastTokens = 4096;
// The engine reads the prompt again for each slice, so a slice takes this many times as long as that.
const readsPerSlice = 5;
// A request is tied to a rank that has cached this many times as much of it as is new.
const tiedAbove = 4;

export function prefixOf(prompt: PromptPrefix, slice: Slice | undefined): PromptPrefix {
  if (!slice) return prompt;
  return { size: slice.size, blocks: prompt.blocks.filter((_, at) => sizeOfBlocks(at + 1) <= slice.size) };
}

export const sliced = (work: Work, slice: Slice | undefined): Work =>
  slice ? { ...work, prompt: prefixOf(work.prompt, slice) } : work;

/** Judges for one rank whether slices pay. They do only for requests that are tied to it: others can go elsewhere. */
export class SlicePolicy {
  readonly #stats: FleetStats;
  readonly #tiedShare = new Average(32, 0, 4);
  readonly #gapBetweenTied = new Average(16, 0);
  #lastTiedAt: number | undefined;

  constructor(stats: FleetStats) {
    this.#stats = stats;
  }

  /** `ownCached` leaves out any prefix that every rank has. */
  noteRequest(uncached: number, ownCached: number, now: number): void {
    const isTied = ownCached > tiedAbove * uncached;
    this.#tiedShare.add(Number(isTied));
    if (!isTied) return;
    if (this.#lastTiedAt !== undefined) this.#gapBetweenTied.add(now - this.#lastTiedAt);
    this.#lastTiedAt = now;
  }

  /** The first of a prompt's equal slices, or nothing where it is better whole. */
  firstSliceOf({ size, blocks }: PromptPrefix, cached: number): Slice | undefined {
    if (this.#tiedShare.value < 0.5) return undefined;
    const { readMsPerByte, msPerByte, bytesPerToken } = this.#stats;
    const wholeMs = (size - cached) * msPerByte.value;
    const leastMs = leastTokens * bytesPerToken.value * msPerByte.value;
    const sliceMs = Math.max(leastMs, readsPerSlice * size * readMsPerByte);
    const count = Math.round(wholeMs / sliceMs);
    // Each request that comes meanwhile waits for half of what is being computed.
    const savedMs = ((wholeMs / this.#gapBetweenTied.value) * (wholeMs - wholeMs / count)) / 2;
    if (count < 2 || savedMs < ((count - 1) * sliceMs) / readsPerSlice) return undefined;
    const end = Math.round(cached + (size - cached) / count);
    // Past its last hash, the next slice would not be seen to follow this one.
    return end < sizeOfBlocks(blocks.length) ? { size: end, bytesPerToken: bytesPerToken.value } : undefined;
  }
}

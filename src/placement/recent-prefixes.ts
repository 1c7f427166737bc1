// The prompts that this process has lately had prefilled, from which a new scheduler learns what is cached where.

import type { RankId } from "../fleet/engine.ts";
import type { SentPrefix } from "./messages.ts";
import type { PromptPrefix } from "./placer.ts";

// A few megabytes, which is thousands of prompts.
const mostBlocks = 400_000;
const blocksPerEntry = 16;
const oldestMs = 600_000;

interface Entry {
  readonly rank: RankId;
  readonly prompt: PromptPrefix;
  readonly at: number;
  /** The scheduler that last heard of it. */
  toldTo: string | undefined;
}

const weightOf = ({ prompt }: Entry) => prompt.blocks.length + blocksPerEntry;

export class RecentPrefixes {
  readonly #entries: Entry[] = [];
  #blocks = 0;

  add(entry: Entry): void {
    this.#entries.push(entry);
    this.#blocks += weightOf(entry);
    if (this.#blocks <= mostBlocks) return;
    for (const old of this.#entries.splice(0, Math.ceil(this.#entries.length / 8)))
      this.#blocks -= weightOf(old);
  }

  /** Those that this scheduler has yet to hear of, oldest first. */
  takeNewsFor(schedulerId: string, now: number): SentPrefix[] {
    const news = this.#entries.filter(({ toldTo, at }) => toldTo !== schedulerId && now - at < oldestMs);
    for (const entry of news) entry.toldTo = schedulerId;
    return news.map(({ rank, prompt, at }) => [rank, prompt, Math.round(now - at)]);
  }
}

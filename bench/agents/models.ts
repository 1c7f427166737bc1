// The timing of what the prefill model leaves out: tokenising, transferring KV and decoding.

import { BlockCache, type PromptBlocks } from "../ttft/block-cache.ts";
import { standardEngine, type Timeline } from "../ttft/prefill-model.ts";

export const agentEngine = { ...standardEngine, cacheTokens: 2_000_000 };

// Reading ids is not free either: real vLLM took 18 ms for 98,347.
const msPerToken = { text: 0.002, ids: 0.0002 };
const transferMsPerToken = 1000 / 150_000;
const step = { leastMs: 15, tokensPerMs: 40_000 };

/** Does one thing at a time, in the order given. */
class Lane {
  readonly #timeline: Timeline;
  #freeAt = 0;

  constructor(timeline: Timeline) {
    this.#timeline = timeline;
  }

  run(ms: number, onDone: () => void): void {
    this.#freeAt = Math.max(this.#freeAt, this.#timeline.now()) + ms;
    this.#timeline.at(this.#freeAt, onDone);
  }
}

export class Tokeniser extends Lane {
  read(tokens: number, form: keyof typeof msPerToken, onDone: () => void): void {
    this.run(tokens * msPerToken[form], onDone);
  }
}

/** Each step gives every answer one token, and takes longer the more KV it reads. */
export class DecodeModel {
  movedTokens = 0;
  activeTokens = 0;
  readonly #timeline: Timeline;
  readonly #link: Lane;
  readonly #cache = new BlockCache(agentEngine.cacheTokens);
  /** What is due at which step, the soonest first. */
  readonly #due: { step: number; act(): void }[] = [];
  #steps = 0;
  #stepsAt = 0;
  #timers = 0;

  constructor(timeline: Timeline) {
    this.#timeline = timeline;
    this.#link = new Lane(timeline);
  }

  submit(prompt: PromptBlocks, answerTokens: number, onFirstToken: () => void, onEnd: () => void): void {
    const missing = prompt.tokens - this.#cache.cachedTokens(prompt);
    this.movedTokens += missing;
    this.#link.run(missing * transferMsPerToken, () => {
      this.#cache.store(prompt);
      this.#catchUp();
      this.activeTokens += prompt.tokens;
      const first = Math.ceil(this.#steps) + 1;
      const end = () => {
        this.activeTokens -= prompt.tokens;
        onEnd();
      };
      this.#due.push({ step: first, act: onFirstToken }, { step: first + answerTokens - 1, act: end });
      this.#due.sort((one, other) => one.step - other.step);
      this.#wake();
    });
  }

  get #stepMs(): number {
    return step.leastMs + this.activeTokens / step.tokensPerMs;
  }

  #catchUp(): void {
    const now = this.#timeline.now();
    this.#steps += (now - this.#stepsAt) / this.#stepMs;
    this.#stepsAt = now;
  }

  #wake(): void {
    const timer = ++this.#timers;
    this.#catchUp();
    while (this.#due[0]?.step <= this.#steps + 1e-6) this.#due.shift().act();
    if (this.#due.length === 0) return;
    const dueAt = this.#stepsAt + (this.#due[0].step - this.#steps) * this.#stepMs;
    this.#timeline.at(dueAt, () => timer === this.#timers && this.#wake());
  }
}

// Turns an answer's tokens into the steps of its stream, each of which is one event.

import type { Job } from "./job.ts";
import { reasoningLength } from "./model.ts";
import { endOfReasoningId, TextStream } from "./tokenizer.ts";

export interface Step {
  /** It may be empty, and may belong to earlier ids. */
  readonly text: string;
  readonly ids: readonly number[];
  readonly isFirst: boolean;
  readonly isReasoning: boolean;
}

export class Steps {
  readonly ids: number[] = [];
  readonly stream: TextStream;
  readonly #job: Job;
  readonly #hasChoices: boolean;
  readonly #waitsOnStops: readonly string[];
  #sent = 0;

  constructor(job: Job, isSglang: boolean) {
    const { api, sampling, prompt } = job;
    this.#job = job;
    this.#hasChoices = api === "chat" || api === "completions";
    const stops = this.#hasChoices ? [sampling.stop ?? []].flat() : [];
    // vLLM holds text back in case a stop string begins. SGLang sends no event until it knows.
    this.#waitsOnStops = isSglang ? stops : [];
    this.stream = new TextStream(stops, prompt.made, !isSglang);
  }

  /** Gives nothing while the token waits for others to join it. */
  push(id: number): Step | undefined {
    const { api, body } = this.#job;
    this.ids.push(id);
    // A chat's reasoning parser keeps its marker to itself.
    if (id !== endOfReasoningId || api !== "chat") this.stream.push(id);
    const interval = (this.#hasChoices && body.stream_interval) || 1;
    const mayStop = this.#waitsOnStops.some((stop) =>
      [...stop].some((_, at) => at > 0 && this.stream.text.endsWith(stop.slice(0, at))),
    );
    return this.stream.stop || mayStop || this.ids.length - this.#sent < interval
      ? undefined
      : this.#step(false);
  }

  finish(): Step {
    return this.#step(true);
  }

  #step(isLast: boolean): Step {
    const { api, prompt } = this.#job;
    const from = this.#sent;
    this.#sent = this.ids.length;
    const isReasoning = api === "chat" && prompt.reasons && prompt.made.length + from < reasoningLength;
    return { text: this.stream.take(isLast), ids: this.ids.slice(from), isFirst: from === 0, isReasoning };
  }
}

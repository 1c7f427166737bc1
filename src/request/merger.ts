// Joins the answers of a request's siblings into the one that a single engine would have given.

import { BodyIndex, itemsOf } from "../api/body-index.ts";
import { type Chunk, chunksIn, doneEvent, envelopeOf, eventOf } from "../api/chunks.ts";
import { openAi, type Usage } from "../api/dialect.ts";
import { Fault } from "../faults/fault.ts";
import type { Reply, Sink } from "./sink.ts";

/** Adds up the counts at any depth. */
function sum(a: unknown, b: unknown): unknown {
  if (typeof a === "number" && typeof b === "number") return a + b;
  if (!a || !b || typeof a !== "object" || Array.isArray(a)) return a ?? b;
  const [left, right] = [a, b] as [Usage, Usage];
  return Object.fromEntries(
    Object.keys({ ...left, ...right }).map((key) => [key, sum(left[key], right[key])]),
  );
}

export class Merger {
  readonly #target: Sink;
  readonly #choices: number;
  readonly #usages: Usage[] = [];
  readonly #choiceJson: Buffer[] = [];
  readonly #drainListeners: (() => void)[] = [];
  #bytesLeft: number;
  /** The whole reply of the first sibling. */
  #first: BodyIndex | undefined;
  #envelope: Chunk | undefined;

  /** `choices` is the number for each prompt. */
  constructor(target: Sink, choices: number, maxReplyBytes: number) {
    this.#target = target;
    this.#choices = choices;
    this.#bytesLeft = maxReplyBytes;
  }

  /** The sink of the sibling whose choice has this index. */
  sinkFor(index: number): Sink {
    const target = this.#target;
    return {
      headers: target.headers,
      open: (contentType) => target.open(contentType),
      events: (text) => this.#events(index, text),
      end: (last) => this.#events(index, last as string),
      whole: (reply) => this.#keep(index, reply),
      onDrain: (listener) => this.#onDrain(listener),
      redact: (secret, shown) => target.redact(secret, shown),
    };
  }

  /** Every sibling has its answer. */
  finish(): void {
    const first = this.#first;
    const usage = this.#usage();
    if (!first) {
      this.#target.end((usage ? eventOf({ ...this.#envelope, choices: [], usage }) : "") + doneEvent);
      return;
    }
    const choices = this.#choiceJson.flatMap((json, index) => [Buffer.from(index > 0 ? "," : "["), json]);
    const edits = { choices: Buffer.concat([...choices, Buffer.from("]")]), usage, metrics: undefined };
    this.#target.whole({ status: 200, contentType: "application/json", body: first.edited(edits) });
  }

  #events(index: number, text: string): boolean {
    let merged = "";
    for (const chunk of chunksIn(text)) {
      this.#envelope ??= envelopeOf(chunk);
      const choice = chunk.choices?.[0];
      if (choice) choice.index = index;
      else if (chunk.usage) this.#usages[index] = chunk.usage;
      if (choice || !chunk.usage) merged += eventOf(Object.assign(chunk, this.#envelope));
    }
    return merged === "" || this.#target.events(merged);
  }

  #keep(index: number, { body }: Reply): void {
    this.#bytesLeft -= body.length;
    if (this.#bytesLeft < 0)
      throw new Fault("engine_failed", "The choices together are too large to hold (--max-reply-size).");
    const reply = new BodyIndex(body);
    const [choice, other] = itemsOf("choices", reply.raw("choices"));
    if (!choice || other)
      throw new Fault(
        "engine_failed",
        "An engine was asked for one choice, and its reply has another number.",
      );
    this.#choiceJson[index] = new BodyIndex(choice).edited({ index });
    if (index === 0) this.#first = reply;
    if (reply.raw("usage")) this.#usages[index] = openAi.usageIn(reply);
  }

  // One listener stands for all siblings, since a response warns of a leak at eleven.
  #onDrain(listener: () => void): void {
    if (this.#drainListeners.push(listener) > 1) return;
    this.#target.onDrain(() => {
      for (const each of this.#drainListeners.splice(0)) each();
    });
  }

  /** A prompt counts once, as the sibling that computed it saw it. */
  #usage(): Usage | undefined {
    const cachedIn = (usage: Usage) => openAi.readUsage(usage).cachedTokens ?? 0;
    const byPrompt = Map.groupBy(Object.entries(this.#usages), ([at]) =>
      Math.floor(Number(at) / this.#choices),
    );
    let total: unknown;
    for (const entries of byPrompt.values()) {
      const [first, ...others] = entries.map(([, usage]) => usage).sort((a, b) => cachedIn(a) - cachedIn(b));
      total = sum(total, first);
      for (const { completion_tokens, completion_tokens_details } of others)
        total = sum(total, { completion_tokens, completion_tokens_details, total_tokens: completion_tokens });
    }
    return total as Usage | undefined;
  }
}

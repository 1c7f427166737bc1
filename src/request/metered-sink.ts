// Passes an answer on, and notes how many tokens it took.

import type { BodyIndex } from "../api/body-index.ts";
import { asCount, type Dialect } from "../api/dialect.ts";
import { ifReadable, objectsIn } from "../api/replies.ts";
import type { Fault } from "../faults/fault.ts";
import type { Reply, Sink } from "./sink.ts";

// Quotes inside a string are escaped, so generated text cannot pass for these keys.
const usage = /"(?:usage|meta_info)"\s*:\s*\{/;
const eventWithToken =
  /"(?:(?:content|text|delta|reasoning(?:_content)?|thinking|arguments|partial_json)": ?"[^"]|token_ids": ?\[\d).*/g;

export interface TokenCounts {
  readonly input: number;
  readonly output: number;
}

const none: TokenCounts = { input: 0, output: 0 };

export class MeteredSink implements Sink {
  readonly headers: Sink["headers"];
  /** Each held at least one token. */
  eventsWithTokens = 0;
  readonly #target: Sink;
  readonly #dialect: Dialect;
  #ofWhole = none;
  /** Some streams have a usage in every event, so only these two are parsed. */
  #firstWithUsage: string | undefined;
  #lastWithUsage: string | undefined;

  constructor(target: Sink, dialect: Dialect) {
    this.headers = target.headers;
    this.#target = target;
    this.#dialect = dialect;
  }

  /** What the engine itself has said. 0 where it has not. */
  get reported(): TokenCounts {
    if (this.#firstWithUsage === undefined) return this.#ofWhole;
    const events = Buffer.from(this.#firstWithUsage + (this.#lastWithUsage ?? ""), "latin1");
    return this.#countsIn(events, "text/event-stream", Math.max);
  }

  open(contentType: string): void {
    this.#target.open(contentType);
  }

  events(text: string): boolean {
    this.#note(text);
    return this.#target.events(text);
  }

  onDrain(listener: () => void): void {
    this.#target.onDrain(listener);
  }

  whole(reply: Reply): void {
    if (reply.status === 200) this.#ofWhole = this.#countsIn(reply.body, undefined, (a, b) => a + b);
    this.#target.whole(reply);
  }

  end(last: string | Fault): void {
    if (typeof last === "string") this.#note(last);
    this.#target.end(last);
  }

  redact(secret: string, shown: string): void {
    this.#target.redact(secret, shown);
  }

  #note(events: string): void {
    while (eventWithToken.test(events)) this.eventsWithTokens++;
    if (!usage.test(events)) return;
    if (this.#firstWithUsage === undefined) this.#firstWithUsage = events;
    else this.#lastWithUsage = events;
  }

  #countsIn(body: Buffer, contentType: string | undefined, join: (a: number, b: number) => number) {
    const each = ifReadable(() => objectsIn(body, contentType).map((reply) => this.#countsOf(reply))) ?? [];
    return each.reduce((a, b) => ({ input: join(a.input, b.input), output: join(a.output, b.output) }), none);
  }

  #countsOf(reply: BodyIndex): TokenCounts {
    const dialect = this.#dialect;
    const usage = dialect.usageIn((dialect.envelope && reply.object(dialect.envelope)) || reply);
    return {
      input: dialect.readUsage(usage).promptTokens ?? 0,
      output: asCount(usage.completion_tokens ?? usage.output_tokens) ?? 0,
    };
  }
}

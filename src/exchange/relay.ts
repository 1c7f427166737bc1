// Passes an engine's events to the caller. Nothing is sent until the first event that is not an error.

import { type EventBatch, EventFramer, endingOf, isWholeEvent, readEvents } from "../api/events.ts";
import { PromptIdsCutter } from "../api/prompt-ids-cutter.ts";
import type { ReplyReader } from "../api/replies.ts";
import type { Engine } from "../fleet/engine.ts";
import type { Request } from "../request/request.ts";
import { embeddedError, engineFailed, errorMidStream, type Failure } from "./failure.ts";

export interface RelayOptions {
  readonly reader: ReplyReader;
  /** Called just before the first token goes out. */
  readonly onFirstToken: () => void;
}

/** `behind`: the caller has not kept up, or memory is short, so reading should pause. */
export type RelayState = "flowing" | "behind" | "relayed" | Failure;

export class Relay {
  started = false;
  /** Set by each token, and cleared by whoever has noted it. */
  progressed = false;
  readonly #request: Request;
  readonly #engine: Engine;
  readonly #options: RelayOptions;
  readonly #contentType: string;
  readonly #framer: EventFramer;
  #cutter: PromptIdsCutter | undefined;
  /** Events that came before the first token. Another attempt would send its own. */
  #opening = "";

  constructor(request: Request, engine: Engine, contentType: string, options: RelayOptions) {
    const { replyBudget, maxReplyBytes } = request.services;
    this.#request = request;
    this.#engine = engine;
    this.#options = options;
    this.#contentType = contentType;
    this.#framer = new EventFramer(replyBudget, maxReplyBytes);
    this.#cutter = request.sink.promptIdsTaker && new PromptIdsCutter(request.sink.promptIdsTaker);
  }

  push(chunk: Buffer): RelayState {
    const events = this.#framer.push(this.#cutter?.cut(chunk) ?? chunk);
    if (events === undefined || (this.#cutter && this.#cutter.length > this.#request.services.maxReplyBytes))
      return this.#tooLarge();
    const state = events === "" ? "flowing" : this.#relay(events);
    return state === "flowing" && this.#framer.waiting ? "behind" : state;
  }

  /** The engine has ended its stream. */
  finish(): "relayed" | Failure {
    const rest = this.#framer.flush().trim();
    const { dialect } = this.#options.reader;
    // The last event may lack its blank line, but one that was cut must not go out.
    const state = isWholeEvent(rest, dialect) && this.started ? this.#relay(`${rest}\n\n`, true) : "flowing";
    if (state !== "flowing" && state !== "behind") return state;
    return engineFailed(
      this.#engine,
      `ended its stream without ${endingOf(dialect)}, so the answer is incomplete`,
    );
  }

  /** Looks at a chunk that will not be relayed. */
  showsToken(chunk: Buffer): boolean {
    return this.#options.reader.dialect.token.test(chunk.toString("latin1"));
  }

  onDrain(listener: () => void): void {
    const { waiting } = this.#framer;
    if (waiting) waiting.onRoom(listener);
    else this.#request.sink.onDrain(listener);
  }

  discard(): void {
    this.#framer.flush();
  }

  #relay(events: string, isInDoubt = false): RelayState {
    const { reader, onFirstToken } = this.#options;
    const { sink } = this.#request;
    let { text, hasData, end } = readEvents(events, reader, this.started && !isInDoubt);
    this.progressed ||= hasData;
    if (!this.started) {
      // A token that arrives together with an error has not been sent yet, but is relayed all the same,
      // so that what the caller sees does not depend on how packets were split.
      if (!hasData) return end ? this.#failure(end) : this.#defer(text);
      text = this.#opening + text;
      this.#opening = "";
      this.started = true;
      this.#cutter = undefined;
      onFirstToken();
      sink.open(this.#contentType);
    }
    if (end === "done") {
      sink.end(text);
      return "relayed";
    }
    const keptUp = text === "" || sink.events(text);
    if (end) return this.#failure(end);
    return keptUp ? "flowing" : "behind";
  }

  #defer(text: string): RelayState {
    if (text.includes("data:")) this.#opening += text;
    return this.#opening.length > this.#request.services.maxReplyBytes ? this.#tooLarge() : "flowing";
  }

  #tooLarge(): Failure {
    return engineFailed(this.#engine, "sent an event too large to hold (--max-reply-size)");
  }

  #failure(end: NonNullable<EventBatch["end"]>): Failure {
    if (end === "done") return engineFailed(this.#engine, "ended its stream without a token");
    if (end === "malformed") return engineFailed(this.#engine, "sent an event that is not a JSON object");
    return this.started ? errorMidStream(this.#engine, end) : embeddedError(this.#engine, end, end.json);
  }
}

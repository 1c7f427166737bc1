// A Python traceback, read line by line: whose code it runs through, and what it throws.

import type { Quote } from "./startup.ts";

const frame = /File \\?"([^"]{1,400})", line \d+, in (\S{1,200})/g;

export const exception =
  /(?<![\w.])(?:\w{1,40}\.){0,8}(?:\w{0,60}(?:Error|Exception)|error\.Again)(?=:|\s*$)/;

const transferCode =
  /nixl|mooncake|\bmori|lmcache|p2p_nccl|datadist|kv_(?:transfer|connector|pipe|p2p)\/|_connector\.py|disaggregation\/\w+\/|kv_xfer|remote_kv|invalid_blocks/i;

export const isTracebackLine = (text: string): boolean =>
  text.includes("Traceback (most recent call last)") || (text.includes("File ") && text.search(frame) >= 0);

/** The message before a traceback, which may introduce it. */
export interface Heading {
  readonly quote: Quote;
  readonly isRecognised: boolean;
}

export class Traceback {
  readonly heading: Heading | undefined;
  /** Whether its last line of source or its exception is a known fault. */
  isRecognised = false;
  thrown: Quote | undefined;

  /** Its last frame in transfer code or, if there is none, its last frame. */
  #frame: Quote | undefined;
  #source: Quote | undefined;
  #awaitsSource = false;
  #passesTransferCode = false;
  #endsInDisaggregation = false;

  constructor(heading: Heading | undefined) {
    this.heading = heading;
  }

  /** SGLang runs every step from its disaggregation event loops, so those count only if they throw. */
  get isInTransferCode(): boolean {
    return this.#passesTransferCode || (this.#endsInDisaggregation && this.thrown !== undefined);
  }

  get quotes(): Quote[] {
    return [this.#frame, this.#source, this.thrown].filter((quote) => quote !== undefined);
  }

  /** A log in JSON has a whole traceback on one line. */
  read({ line, text }: Quote, isRecognised: boolean): void {
    const frames = [...text.matchAll(frame)];
    for (const match of frames) this.#addFrame(line, match);
    const last = frames.at(-1);
    const rest = last ? text.slice(last.index + last[0].length) : text;
    const thrown = this.#frame && exception.exec(rest);
    if (thrown) {
      this.thrown = { line, text: rest.slice(thrown.index) };
      this.isRecognised ||= isRecognised;
    } else if (!last && this.#awaitsSource) {
      this.#awaitsSource = false;
      this.#source = { line, text };
      this.isRecognised = isRecognised;
    }
  }

  #addFrame(line: number, [text, path = "", name]: RegExpExecArray): void {
    // The folders above a package can have any name.
    const place = `${path.split("/").slice(-3).join("/")} ${name}`;
    const isTransferCode = transferCode.test(place);
    this.#endsInDisaggregation = place.includes("disaggregation/");
    this.#awaitsSource = isTransferCode || !this.#passesTransferCode;
    if (!this.#awaitsSource) return;
    this.#passesTransferCode = isTransferCode;
    this.#frame = { line, text };
    this.#source = undefined;
  }
}

// Keeps the answer to a request of the proxy's own.

import type { Fault } from "../faults/fault.ts";
import type { Reply, Sink } from "./sink.ts";

// Such answers are a few tokens long, so this only stops an engine that has gone wrong.
const mostBytes = 1024 * 1024;

export class BufferSink implements Sink {
  readonly headers = {};
  contentType: string | undefined;
  #text = "";

  get body(): Buffer {
    return Buffer.from(this.#text, "latin1");
  }

  open(contentType: string | undefined): void {
    this.contentType = contentType;
  }

  events(text: string): boolean {
    if (this.#text.length + text.length <= mostBytes) this.#text += text;
    return true;
  }

  whole({ contentType, body }: Reply): void {
    this.open(contentType);
    this.events(body.toString("latin1"));
  }

  end(last: string | Fault): void {
    if (typeof last === "string") this.events(last);
  }

  onDrain(): void {}
  redact(): void {}
}

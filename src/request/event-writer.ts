// Writes a stream's events to a response, those of one read in one piece. Node's own way takes four pieces and
// several ticks for each event, which is a quarter of what a token costs.

import type { ServerResponse } from "node:http";

const mostPendingBytes = 16 * 1024;

export class EventWriter {
  readonly #response: ServerResponse;
  #pending = "";
  #hasWritten = false;

  constructor(response: ServerResponse) {
    this.#response = response;
  }

  /** `text` is in latin1. False means that the caller is behind, until `onDrain` says otherwise. */
  write(text: string): boolean {
    if (this.#pending === "") process.nextTick(flush, this);
    this.#pending += text;
    if (this.#pending.length > mostPendingBytes) this.flush();
    return this.#response.socket?.writableNeedDrain !== true;
  }

  onDrain(listener: () => void): void {
    this.#response.socket?.once("drain", listener);
  }

  /** For the end of the response, which they must come before. */
  takePending(): string {
    const pending = this.#pending;
    this.#pending = "";
    return pending;
  }

  flush(): void {
    const response = this.#response;
    const text = this.takePending();
    if (text === "" || response.destroyed) return;
    // The head goes out with Node's first write. An HTTP/1.0 caller gets no chunks.
    if (this.#hasWritten && response.chunkedEncoding)
      response.socket?.write(`${text.length.toString(16)}\r\n${text}\r\n`, "latin1");
    else response.write(text, "latin1");
    this.#hasWritten = true;
  }
}

const flush = (writer: EventWriter) => writer.flush();

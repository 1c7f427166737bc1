// The only writer of a caller's response.

import type { ServerResponse } from "node:http";
import { type ByteBudget, tierOfSize } from "../api/byte-budget.ts";
import { type Dialect, openAi } from "../api/dialect.ts";
import { readError } from "../api/replies.ts";
import type { ErrorDetails, Fault } from "../faults/fault.ts";
import { EventWriter } from "./event-writer.ts";
import type { Reply, Sink } from "./sink.ts";

// A caller that reads nothing of a finished answer for this long is dropped.
const unreadTimeoutMs = 600_000;

export const jsonReply = (status: number, json: unknown): Reply => ({
  status,
  contentType: "application/json; charset=utf-8",
  body: Buffer.from(JSON.stringify(json)),
});

export class HttpSink implements Sink {
  readonly headers: Sink["headers"] = {};
  /** The error of the proxy's own that the caller was sent. */
  fault: Fault | undefined;
  readonly #response: ServerResponse;
  readonly #writer: EventWriter;
  readonly #budget: ByteBudget;
  readonly #dialect: Dialect;
  #secrets: [secret: string, shown: string][] | undefined;

  /** `dialect` gives errors their shape. */
  constructor(response: ServerResponse, budget: ByteBudget, dialect = openAi) {
    this.#response = response;
    this.#writer = new EventWriter(response);
    this.#budget = budget;
    this.#dialect = dialect;
  }

  /** The status sent, if one was. */
  get status(): number | undefined {
    return this.#response.headersSent ? this.#response.statusCode : undefined;
  }

  open(contentType: string): void {
    if (this.status || !this.#isOpen) return;
    this.headers["cache-control"] = "no-cache";
    this.headers["x-accel-buffering"] = "no";
    this.#writeHead(200, contentType);
  }

  events(text: string): boolean {
    return !this.#isOpen || this.#writer.write(this.#redacted(text));
  }

  onDrain(listener: () => void): void {
    this.#writer.onDrain(listener);
  }

  whole({ status, contentType, retryAfter, body }: Reply): void {
    if (!this.#isOpen) return;
    if (this.status) {
      const { type = "server_error", message } = readError(body) ?? {};
      const said = message || "The engine did not answer with a stream.";
      this.#endWithEvent({ type, code: status >= 400 ? status : null, param: null, message: said }, status);
      return;
    }
    const sent = this.#secrets ? Buffer.from(this.#redacted(body.toString("latin1")), "latin1") : body;
    this.headers["content-length"] = sent.length;
    if (retryAfter || status === 429 || status === 503) this.headers["retry-after"] = retryAfter || "1";
    this.#writeHead(status, contentType);
    this.#finish(sent);
  }

  end(last: string | Fault): void {
    if (typeof last === "string") this.#finish(this.#writer.takePending() + this.#redacted(last));
    else this.#fail(last);
  }

  redact(secret: string, shown: string): void {
    this.#secrets = [...(this.#secrets ?? []), [secret, shown]];
  }

  get #isOpen(): boolean {
    return !this.#response.writableEnded && !this.#response.destroyed;
  }

  #fail(fault: Fault): void {
    const { error } = fault.toJSON();
    this.fault = fault;
    if (fault.code === "unauthorized") this.headers["www-authenticate"] = "Bearer";
    const { status, retryAfter } = fault;
    if (this.status) this.#endWithEvent(error, status);
    else this.whole({ ...jsonReply(status, this.#dialect.errorBody(error, status)), retryAfter });
  }

  #writeHead(status: number, contentType: string | undefined): void {
    if (contentType) this.headers["content-type"] = contentType;
    this.#response.writeHead(status, this.headers);
  }

  /** The status has gone, so only an error event, with no `[DONE]` after it, can tell the truth. */
  #endWithEvent(error: ErrorDetails, status: number): void {
    this.#writer.flush();
    this.#finish(Buffer.from(this.#redacted(this.#dialect.errorEvent(error, status))));
  }

  /** What the caller has yet to read still takes memory, and is counted until it has. */
  #finish(last: string | Buffer): void {
    if (!this.#isOpen) return;
    const unread = this.#response.end(last, "latin1").writableLength;
    if (unread === 0) return;
    const tier = tierOfSize(unread);
    this.#budget.add(tier, unread);
    this.#response.setTimeout(unreadTimeoutMs).once("close", () => this.#budget.add(tier, -unread));
  }

  #redacted(text: string): string {
    return this.#secrets?.reduce((rest, [secret, shown]) => rest.replaceAll(secret, shown), text) ?? text;
  }
}

import type { OutgoingHttpHeaders } from "node:http";
import type { Writable } from "node:stream";
import { type ByteBudget, tierOfSize } from "../api/byte-budget.ts";
import { type Dialect, openAi } from "../api/dialect.ts";
import { readError } from "../api/replies.ts";
import type { ErrorDetails, Fault } from "../faults/fault.ts";
import type { Reply } from "./failure.ts";

// A caller that reads nothing of a finished answer for this long is dropped.
const unreadTimeoutMs = 600_000;

/** What is needed of an HTTP response. */
export interface Outlet extends Writable {
  readonly headersSent: boolean;
  readonly statusCode: number;
  writeHead(status: number, headers: OutgoingHttpHeaders): unknown;
  setTimeout(ms: number): this;
}

/** The only writer of a response. Once it has ended, or the caller has left, it ignores everything. */
export class Responder {
  readonly headers: OutgoingHttpHeaders;
  /** The shape of errors. */
  dialect: Dialect = openAi;
  /** The error of the proxy's own that the caller was sent. */
  fault: Fault | undefined;
  #concealed: [secret: string, shown: string][] | undefined;
  readonly #response: Outlet;
  readonly #budget: ByteBudget;

  constructor(response: Outlet, headers: OutgoingHttpHeaders, budget: ByteBudget) {
    this.#response = response;
    this.headers = headers;
    this.#budget = budget;
  }

  /** The status sent, if one was. */
  get status(): number | undefined {
    return this.#response.headersSent ? this.#response.statusCode : undefined;
  }

  get isOpen(): boolean {
    return !this.#response.writableEnded && !this.#response.destroyed;
  }

  /** Replaces ASCII text wherever it appears in the response. */
  conceal(secret: string, shown: string): void {
    this.#concealed = [...(this.#concealed ?? []), [secret, shown]];
  }

  send(status: number, contentType: string | undefined, pieces: readonly Buffer[]): void {
    if (!this.isOpen) return;
    let body = pieces.length === 1 ? (pieces[0] as Buffer) : Buffer.concat(pieces);
    if (this.status) {
      const { type = "server_error", message } = readError(body) ?? {};
      const said = message || "The engine did not answer with a stream.";
      this.#endWithEvent({ type, code: status >= 400 ? status : null, param: null, message: said }, status);
      return;
    }
    if (this.#concealed) body = Buffer.from(this.#fit(body.toString("latin1")), "latin1");
    this.headers["content-length"] = body.length;
    if (status === 429 || status === 503) this.headers["retry-after"] ??= "1";
    this.#writeHead(status, contentType);
    this.end(body);
  }

  sendFault(fault: Fault): void {
    this.fault = fault;
    if (fault.code === "unauthorized") this.headers["www-authenticate"] = "Bearer";
    const { status } = fault;
    const { error } = fault.toJSON();
    if (this.status) this.#endWithEvent(error, status);
    else this.sendJson(status, this.dialect.errorBody(error, status));
  }

  sendJson(status: number, json: unknown): void {
    this.send(status, "application/json; charset=utf-8", [Buffer.from(JSON.stringify(json))]);
  }

  sendReply({ status, contentType, retryAfter, body }: Reply): void {
    if (retryAfter) this.headers["retry-after"] = retryAfter;
    this.send(status, contentType, [body]);
  }

  startStream(contentType = "text/event-stream; charset=utf-8"): void {
    if (this.status || !this.isOpen) return;
    this.headers["cache-control"] = "no-cache";
    this.headers["x-accel-buffering"] = "no";
    this.#writeHead(200, contentType);
  }

  /** Takes latin1 text. False means that the caller is behind, and `onDrain` will say when it has caught up. */
  write(events: string): boolean {
    return !this.isOpen || this.#response.write(this.#fit(events), "latin1");
  }

  onDrain(listener: () => void): void {
    this.#response.once("drain", listener);
  }

  heartbeat(): void {
    this.startStream();
    if (!this.#response.writableNeedDrain) this.write(": keep-alive\n\n");
  }

  end(last: string | Buffer): void {
    if (!this.isOpen) return;
    const response = this.#response;
    response.end(typeof last === "string" ? this.#fit(last) : last, "latin1");
    const unread = response.writableLength;
    if (unread === 0) return;
    const tier = tierOfSize(unread);
    this.#budget.add(tier, unread);
    response.setTimeout(unreadTimeoutMs).once("close", () => this.#budget.add(tier, -unread));
  }

  #writeHead(status: number, contentType: string | undefined): void {
    if (contentType) this.headers["content-type"] = contentType;
    this.#response.writeHead(status, this.headers);
  }

  /** The status has gone, so only an error event, with no `[DONE]` after it, can tell the truth. */
  #endWithEvent(error: ErrorDetails, status: number): void {
    this.end(Buffer.from(this.#fit(this.dialect.errorEvent(error, status))));
  }

  #fit(text: string): string {
    return (
      this.#concealed?.reduce((fitted, [secret, shown]) => fitted.replaceAll(secret, shown), text) ?? text
    );
  }
}

// Shares out the process's file descriptors. Running out of them would reset callers and fail legs.

import type { Server, ServerResponse } from "node:http";
import { Fault } from "../faults/fault.ts";
import type { Logger } from "../telemetry/log.ts";

// For the runtime, the listeners and the health checks.
const reserved = 64;
// A request in flight may have two legs. The tenth that these leave is for callers that are being refused.
const shares = { callers: 1 / 2, inFlight: 1 / 5, keptAlive: 1 / 4 };
const warnEveryMs = 10_000;
const fix = "Raise it with ulimit -n, LimitNOFILE or docker --ulimit nofile.";

interface Report {
  readonly userLimits?: { readonly open_files: { readonly soft: number | "unlimited" } };
}

export class OpenFiles {
  readonly #logger: Logger;
  readonly #limit =
    Number((process.report.getReport() as Report).userLimits?.open_files.soft) || Number.POSITIVE_INFINITY;
  readonly #onRequestEnd = () => this.#requests--;
  #connections = 0;
  #requests = 0;
  #warnedAt = Number.NEGATIVE_INFINITY;

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  /** The most requests that can be in flight, of those wanted. */
  allowInFlight(wanted: number, processes: number): number {
    const allowed = processes * this.#share("inFlight");
    if (allowed < wanted)
      this.#warn(`Only ${allowed} requests can be in flight, since the open-file limit is ${this.#limit}.`);
    return Math.min(allowed, wanted);
  }

  countConnectionsOf(server: Server): void {
    const onClose = () => this.#connections--;
    server.on("connection", (socket) => {
      this.#connections++;
      socket.once("close", onClose);
    });
  }

  /** Throws if there are too many callers. Otherwise gives the function to call when the request ends. */
  admit(response: ServerResponse): () => void {
    if (this.#connections > this.#share("keptAlive")) response.setHeader("connection", "close");
    // A burst may connect all at once, and must not be refused whole.
    if (this.#connections <= this.#share("callers") || this.#requests < this.#share("inFlight")) {
      this.#requests++;
      return this.#onRequestEnd;
    }
    const message = `The proxy has as many connections as its open-file limit of ${this.#limit} allows.`;
    if (performance.now() - this.#warnedAt > warnEveryMs) {
      this.#warnedAt = performance.now();
      this.#warn(message);
    }
    throw new Fault("overloaded", `${message} Retry shortly.`);
  }

  #share(use: keyof typeof shares): number {
    return Math.max(1, Math.floor((this.#limit - reserved) * shares[use]));
  }

  #warn(message: string): void {
    this.#logger.warn({ open_file_limit: this.#limit }, `${message} ${fix}`);
  }
}

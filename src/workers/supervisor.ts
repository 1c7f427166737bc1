// Keeps a number of worker processes running.

import cluster, { type Worker } from "node:cluster";
import { once } from "node:events";
import type { Clock } from "../clock.ts";
import type { Logger } from "../telemetry/log.ts";

// A worker that keeps dying as it starts must not take a whole core.
const leastLifeMs = 1000;

export interface SupervisorOptions {
  readonly clock: Clock;
  readonly logger: Logger;
  /** The path of the workers' module. */
  readonly program: string;
  /** Gives what to call when the worker has ended. */
  attend(worker: Worker): () => void;
}

export class Supervisor {
  readonly #options: SupervisorOptions;
  readonly #workers = new Set<Worker>();
  #replaces = false;

  constructor(options: SupervisorOptions) {
    this.#options = options;
    // Their log lines go through this process, so that none is cut by another's.
    cluster.setupPrimary({ exec: options.program, args: [], stdio: ["ignore", "ignore", "inherit", "ipc"] });
  }

  /** Resolves to whether they all came to listen. Only then are those that end replaced. */
  async start(count: number): Promise<boolean> {
    const listens = (worker: Worker) =>
      Promise.race([once(worker, "listening").then(() => true), once(worker, "exit").then(() => false)]);
    const workers = Array.from({ length: count }, () => this.#fork());
    const hasStarted = (await Promise.all(workers.map(listens))).every(Boolean);
    this.#replaces = hasStarted && this.#workers.size === count;
    if (!this.#replaces) for (const worker of this.#workers) worker.process.kill("SIGKILL");
    return this.#replaces;
  }

  /** Replaces no more, and resolves once all have ended. */
  async ended(): Promise<void> {
    this.#replaces = false;
    await Promise.all([...this.#workers].map((worker) => once(worker.process, "close")));
  }

  #fork(): Worker {
    const { clock, logger, attend } = this.#options;
    const worker = cluster.fork();
    const [startedAt, onEnd] = [clock.now(), attend(worker)];
    this.#workers.add(worker);
    worker.on("error", (error) => logger.debug({ err: error }, "a worker's channel failed"));
    // Unlike `exit`, this comes after its last messages.
    worker.process.once("close", (code, signal) => {
      this.#workers.delete(worker);
      onEnd();
      if (!this.#replaces) return;
      logger.error({ pid: worker.process.pid, code, signal }, "a worker has ended, and is being replaced");
      clock.after(Math.max(0, startedAt + leastLifeMs - clock.now()), () => this.#replaces && this.#fork());
    });
    return worker;
  }
}

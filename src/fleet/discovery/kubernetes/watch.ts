// Keeps the pods that match one selector up to date. While the API is away, the last ones stand.

import { type Clock, sleep } from "../../../clock.ts";
import type { Logger } from "../../../telemetry/log.ts";
import { errorCode } from "../../socket-errors.ts";
import type { PodApi } from "./api.ts";
import { ApiError } from "./client.ts";
import type { Pod } from "./pod.ts";

const shortestPauseMs = 100;
const longestPauseMs = 5000;
// After these, as after a lost connection, the watch can resume. A list would only add to a busy server's load.
const notTheVersion = [401, 403, 429, 503];

export class PodWatch {
  /** By name. */
  pods = new Map<string, Pod>();
  readonly #api: PodApi;
  readonly #selector: string;
  readonly #clock: Clock;
  readonly #logger: Logger;
  /** Where the next watch resumes. Without it, the pods are listed first. */
  #version: string | undefined;
  #trouble: string | undefined;

  constructor(api: PodApi, selector: string, clock: Clock, logger: Logger) {
    this.#clock = clock;
    this.#api = api;
    this.#selector = selector;
    this.#logger = logger.child({ selector });
  }

  /** Calls `onChange` whenever `pods` may have changed, and after each failure. */
  async run(onChange: () => void, stopping: AbortSignal): Promise<void> {
    let pauseMs = shortestPauseMs;
    while (!stopping.aborted) {
      const startedAt = this.#clock.now();
      try {
        await this.#follow(onChange);
      } catch (error) {
        if (stopping.aborted) return;
        this.#noteFailure(error);
        onChange();
      }
      const lasted = this.#clock.now() - startedAt > longestPauseMs;
      pauseMs = lasted ? shortestPauseMs : Math.min(2 * pauseMs, longestPauseMs);
      // The jitter keeps replicas from all returning to a restarted server at once.
      await sleep(this.#clock, pauseMs * (0.5 + Math.random() / 2));
    }
  }

  async #follow(onChange: () => void): Promise<void> {
    if (this.#version === undefined) {
      const { pods, version } = await this.#api.list(this.#selector);
      this.pods = new Map(pods.map((pod) => [pod.metadata.name, pod]));
      this.#version = version;
      onChange();
    }
    const events = await this.#api.watch(this.#selector, this.#version);
    if (this.#trouble) this.#logger.info("watching pods again");
    this.#trouble = undefined;
    for await (const { type, pod } of events) {
      this.#version = pod.metadata.resourceVersion;
      if (type === "BOOKMARK") continue;
      if (type === "DELETED") this.pods.delete(pod.metadata.name);
      else this.pods.set(pod.metadata.name, pod);
      onChange();
    }
  }

  #noteFailure(error: unknown): void {
    if (error instanceof ApiError && !notTheVersion.includes(error.status)) this.#version = undefined;
    if (error instanceof ApiError && error.status === 410) {
      this.#logger.info("the resource version has expired; listing pods again");
      return;
    }
    const trouble = describe(error);
    if (trouble !== this.#trouble)
      this.#logger.warn(`pods cannot be watched, so the last ones are kept: ${trouble}`);
    this.#trouble = trouble;
  }
}

const fixes: Readonly<Record<number, string>> = {
  400: "Check the selector.",
  401: "Check --kubernetes-token-file.",
  403: "Give the service account a Role that may list and watch pods.",
};

function describe(error: unknown): string {
  if (error instanceof ApiError) {
    const fix = fixes[error.status] ?? (error.status < 429 ? "Check --kubernetes-api." : "Retrying.");
    return `${error.message} (${error.status}). ${fix}`;
  }
  const code = errorCode(error);
  return /CERT|SIGNATURE/.test(code)
    ? `the API's certificate is not trusted (${code}). Give its CA with --kubernetes-ca.`
    : `the connection to the API failed (${code}). Retrying.`;
}

// A prefill leg that runs while the decode leg is open. The first to fail ends the wait for the other.

import { atMost } from "../../clock.ts";
import { deadlineFor } from "../answer.ts";
import { sendDecode } from "../decode.ts";
import { engineFailed, type Failure } from "../failure.ts";
import type { Leg } from "../leg.ts";
import type { Deadline } from "../leg-timer.ts";
import { sendPrefill } from "../prefill.ts";
import type { SplitAttempt } from "../split-attempt.ts";

/** The prefill leg's own deadline ends this wait. */
const whilePrefilling: Deadline = { ms: Number.POSITIVE_INFINITY, isFirm: true, missed: "", fix: "" };
// How long an answer waits for the prefill's reply. A stream has most need of it at its end.
const soonMs = { stream: 50, whole: 2000 };

export class Overlap {
  readonly #attempt: SplitAttempt;
  #decodeLeg: Leg | undefined;
  #prefill: { readonly leg: Leg; readonly ended: Promise<void> } | undefined;

  constructor(attempt: SplitAttempt) {
    this.#attempt = attempt;
  }

  get hasSentPrefill(): boolean {
    return this.#prefill !== undefined;
  }

  setDeadline(deadline: Deadline): void {
    this.#decodeLeg?.timer.restart(deadline, this.#attempt.request.services.clock.now());
  }

  sendPrefill(params: unknown): void {
    const attempt = this.#attempt;
    const { pool, prefill, request } = attempt;
    if (this.#prefill || !attempt.body || request.stopped) return;
    this.setDeadline(whilePrefilling);
    const { engineId } = prefill;
    // Unless a failure ends both legs, a decode engine keeps its blocks until the KV has arrived.
    const { leg, outcome } = sendPrefill(attempt, params, pool.connector.kv.onFailure !== "error");
    this.#prefill = { leg, ended: outcome.then((failure) => this.#afterPrefill(failure, engineId)) };
    attempt.keepOpenFor(this.#prefill.ended);
  }

  async sendDecode(params: unknown, deadline = whilePrefilling): Promise<Failure | undefined> {
    const isLast = () => this.hasSentPrefill;
    const gate = () => this.#prefillReplyIfNeeded();
    const { leg, result } = sendDecode(this.#attempt, params, {
      deadline,
      work: "prefill and decode",
      isLast,
      gate,
    });
    this.#decodeLeg = leg;
    const failure = await result;
    // After a whole answer the prefill leg is read to its end, as closing it could abort the transfer.
    if (failure) this.#prefill?.leg.interrupt();
    return failure;
  }

  #afterPrefill(failure: Failure | undefined, sentEngineId: string | undefined): void {
    const { request, prefill, transfer, failover, fetch } = this.#attempt;
    if (prefill.engineId !== sentEngineId)
      failure ??= engineFailed(prefill.engine, "restarted under a new id", "lost");
    if (transfer.state === "empty") failure ??= engineFailed(prefill.engine, "stopped early and kept no KV");
    if (!failure) {
      failover?.succeeded(prefill.engine);
      this.setDeadline(deadlineFor(this.#attempt, { work: "decode", fetch }));
    } else if (!request.isCommitted) {
      // A token proves that the KV arrived, whatever became of the prefill's reply.
      this.#decodeLeg?.interrupt(failure);
    }
  }

  /** The answer takes what it asked for of the prompt from the prefill's reply, and the rest if it comes soon. */
  #prefillReplyIfNeeded(): Promise<unknown> | undefined {
    const { request, pool, spec, prefilled } = this.#attempt;
    const ended = prefilled ? undefined : this.#prefill?.ended;
    if (!ended || spec.needsInputLogprobs || spec.needsRoutedExperts) return ended;
    if (pool.connector.server.cacheUsageFrom === "decode") return undefined;
    return atMost(request.services.clock, request.isStreamed ? soonMs.stream : soonMs.whole, ended);
  }
}

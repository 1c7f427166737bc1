// The orders in which the prefill leg runs while the decode leg is open.

import type { BodyIndex } from "../api/body-index.ts";
import { type Params, parseParams } from "../connectors/params/parse.ts";
import { checkKeys } from "../connectors/params/table.ts";
import { countBlocks } from "../connectors/prefill-reply.ts";
import { Fault } from "../faults/fault.ts";
import { atMost } from "../fleet/at-most.ts";
import type { Engine } from "../fleet/engine.ts";
import { inBackground } from "../telemetry/background.ts";
import { deadlineFor, startAnswer } from "./answer.ts";
import type { Upload } from "./call.ts";
import { engineFailed, type Failure, stopped } from "./failure.ts";
import { surelyFits } from "./fit.ts";
import type { Deadline, Leg } from "./leg.ts";
import type { Pairing } from "./pairing.ts";
import { Prefilled } from "./prefilled.ts";

/** The prefill leg's own deadline ends this wait. */
const whilePrefilling: Deadline = { ms: Number.POSITIVE_INFINITY, isFirm: true, missed: "", fix: "" };

// How long an answer waits for the prefill's reply. A stream has most need of it at its end.
const soonMs = { stream: 50, whole: 2000 };

/** Two open legs. The first to fail ends the wait for the other. */
class Overlap {
  readonly #pairing: Pairing;
  #decodeLeg: Leg | undefined;
  #prefillLeg: Leg | undefined;
  #prefillEnded: Promise<void> | undefined;
  #isOver = false;
  #isUnspent = false;

  constructor(pairing: Pairing) {
    this.#pairing = pairing;
    pairing.kv.isOffered = true;
    // The legs carry the ids of now, and the engine may have restarted since it was chosen.
    pairing.kv.confirm();
  }

  get hasSentPrefill(): boolean {
    return this.#prefillEnded !== undefined;
  }

  setDeadline(deadline: Deadline): void {
    this.#decodeLeg?.restartDeadline(deadline);
  }

  sendPrefill(params: unknown): void {
    const { upload, services } = this.#pairing.call;
    if (this.#isOver || !upload || this.hasSentPrefill) return;
    // The request may end first, and a release leg needs its body.
    upload.held.retain();
    this.#prefillEnded = this.#runPrefill(params, upload).finally(() => upload.held.release());
    inBackground(this.#prefillEnded, services.logger);
  }

  async #runPrefill(params: unknown, upload: Upload): Promise<void> {
    const pairing = this.#pairing;
    const { call, failover, prefill, kv } = pairing;
    this.setDeadline(whilePrefilling);
    // Unless the engines give up together, a decode engine keeps its blocks until the KV has arrived.
    const { leg, outcome } = pairing.sendPrefill(params, !call.services.connector.reportsFailedTransfer);
    this.#prefillLeg = leg;
    const { engineId } = prefill;
    const prefilled = await outcome;
    this.#prefillLeg = undefined;
    if (!(prefilled instanceof Prefilled)) {
      if (prefilled.reply || prefilled.unsent) kv.allowClosing();
      this.#failDecode(prefilled);
    } else if (this.#isUnspent) prefilled.release(upload);
    else if (prefill.engineId !== engineId) {
      this.#failDecode(engineFailed(prefill.engine, "restarted under a new id", "lost"));
    } else if (!prefilled.hasKv) {
      kv.allowClosing();
      this.#failDecode(engineFailed(prefill.engine, "stopped early and kept no KV"));
    } else {
      failover.succeeded(prefill.engine);
      this.setDeadline(deadlineFor(call, kv));
    }
  }

  async sendDecode(params: Params, deadline: Deadline): Promise<Failure | undefined> {
    const pairing = this.#pairing;
    const { call, failover, attempt, decode } = pairing;
    const { leg, result } = startAnswer(
      call,
      failover,
      attempt,
      decode,
      pairing.answer(params, {
        deadline,
        generates: "after prefill",
        isLast: () => this.hasSentPrefill,
        gate: () => this.#prefillReplyIfNeeded(),
      }),
    );
    this.#decodeLeg = leg;
    const failure = await result;
    this.#isOver = true;
    // After a whole answer the prefill leg is read to its end, as closing it could abort the transfer.
    if (!failure) return undefined;
    this.#isUnspent =
      !call.committed && pairing.leftKvUnspent(failure) && failure.engine !== pairing.prefill.engine;
    if (this.#isUnspent) {
      pairing.kv.isOffered = false;
      pairing.prefilled?.release(call.upload);
    } else if (failure.engine === decode.engine && pairing.prefilled) pairing.doubtPrefill(failure);
    this.#prefillLeg?.interrupt(stopped());
    return failure;
  }

  /** The answer takes what it asked for of the prompt from the prefill's reply, and the rest if it comes soon. */
  #prefillReplyIfNeeded(): Promise<unknown> | undefined {
    const { generation, call } = this.#pairing;
    if (!this.#prefillLeg) return undefined;
    if (generation.needsInputLogprobs || generation.needsRoutedExperts) return this.#prefillEnded;
    return call.services.connector.limitsOwnPrefill
      ? undefined
      : atMost(call.record.stream ? soonMs.stream : soonMs.whole, this.#prefillEnded as Promise<void>);
  }

  #failDecode(failure: Failure): void {
    // A token proves that the KV arrived, whatever became of the prefill's reply.
    if (!this.#pairing.call.committed) this.#decodeLeg?.interrupt(failure);
  }
}

// A decode leg whose prefill failed occupies one of a Mooncake worker's 20 handlers for the whole hold.
const mostStranded = 8;
const strandedAt = new WeakMap<Engine, number[]>();

function stranded({ call, prefill }: Pairing): number[] {
  const since = performance.now() - call.services.deadlines.kvHold;
  const recent = (strandedAt.get(prefill.engine) ?? []).filter((at) => at > since).slice(-mostStranded);
  strandedAt.set(prefill.engine, recent);
  return recent;
}

type BothParams = Readonly<Record<"prefill" | "decode", Params>>;

/** Whether a sequential connector's legs may overlap, when nothing can check the prefill before the decode. */
function canOverlap(pairing: Pairing): boolean {
  const { call, generation } = pairing;
  const { connector, dispatch } = call.services;
  if (dispatch !== "concurrent" || call.check || call.record.attempts.length > 1) return false;
  if (generation.hasStopIds && connector.fragileDecode) return false;
  return (
    generation.api.lengthFinish === "sure" && surelyFits(pairing) && stranded(pairing).length < mostStranded
  );
}

/** Undefined where the legs must go one after the other. */
export function concurrentParamsFor(pairing: Pairing): BothParams | undefined {
  const { connector } = pairing.call.services;
  if (!connector.concurrentParams) return undefined;
  return connector.order === "concurrent" || canOverlap(pairing)
    ? connector.concurrentParams(pairing)
    : undefined;
}

export async function concurrently(pairing: Pairing, params: BothParams): Promise<Failure | undefined> {
  const { connector } = pairing.call.services;
  const overlap = new Overlap(pairing);
  overlap.sendPrefill(params.prefill);
  const failure = await overlap.sendDecode(params.decode, whilePrefilling);
  if (failure?.engine && connector.fragileDecode && !pairing.prefilled)
    stranded(pairing).push(performance.now());
  return failure;
}

// An engine ignores the answer to its callback and does not correct it, so the wait for another is short.
const afterBadCallbackMs = 1000;

export async function decodeFirst(pairing: Pairing): Promise<Failure | undefined> {
  const { call, prefill, decode } = pairing;
  const { connector, callbacks, deadlines } = call.services;
  const overlap = new Overlap(pairing);
  // Promising the prefill leg now keeps a burst of requests from all choosing the same engine.
  prefill.addLoad(1);
  let isPromised = true;
  const keepPromise = () => {
    if (isPromised) prefill.addLoad(-1);
    isPromised = false;
  };

  const callback = callbacks.expect(decode.engine, (body) => {
    try {
      const params = readCallback(pairing, body);
      decode.reported = { remote_host: params.remote_host, remote_port: params.remote_port };
      decode.engine.blockSize.count(countBlocks(params, undefined));
    } catch (error) {
      const fix = `Its callback was refused: ${(error as Fault).problems[0]?.path ?? "request_id"} is wrong or missing.`;
      if (!overlap.hasSentPrefill)
        overlap.setDeadline({ ms: afterBadCallbackMs, isFirm: true, missed: "made no sound callback", fix });
      throw error;
    }
    pairing.moveTo(decode);
    keepPromise();
    // A copy, since the callback's own body is freed once it is answered.
    overlap.sendPrefill(Buffer.from(body.bytes));
  });
  const fix =
    "Set --callback-url to an address at which it reaches this replica, and check that --host is not loopback " +
    "and that it runs MooncakeLayerwiseConnector.";
  const deadline = {
    ms: deadlines.firstToken,
    isFirm: deadlines.isFirm.firstToken,
    missed: "did not call back",
    fix,
  };
  try {
    return await overlap.sendDecode(connector.callbackParams?.(callback.url) as Params, deadline);
  } finally {
    callback.cancel();
    keepPromise();
  }
}

// An engine that keeps request ids as they are cuts the end off the one that it reports.
const reportedIdLength = 24;

function readCallback({ call, attempt }: Pairing, body: BodyIndex): Params {
  const params = parseParams(body.edited({})) as Params;
  if (!String(params.request_id).includes(attempt.engine_request_id.slice(0, reportedIdLength))) {
    throw new Fault("not_found", "request_id is not that of the request which this URL was made for.");
  }
  const problems = checkKeys(call.services.connector.tables.prefill, params);
  if (problems.length > 0) throw Fault.from("invalid_kv_transfer_params", problems);
  return params;
}

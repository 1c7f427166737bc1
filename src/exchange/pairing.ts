// One attempt at a disaggregated request: its two engines, and the requests that they get.

import type { Edits } from "../api/body-index.ts";
import type { Generation, LegContent } from "../api/generation.ts";
import { type EngineError, ifReadable } from "../api/replies.ts";
import type { Transfer } from "../connectors/connector.ts";
import { parseParams } from "../connectors/params/parse.ts";
import { stopIdsFor } from "../connectors/versions.ts";
import type { Rank } from "../fleet/engine.ts";
import type { Booking } from "../scheduler/prefill-queue.ts";
import type { Stay } from "../scheduler/stay.ts";
import { inBackground } from "../telemetry/background.ts";
import type { AttemptRecord } from "../telemetry/record.ts";
import { type Answer, legRequest, rankHeader, recordEngine, workOf } from "./answer.ts";
import type { Call, Upload } from "./call.ts";
import type { Failover } from "./failover.ts";
import type { Failure, Reply } from "./failure.ts";
import { HeldKv } from "./held-kv.ts";
import { Leg, type LegRequest } from "./leg.ts";
import { Prefilled } from "./prefilled.ts";
import { type Origin, readerFor } from "./reader.ts";
import { notePromptLengths } from "./same-prompt.ts";
import { pinStandIn } from "./stand-in.ts";

export class Pairing implements Transfer, Origin {
  readonly call: Call;
  readonly failover: Failover;
  readonly generation: Generation;
  readonly prefill: Rank;
  readonly id: string | undefined;
  readonly batchSize: number | undefined;
  readonly attempt: AttemptRecord;
  readonly kv: HeldKv;
  /** Replaced only while no engine has been sent the parameters. */
  decode: Rank;
  /** Set once the prefill's reply has been checked. */
  prefilled: Prefilled | undefined;
  /** A link check has neither. The booking passes to the prefill leg, once that is sent. */
  #booking: Booking | undefined;
  readonly #stay: Stay | undefined;

  constructor(
    call: Call,
    failover: Failover,
    generation: Generation,
    prefill: Rank,
    decode: Rank,
    booking?: Booking,
  ) {
    const { connector, scheduler } = call.services;
    this.call = call;
    this.failover = failover;
    this.generation = generation;
    this.prefill = prefill;
    this.decode = decode;
    this.#booking = booking;
    this.#stay = call.upload?.job && scheduler.occupy(decode, call.upload.job);
    this.id = connector.newTransferId?.();
    this.batchSize = generation.batch?.size;
    this.kv = new HeldKv(call.services, prefill.engine, connector.pushesKv && decode.engine);
    this.kv.pinStandIn = () => pinStandIn(this);
    this.attempt = call.newAttempt();
    const addressedId = connector.requestId?.(this);
    if (addressedId) {
      call.responder.conceal(addressedId, this.attempt.engine_request_id);
      this.attempt.engine_request_id = addressedId;
    }
    this.attempt.transfer_id = this.id;
    recordEngine(this.attempt, prefill);
    this.moveTo(decode);
  }

  /** Whether another decode engine could take the KV. */
  get canMove(): boolean {
    const { bindsDecode, matchesByRequestId } = this.call.services.connector;
    // A stored response's id names the decode engine.
    return !bindsDecode && !(matchesByRequestId && this.generation.api.ignoresHeaders);
  }

  /** The decode rank to send the parameters to, chosen as late as the connector allows. */
  latestDecode(): Rank | undefined {
    const { decode, failover } = this;
    if (!this.canMove) return decode;
    if (decode.engine.outage || decode.progress.activity !== "working") return failover.choose("decode");
    return this.#stay ? this.call.services.scheduler.reconsider(this.#stay, failover) : decode;
  }

  end(): void {
    this.kv.letGo();
    this.#booking?.end();
    this.#stay?.end();
  }

  moveTo(decode: Rank): void {
    const { connector, links } = this.call.services;
    this.decode = decode;
    this.#stay?.moveTo(decode);
    if (!this.call.check) {
      this.kv.link = links.between(this.prefill.engine, decode.engine);
      this.kv.link.hasCarried = true;
    }
    recordEngine(this.attempt, decode);
    this.attempt.advertised = {
      prefill: connector.advertised(this.prefill, "prefill"),
      prefill_workers: this.prefill.workerHosts,
      decode: connector.advertised(decode, "decode"),
    };
  }

  /** Sends the prefill leg, and has its reply checked. A reply that comes too late has its KV released. */
  sendPrefill(params: unknown, mustFinish: boolean): { leg: Leg; outcome: Promise<Prefilled | Failure> } {
    const { upload, services } = this.call;
    const { connector, deadlines, logger } = services;
    const sentAt = performance.now();
    const rank = connector.pinsPrefillRank ? this.prefill.rank : rankHeader(this.prefill);
    const request = this.request(upload, connector.limitsOwnPrefill ? "answer" : "prefill", params, rank);
    const onLateReply = (reply: Reply) => {
      upload?.held.retain();
      this.#startHold(sentAt);
      const releasing = Prefilled.from(this, reply, sentAt)
        .then((late) => late instanceof Prefilled && late.release(upload))
        .finally(() => upload?.held.release());
      inBackground(releasing, logger);
    };
    const fix = "If the prompt is long or the engine busy, raise --prefill-timeout.";
    const deadline = {
      ms: deadlines.prefill,
      isFirm: deadlines.isFirm.prefill,
      missed: "did not finish the prefill",
      fix,
    };
    const work = workOf(this.call, this.failover, this.prefill, true, false);
    const leg = new Leg(services, this.prefill, request, { deadline, work, onLateReply, mustFinish });
    this.kv.prefillLeg = leg;
    const booking = this.#booking;
    this.#booking = undefined;
    const outcome = leg
      .reply()
      .then((result) => {
        this.#startHold(sentAt);
        return result.kind ? result : Prefilled.from(this, result.reply, sentAt);
      })
      .finally(() => booking?.end(this.prefilled?.reply));
    return { leg, outcome };
  }

  request(
    upload: Upload | undefined,
    kind: LegContent["kind"],
    params: unknown,
    rank: number | undefined,
  ): LegRequest {
    const id = this.#requestId(kind);
    const edits = upload && this.#edits(upload, kind, params);
    return legRequest(this.call, upload, { path: this.generation.api.path, edits }, id, rank);
  }

  /** The decode leg that fetches the KV. */
  answer(params: unknown, options?: Pick<Answer, "deadline" | "generates" | "gate" | "isLast">): Answer {
    const { call, generation, kv } = this;
    return {
      path: generation.api.path,
      edits: (upload) => this.#edits(upload, "answer", params),
      reader: readerFor(call.services.connector, generation, this),
      generates: "from KV",
      isBatch: this.batchSize !== undefined,
      kv,
      ...options,
    };
  }

  get prefillForCaller(): Origin["prefillForCaller"] {
    return this.call.check ? undefined : (this.prefilled ?? {});
  }

  noteDecodeParams(json: Buffer): void {
    if (this.call.services.connector.showsPinnedAnswer?.(ifReadable(() => parseParams(json)))) {
      this.decode.engine.report("decode_pins_answers", "its replies offer their KV to a next turn");
    }
  }

  notePromptLengths(prefill: number, decode: number): EngineError {
    return notePromptLengths(this, [prefill, decode]);
  }

  /** Whether a decode leg failed in a way that left the prefill's KV pinned and its parameters unspent. */
  leftKvUnspent({ unsent, kind, wasNeverRead }: Failure): boolean {
    const { pushesKv } = this.call.services.connector;
    return Boolean(
      unsent || wasNeverRead || (kind === "refused" && (pushesKv || this.generation.api.refusalKeepsKv)),
    );
  }

  /** A transfer takes two, so after a decode leg's failure the next attempt prefers another prefill as well. */
  doubtPrefill({ kind }: Failure): void {
    if (kind === "broken" || kind === "timeout") this.failover.avoid.add(this.prefill.engine);
  }

  /** A reply that was held up on its way is older than it looks, and so is its lease. */
  #startHold(sentAt: number): void {
    this.kv.startHold(Math.max(sentAt, this.prefill.engine.earliestSendTime(performance.now())));
  }

  #requestId(kind: LegContent["kind"]): string {
    const id = this.attempt.engine_request_id;
    return kind === "release" && !this.call.services.connector.matchesByRequestId ? `${id}-release` : id;
  }

  #edits({ body }: Upload, kind: LegContent["kind"], params: unknown): Edits {
    const { ownedMembers, requestId, fragileDecode } = this.call.services.connector;
    const showsStopIds = kind === "prefill" && fragileDecode && this.generation.hasStopIds;
    const edits = this.generation.api.edits(body, {
      kind,
      params: ownedMembers ? undefined : params,
      requestId: this.#requestId(kind),
      holder: requestId ? undefined : this.decode.engine.name,
      stopIds: showsStopIds ? stopIdsFor(this.prefill.engine.version) : undefined,
    });
    if (!ownedMembers) return edits;
    return {
      ...edits,
      ...Object.fromEntries(ownedMembers.map((key) => [key, undefined])),
      ...(params as Edits),
    };
  }
}

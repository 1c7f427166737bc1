import { setTimeout as sleep } from "node:timers/promises";
import { BodyIndex } from "../api/body-index.ts";
import { type GenerationApi, prefillEdits } from "../api/generation.ts";
import { errorIn, ifReadable, type PrefillReply, readPrefillReply } from "../api/replies.ts";
import type { Handoff, Transfer } from "../connectors/connector.ts";
import { problem } from "../faults/problem.ts";
import type { Rank } from "../fleet/engine.ts";
import { checkIntervalMs } from "../fleet/monitor.ts";
import type { AttemptRecord } from "../telemetry/record.ts";
import { legRequest, rankHeader } from "./answer.ts";
import type { Call, Upload } from "./call.ts";
import { badPrefillReply, embeddedError, engineFailed, type Failure, type Reply } from "./failure.ts";
import { misfit, modelListsToRead } from "./fit.ts";
import { HeldKv } from "./held-kv.ts";
import { Leg } from "./leg.ts";

/** One attempt's two engines. */
export interface Pairing extends Transfer {
  readonly prefill: Rank;
  readonly decode: Rank;
  readonly call: Call;
  readonly api: GenerationApi;
  readonly attempt: AttemptRecord;
  readonly model: unknown;
}

type UsableHandoff = Exclude<Handoff, { kind: "invalid" }>;

/** A finished prefill whose reply has been checked. Its KV must be either offered or released. */
export class Prefilled {
  readonly reply: PrefillReply;
  readonly kv: HeldKv;
  readonly #pairing: Pairing;
  readonly #handoff: UsableHandoff;
  #isReleased = false;

  private constructor(pairing: Pairing, reply: PrefillReply, handoff: UsableHandoff) {
    this.#pairing = pairing;
    this.reply = reply;
    this.#handoff = handoff;
    this.kv = new HeldKv(pairing.call.services, pairing.prefill.engine);
  }

  static async from(pairing: Pairing, { body }: Reply): Promise<Prefilled | Failure> {
    const { prefill, decode, call } = pairing;
    const { connector, fleet } = call.services;
    const { engine } = prefill;
    const read = ifReadable(() => {
      const index = new BodyIndex(body);
      const reply = readPrefillReply(index);
      return { error: errorIn(index), reply, handoff: connector.handoff(pairing, reply) };
    });
    if (!read) {
      const fix = "Check that --prefill names a vLLM server.";
      return badPrefillReply(engine, [
        problem("reply", `${body.length} bytes`, "a JSON object within limits", { fix }),
      ]);
    }
    const { error, reply, handoff } = read;
    if (error) return embeddedError(engine, error, body);
    if (handoff.kind === "invalid") return badPrefillReply(engine, handoff.problems);
    if (handoff.kind === "transfer") {
      prefill.reported = handoff.reported;
      for (const warning of handoff.warnings ?? []) engine.warnOnce(warning);
    }

    const reason = await fleet.monitorOf(engine).refreshIds();
    if (reason) {
      engine.markOut("unfit", reason);
      return engineFailed(engine, `cannot be used: ${reason.replace(/\.$/, "")}`, "lost");
    }
    const lists = modelListsToRead(call.services, [engine, decode.engine]);
    if (lists.length > 0) await Promise.all(lists.map((list) => list.read(call.legHeaders.authorization)));
    return new Prefilled(pairing, reply, handoff);
  }

  /** The parameters for a decode leg that needs room for `answerTokens`, or why it must go without. */
  offer(decode: Rank, answerTokens: number): { params: unknown } | { fallback: string } {
    if (this.#handoff.kind === "no KV") return { fallback: "prefill_stopped" };
    const { call, id, prefill, model } = this.#pairing;
    const { promptTokens } = this.reply;
    const tokens = promptTokens === undefined ? undefined : promptTokens + answerTokens;
    const fallback = misfit(call.services, prefill.engine, decode.engine, { model, tokens });
    return fallback ? { fallback } : { params: this.#handoff.params({ id, prefill, decode }) };
  }

  /** Frees the KV with a one-token decode leg, since engines have no route for that. */
  async release(upload: Upload | undefined): Promise<void> {
    if (this.#isReleased || this.#handoff.kind === "no KV") return;
    this.#isReleased = true;
    upload?.held.retain();
    while (!this.kv.isGone && !this.kv.isTooOldToSend(performance.now())) {
      if (await this.#tryRelease(upload)) break;
      await sleep(checkIntervalMs, undefined, { ref: false });
    }
    upload?.held.release();
  }

  /** False while an engine that could take the leg is out. */
  async #tryRelease(upload: Upload | undefined): Promise<boolean> {
    const { call, api, attempt, decode: chosen } = this.#pairing;
    const { services } = call;
    const others = services.fleet.engines.filter(
      (engine) => engine.role === "decode" && engine !== chosen.engine,
    );
    const receivers = [
      chosen,
      ...(services.connector.bindsDecode ? [] : others.flatMap(({ ranks }) => ranks[0] ?? [])),
    ];
    let isHopeless = true;
    for (const decode of receivers) {
      const offer = this.offer(decode, 1);
      if (!("params" in offer)) continue;
      isHopeless = false;
      if (decode.engine.outage) continue;
      const edits = prefillEdits(api, offer.params);
      const requestId = `${attempt.engine_request_id}-release`;
      const request = legRequest(call, upload, { path: api.path, edits }, requestId, rankHeader(decode));
      const deadline = { ms: services.deadlines.kvHold, missed: "did not release the KV", fix: "" };
      const leg = new Leg(services, decode, request, { deadline, kv: this.kv });
      leg.detach();
      attempt.release_leg = true;
      services.metrics.releases.inc();
      const result = await leg.result;
      if (result === "relayed" || !result.kind || !result.unsent) return true;
    }
    return isHopeless;
  }
}

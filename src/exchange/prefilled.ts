import { setTimeout as sleep } from "node:timers/promises";
import type { BodyIndex } from "../api/body-index.ts";
import { hasRoutedExperts, indexOf } from "../api/prompt-outputs.ts";
import { errorIn, ifReadable, objectsIn, type PrefillReply, readPrefillReply } from "../api/replies.ts";
import type { Handoff } from "../connectors/connector.ts";
import { problem } from "../faults/problem.ts";
import type { Rank } from "../fleet/engine.ts";
import { checkIntervalMs } from "../fleet/monitor.ts";
import { inBackground } from "../telemetry/background.ts";
import { rankHeader, workOf } from "./answer.ts";
import { msSince, type Upload } from "./call.ts";
import { badPrefillReply, embeddedError, type Failure, type Reply } from "./failure.ts";
import { exceedsContext } from "./fit.ts";
import { Leg } from "./leg.ts";
import type { Pairing } from "./pairing.ts";
import { rendersAlike } from "./same-prompt.ts";

type UsableHandoff = Exclude<Handoff, { kind: "invalid" }>;

/** A finished prefill whose reply has been checked. Its KV must be either offered or released. */
export class Prefilled {
  readonly reply: PrefillReply;
  /** The objects of the reply that the answer needs, by their prompt's place in the batch. */
  promptOutputs: Map<number, BodyIndex[]> | undefined;
  readonly #pairing: Pairing;
  readonly #handoff: UsableHandoff;
  #isReleased = false;

  private constructor(pairing: Pairing, reply: PrefillReply, handoff: UsableHandoff) {
    this.#pairing = pairing;
    this.reply = reply;
    this.#handoff = handoff;
  }

  static async from(pairing: Pairing, reply: Reply, sentAt: number): Promise<Prefilled | Failure> {
    const { prefill, call, attempt } = pairing;
    const { engine } = prefill;
    attempt.prefill_ms = msSince(sentAt);
    const prefilled = ifReadable(() => Prefilled.#read(pairing, reply));
    if (!prefilled) {
      const advice = { fix: "Check that --prefill names an engine's own server." };
      return badPrefillReply(engine, [
        problem("reply", `${reply.body.length} bytes`, "a JSON object within limits", advice),
      ]);
    }
    if (!(prefilled instanceof Prefilled)) return prefilled;
    attempt.prompt_tokens = prefilled.reply.promptTokens;
    attempt.cached_tokens = prefilled.reply.cachedTokens;
    if (!call.check) call.services.metrics.countTokens(attempt);
    await call.services.fleet.monitorOf(engine).refreshIds();
    if (!pairing.kv.isOffered) pairing.kv.confirm();
    pairing.prefilled = prefilled;
    return prefilled;
  }

  static #read(pairing: Pairing, { body, contentType }: Reply): Prefilled | Failure | undefined {
    const { prefill, call, generation } = pairing;
    const objects = objectsIn(body, contentType);
    for (const object of objects) {
      const error = errorIn(object);
      if (error) return embeddedError(prefill.engine, error, object.bytes);
    }
    const last = objects.at(-1);
    if (!last) return undefined;
    const reply = readPrefillReply(generation.api.dialect, last);
    const handoff = call.services.connector.handoff(pairing, reply);
    if ("reported" in handoff) prefill.reported = handoff.reported;
    if (handoff.kind === "invalid") return badPrefillReply(prefill.engine, handoff.problems);
    if (handoff.kind === "transfer" && handoff.blocks) prefill.engine.blockSize.count(handoff.blocks);
    if (handoff.kind !== "delivered")
      for (const warning of handoff.warnings ?? []) prefill.engine.warnOnce(warning);

    if (call.check) call.check.prefillReply = last;
    const prefilled = new Prefilled(pairing, reply, handoff);
    for (const [position, object] of objects.entries()) {
      if (!generation.needsInputLogprobs && !hasRoutedExperts(object)) continue;
      const index = body[0] === 0x5b ? position : indexOf(object);
      prefilled.promptOutputs ??= new Map();
      prefilled.promptOutputs.set(index, [...(prefilled.promptOutputs.get(index) ?? []), object]);
    }
    return prefilled;
  }

  get hasKv(): boolean {
    return this.#handoff.kind !== "no KV";
  }

  /** The parameters for a decode leg that needs room for `answerTokens`, or why it must go without. */
  offer(decode: Rank, answerTokens: number): { params: unknown } | { fallback: string } {
    if (this.#handoff.kind !== "transfer") return { fallback: "prefill_stopped" };
    const { call, id, prefill } = this.#pairing;
    const { promptTokens } = this.reply;
    const mayCrash = call.services.connector.fragileDecode && promptTokens !== undefined;
    if (mayCrash && exceedsContext(decode.engine, promptTokens + answerTokens)) {
      return { fallback: "context_exceeded" };
    }
    return { params: this.#handoff.params({ id, prefill, decode }) };
  }

  /** Frees the KV with a one-token decode leg, since engines have no route for that. */
  release(upload: Upload | undefined): void {
    const { call, kv, prefill } = this.#pairing;
    if (this.#isReleased || this.#handoff.kind !== "transfer" || kv.isOffered || !upload) return;
    this.#isReleased = true;
    upload.held.retain();
    prefill.engine.transfers++;
    const releasing = this.#releaseWhenPossible(upload).finally(() => {
      prefill.engine.transfers--;
      upload.held.release();
    });
    inBackground(releasing, call.services.logger);
  }

  async #releaseWhenPossible(upload: Upload): Promise<void> {
    const { kv } = this.#pairing;
    while (!kv.isGone && !kv.isUnsafeToSend(performance.now())) {
      if (await this.#tryRelease(upload)) return;
      await sleep(checkIntervalMs, undefined, { ref: false });
    }
  }

  /** False while an engine that could take the leg is out. */
  async #tryRelease(upload: Upload): Promise<boolean> {
    const pairing = this.#pairing;
    const { call, attempt, failover, kv, decode: chosen } = pairing;
    const { services } = call;
    const others = services.fleet.engines.filter(
      (engine) =>
        pairing.canMove && engine !== chosen.engine && failover.canPair(pairing.prefill.engine, engine),
    );
    let isHopeless = true;
    for (const decode of [chosen, ...others.flatMap(({ ranks }) => ranks[0] ?? [])]) {
      const offer = this.offer(decode, 1);
      if (!("params" in offer)) continue;
      isHopeless = false;
      // With no other chat to come, nothing else would ask a reconnected engine how it renders.
      const stale = [pairing.prefill.engine, decode.engine].filter(
        ({ rendering, outage }) => rendering.isStale && !outage,
      );
      if (!rendersAlike(pairing, decode.engine))
        await Promise.all(stale.map(({ rendering }) => rendering.read(call.legHeaders.authorization)));
      // A stalled engine might read the KV late, and one with another template would read it for another prompt.
      if (
        decode.engine.outage ||
        decode.progress.activity !== "working" ||
        !rendersAlike(pairing, decode.engine)
      )
        continue;
      const request = pairing.request(upload, "release", offer.params, rankHeader(decode));
      const deadline = { ms: kv.lease.ms, isFirm: true, missed: "did not release the KV", fix: "" };
      const work = { ...workOf(call, failover, decode, false, false), move: undefined };
      const leg = new Leg(services, decode, request, { deadline, work, kv });
      leg.detach();
      attempt.release_leg = true;
      services.metrics.releases.inc();
      const result = await leg.reply();
      if (!result.kind || !result.unsent) return true;
    }
    return isHopeless;
  }
}

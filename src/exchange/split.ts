// One attempt at a disaggregated request: the prefill leg, then the decode leg.

import { type Generation, type GenerationApi, prefillEdits } from "../api/generation.ts";
import { editorForCaller, readError } from "../api/replies.ts";
import { withParams } from "../api/smuggling.ts";
import type { Rank } from "../fleet/engine.ts";
import { type Answer, answerFrom, legRequest, plainAnswer, rankHeader, recordEngine } from "./answer.ts";
import { msSince } from "./call.ts";
import type { Attempt } from "./exchange.ts";
import type { Failover } from "./failover.ts";
import type { Failure, Reply } from "./failure.ts";
import { Leg } from "./leg.ts";
import { type Pairing, Prefilled } from "./prefilled.ts";

export function split(api: GenerationApi, generation: Generation, model: unknown): Attempt {
  return async (call, failover) => {
    const { connector, fleet } = call.services;
    if (!fleet.hasUsable("decode"))
      return failover.noEngine(fleet.hasUsable("prefill") ? "decode" : "prefill");
    const prefill = failover.choose("prefill");
    const decode = prefill && failover.choose("decode");
    if (!prefill || !decode) return failover.noEngine("prefill");
    const pairing = {
      id: connector.newTransferId(),
      prefill,
      decode,
      call,
      api,
      attempt: call.newAttempt(),
      model,
    };
    call.record.fallback = undefined;
    recordPair(pairing, decode);

    // Promising the decode leg now keeps a burst of requests from all choosing the same engine.
    decode.addLoad(1);
    const prefilled = await runPrefill(pairing).finally(() => decode.addLoad(-1));
    if (!(prefilled instanceof Prefilled)) {
      decode.engine.legEnded();
      return prefilled;
    }
    failover.succeeded(prefill.engine);
    return runDecode(pairing, prefilled, failover, generation);
  };
}

function recordPair({ call, attempt, id, prefill }: Pairing, decode: Rank): void {
  const { connector } = call.services;
  recordEngine(attempt, prefill);
  recordEngine(attempt, decode);
  attempt.transfer_id = id;
  attempt.advertised = {
    prefill: connector.advertised(prefill, "prefill"),
    prefill_workers: prefill.workerHosts,
    decode: connector.advertised(decode, "decode"),
  };
}

async function runPrefill(pairing: Pairing): Promise<Prefilled | Failure> {
  const { call, api, attempt, prefill } = pairing;
  const { upload, services } = call;
  const { connector, deadlines } = services;
  const sentAt = performance.now();
  const edits = prefillEdits(api, connector.prefillParams(pairing));
  const rank = connector.pinsPrefillRank ? prefill.rank : rankHeader(prefill);
  const request = legRequest(call, upload, { path: api.path, edits }, attempt.engine_request_id, rank);
  const fix = "If the prompt is long or the engine busy, raise --prefill-timeout.";
  const onLateReply = async (reply: Reply) => {
    const late = await Prefilled.from(pairing, reply);
    if (late instanceof Prefilled) await late.release(upload);
  };
  const leg = new Leg(services, prefill, request, {
    deadline: { ms: deadlines.prefill, missed: "did not finish the prefill", fix },
    onLateReply,
  });
  call.waitingOn = leg;
  const result = (await leg.result) as Exclude<Awaited<typeof leg.result>, "relayed">;
  call.waitingOn = undefined;
  if (result.kind) return result;
  attempt.prefill_ms = msSince(sentAt);
  return Prefilled.from(pairing, result.reply);
}

async function runDecode(pairing: Pairing, prefilled: Prefilled, failover: Failover, generation: Generation) {
  const { call, attempt, prefill } = pairing;
  const { bindsDecode } = call.services.connector;
  let decode: Rank | undefined = pairing.decode;
  let failure: Failure | undefined;
  // Until some engine has been sent the parameters, another may take them.
  for (;;) {
    if (decode.engine.outage && !bindsDecode) decode = failover.choose("decode");
    if (call.stopped || !decode) {
      decode?.engine.legEnded();
      release(pairing, prefilled);
      return call.stopped ?? failure ?? failover.noEngine("decode");
    }
    recordPair(pairing, decode);
    const answer = answerFor(pairing, prefilled, decode, generation);
    failure = await answerFrom(call, failover, attempt, decode, answer);
    if (!failure || call.committed) return failure;
    const wasUnreachable = failure.unsent && failure.engine === decode.engine && decode.engine.outage;
    if (wasUnreachable && answer.kv && !bindsDecode) {
      failover.note(failure);
      continue;
    }
    if (failure.unsent || wasNeverRead(failure)) release(pairing, prefilled);
    // A transfer takes two, so the next attempt prefers another prefill engine as well.
    else if (failure.kind === "broken" || failure.kind === "timeout") failover.avoid.add(prefill.engine);
    return failure;
  }
}

function answerFor(
  pairing: Pairing,
  prefilled: Prefilled,
  decode: Rank,
  { tokensNeeded }: Generation,
): Answer {
  const { call, api } = pairing;
  const offer = prefilled.offer(decode, tokensNeeded);
  if ("params" in offer) {
    const edits = withParams(offer.params);
    return {
      path: api.path,
      generates: true,
      edits,
      editReply: editorForCaller(prefilled.reply),
      kv: prefilled.kv,
    };
  }
  call.record.fallback = offer.fallback;
  release(pairing, prefilled);
  return plainAnswer(api.path);
}

function release({ call }: Pairing, prefilled: Prefilled): void {
  void prefilled.release(call.upload);
}

/** A body that fails the engine's schema never reaches its handler, which is what releases KV. */
function wasNeverRead({ reply }: Failure): boolean {
  return reply?.status === 400 && readError(reply.body)?.type === "Bad Request";
}

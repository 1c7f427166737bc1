// The prefill leg, then the decode leg.

import { type Answer, answerFrom, plainAnswer } from "./answer.ts";
import { engineFailed, type Failure } from "./failure.ts";
import type { Pairing } from "./pairing.ts";
import { Prefilled } from "./prefilled.ts";
import { comparePrompts, rendersAlike } from "./same-prompt.ts";

export async function sequentially(pairing: Pairing): Promise<Failure | undefined> {
  const { failover, prefill, decode } = pairing;
  // Promising the decode leg now keeps a burst of requests from all choosing the same engine.
  decode.addLoad(1);
  const prefilled = await runPrefill(pairing).finally(() => decode.addLoad(-1));
  if (!(prefilled instanceof Prefilled)) return prefilled;
  failover.succeeded(prefill.engine);
  return runDecode(pairing, prefilled);
}

async function runPrefill(pairing: Pairing): Promise<Prefilled | Failure> {
  const { call } = pairing;
  const { connector } = call.services;
  // KV that is pushed must be released, which is safe only after a prefill that is known to have succeeded.
  const { leg, outcome } = pairing.sendPrefill(
    connector.prefillParams?.(pairing),
    connector.pushesKv === true,
  );
  call.waitingOn = leg;
  const prefilled = await outcome;
  call.waitingOn = undefined;
  return prefilled;
}

async function runDecode(pairing: Pairing, prefilled: Prefilled): Promise<Failure | undefined> {
  const { call, failover, attempt, kv } = pairing;
  let failure: Failure | undefined;
  // Until some engine has been sent the parameters, another may take them.
  for (;;) {
    const decode = pairing.latestDecode();
    if (call.stopped || !decode) {
      prefilled.release(call.upload);
      return call.stopped ?? failure ?? failover.noEngine("decode");
    }
    if (decode !== pairing.decode) pairing.moveTo(decode);
    failure = rendersAlike(pairing, decode.engine) ? undefined : await comparePrompts(pairing);
    if (failure?.engine === decode.engine && decode.engine.outage && pairing.canMove) {
      failover.note(failure);
      continue;
    }
    if (failure) {
      prefilled.release(call.upload);
      return failure;
    }
    if (kv.wouldFreezeReceiver) {
      return engineFailed(decode.engine, "may have lost the KV that was pushed to it", "lost");
    }
    const answer = answerFor(pairing, prefilled);
    failure = await answerFrom(call, failover, attempt, decode, answer);
    if (!failure || call.committed) return failure;
    const wasUnreachable = failure.unsent && failure.engine === decode.engine && decode.engine.outage;
    if (wasUnreachable && answer.kv && pairing.canMove) {
      failover.note(failure);
      continue;
    }
    if (pairing.leftKvUnspent(failure)) prefilled.release(call.upload);
    else pairing.doubtPrefill(failure);
    return failure;
  }
}

function answerFor(pairing: Pairing, prefilled: Prefilled): Answer {
  const { call, generation, decode, attempt } = pairing;
  const offer = prefilled.offer(decode, generation.tokensNeeded);
  if ("params" in offer) return pairing.answer(offer.params);
  call.record.fallback = offer.fallback;
  prefilled.release(call.upload);
  return plainAnswer(call, generation, attempt, decode);
}

// The prefill leg, then the decode leg.

import type { SequentialOrder } from "../../connectors/connector.ts";
import { whyUnplaced } from "../../pool/availability.ts";
import { wouldRefuse } from "../context-limit.ts";
import { sendDecode } from "../decode.ts";
import { type Failure, stopped, unplaced } from "../failure.ts";
import { sendPrefill } from "../prefill.ts";
import { RenderedIds } from "../rendered-ids.ts";
import { ReusedIds } from "../reused-ids.ts";
import { comparePrompts, rendersAlike } from "../same-prompt.ts";
import type { SplitAttempt } from "../split-attempt.ts";
import { alone } from "./plain.ts";

export async function sequentially(
  attempt: SplitAttempt,
  order: SequentialOrder,
): Promise<Failure | undefined> {
  const { request, pool, prefill, transfer, failover, spec } = attempt;
  let failure = await prefillOf(attempt, order);
  if (failure) return failure;
  failover?.succeeded(prefill.engine);
  // Until some engine has been sent the parameters, another may take them.
  for (;;) {
    if (request.stopped) return stopped(request);
    if (!attempt.reconsiderDecode())
      return failure ?? unplaced(whyUnplaced(pool, { want: "decode", model: spec.model }));
    const { engine } = attempt.decode;
    failure = rendersAlike(attempt, engine) ? undefined : await comparePrompts(attempt);
    failure ??= await answer(attempt);
    const wasUnreachable = failure?.engine === engine && engine.isOut && transfer.state === "pinned";
    if (!failure || !wasUnreachable || !attempt.canMove || !failover || !request.canRetry) return failure;
    failover.note(failure, pool);
  }
}

/** A function of its own, so that a long stream does not keep these legs and the ids in their replies. */
function prefillOf(attempt: SplitAttempt, order: SequentialOrder): Promise<Failure | undefined> {
  const { request, pool, failover, spec, body, decode } = attempt;
  const ids =
    body && failover && ReusedIds.for(spec, body.index, decode.engine, request.services.maxReplyBytes);
  attempt.reusedIds = ids;
  // KV that is pushed must be released, which is safe only after a prefill that is known to have succeeded.
  const mustFinish = pool.connector.kv.receiver === "pushed";
  const { leg, outcome } = sendPrefill(attempt, order.prefillParams(attempt), mustFinish);
  const prefilled = request.await(leg, outcome);
  const rendering = ids && spec.api.rendersIds && RenderedIds.request(attempt);
  if (!rendering) return prefilled;
  return prefilled.then(async (failure) => {
    if (failure) rendering.cancel();
    else ids.take([await rendering.take()]);
    return failure;
  });
}

function answer(attempt: SplitAttempt): Promise<Failure | undefined> {
  const { request, prefilled, decode, spec } = attempt;
  if (prefilled?.params && !wouldRefuse(attempt, decode, spec.tokensNeeded))
    return sendDecode(attempt, prefilled.params(attempt)).result;
  request.log.note({ fallback: prefilled?.params ? "context_exceeded" : "prefill_stopped" });
  return alone(attempt, spec);
}

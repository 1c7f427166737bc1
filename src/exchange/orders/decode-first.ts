// The decode leg, whose engine calls the proxy back with the parameters of the prefill leg.

import type { DecodeFirstOrder } from "../../connectors/connector.ts";
import { type Params, parseParams } from "../../connectors/params/parse.ts";
import type { Fault } from "../../faults/fault.ts";
import type { Failure } from "../failure.ts";
import { noteFacts } from "../prefill.ts";
import type { SplitAttempt } from "../split-attempt.ts";
import { Overlap } from "./overlap.ts";

// An engine ignores the answer to its callback and does not correct it, so the wait for another is short.
const afterBadCallbackMs = 1000;

export function decodeFirst(attempt: SplitAttempt, order: DecodeFirstOrder): Promise<Failure | undefined> {
  const { callbacks, deadlines } = attempt.request.services;
  const overlap = new Overlap(attempt);
  const callback = callbacks.expect(attempt.decode.engine, (body) => {
    try {
      noteFacts(attempt.decode, order.readCallback(parseParams(body.edited({})) as Params, attempt.id));
    } catch (error) {
      const fix = `Its callback was refused: ${(error as Fault).problems[0]?.path ?? "request_id"} is wrong or missing.`;
      if (!overlap.hasSentPrefill)
        overlap.setDeadline({ ms: afterBadCallbackMs, isFirm: true, missed: "made no sound callback", fix });
      throw error;
    }
    attempt.logPeers();
    // A copy, since the callback's own body is freed once it is answered.
    overlap.sendPrefill(Buffer.from(body.bytes));
  });
  const deadline = {
    ms: deadlines.firstToken,
    isFirm: deadlines.isFirm.firstToken,
    missed: "did not call back",
    fix: order.fix,
  };
  return overlap.sendDecode(order.decodeParams(callback.url), deadline).finally(callback.cancel);
}

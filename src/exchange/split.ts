import type { Generation } from "../api/generation.ts";
import type { Rank } from "../fleet/engine.ts";
import type { Job } from "../scheduler/wishes.ts";
import { plainAnswer } from "./answer.ts";
import type { Call } from "./call.ts";
import { ask } from "./direct.ts";
import type { Attempt } from "./exchange.ts";
import type { Failover } from "./failover.ts";
import type { Failure } from "./failure.ts";
import { concurrently, concurrentParamsFor, decodeFirst } from "./overlap.ts";
import { Pairing } from "./pairing.ts";
import { bookPrefill, waitUntil } from "./queue.ts";
import { comparePrompts, rendersAlike } from "./same-prompt.ts";
import { sequentially } from "./sequential.ts";

// Read where it is used, because a frame that kept it would keep the body for as long as the stream.
const jobOf = (call: Call) => call.upload?.job as Job;

/** Has one engine prefill a request and another decode it. */
export function split(generation: Generation): Attempt {
  const alone = (call: Call, failover: Failover, rank: Rank, reason: string) => {
    call.record.fallback = reason;
    return ask(call, failover, rank, (_call, attempt) => plainAnswer(call, generation, attempt, rank));
  };

  return async (call, failover) => {
    const { scheduler, connector, fallsBack } = call.services;
    const resumeFix = "resume the decode engines, which are paused or frozen";
    if (failover.awaitsDecode()) await waitUntil(call, () => !failover.awaitsDecode(), resumeFix);
    if (call.stopped) return call.stopped;

    failover.wantOne();
    const lastResort =
      failover.outlastsLeases && connector.takesPlainRequest ? failover.choose("decode") : undefined;
    if (lastResort) return alone(call, failover, lastResort, "kv_expired");
    const local = failover.named ? undefined : scheduler.chooseForLocalPrefill(jobOf(call), failover);
    if (local) return alone(call, failover, local, "local_prefill");

    failover.wantPair();
    const pending = bookPrefill(call, jobOf(call), failover);
    const booked = pending instanceof Promise ? await pending : pending;
    const decode = booked && failover.choosePartner(booked.rank);
    if (booked && decode) {
      call.record.fallback = undefined;
      return sendLegs(new Pairing(call, failover, generation, booked.rank, decode, booked.booking));
    }
    booked?.booking.end();
    if (call.stopped) return call.stopped;

    failover.wantOne();
    const hasPrefill = failover.peek("prefill") !== undefined;
    const mayBeAlone = fallsBack || (connector.takesPlainRequest && failover.blockage()?.sparesDecode);
    const standIn = mayBeAlone && !failover.named ? failover.choose("decode") : undefined;
    if (standIn) return alone(call, failover, standIn, hasPrefill ? "link_broken" : "no_prefill_engine");
    return failover.noEngine(hasPrefill ? "decode" : "prefill");
  };
}

/** Sends a pair its legs, in the order that the connector needs. */
export async function sendLegs(pairing: Pairing): Promise<Failure | undefined> {
  const { order } = pairing.call.services.connector;
  try {
    const failure = !rendersAlike(pairing, pairing.decode.engine) && (await comparePrompts(pairing));
    if (failure) return failure;
    if (order === "decode first") return await decodeFirst(pairing);
    const params = concurrentParamsFor(pairing);
    return await (params ? concurrently(pairing, params) : sequentially(pairing));
  } finally {
    pairing.end();
  }
}

import type { Generation } from "../api/generation.ts";
import { plainAnswer } from "./answer.ts";
import { direct } from "./direct.ts";
import type { Attempt } from "./exchange.ts";
import type { Failure } from "./failure.ts";
import { canOverlap, concurrently, decodeFirst } from "./overlap.ts";
import { Pairing } from "./pairing.ts";
import { sequentially } from "./sequential.ts";

/** Has one engine prefill a request and another decode it. */
export function split(generation: Generation): Attempt {
  return async (call, failover) => {
    const pair = failover.choosePair();
    if (!("kind" in pair)) {
      call.record.fallback = undefined;
      return sendLegs(new Pairing(call, failover, generation, pair.prefill, pair.decode));
    }
    if (!call.services.fallsBack || failover.named || !failover.peek("decode")) return pair;
    call.record.fallback = failover.peek("prefill") ? "link_broken" : "no_prefill_engine";
    return direct("decode", (_call, attempt, rank) => plainAnswer(call, generation, attempt, rank))(
      call,
      failover,
    );
  };
}

/** Sends a pair its legs, in the order that the connector needs. */
export async function sendLegs(pairing: Pairing): Promise<Failure | undefined> {
  const { order } = pairing.call.services.connector;
  const overlaps = order === "concurrent" || canOverlap(pairing);
  const send = order === "decode first" ? decodeFirst : overlaps ? concurrently : sequentially;
  try {
    return await send(pairing);
  } finally {
    pairing.kv.letGo();
  }
}

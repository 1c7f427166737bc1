import type { Generation } from "../api/generation.ts";
import type { Attempt } from "./exchange.ts";
import { canOverlap, concurrently, decodeFirst } from "./overlap.ts";
import { paired } from "./pairing.ts";
import { sequentially } from "./sequential.ts";

/** Has one engine prefill a request and another decode it, in the order that the connector needs. */
export function split(generation: Generation): Attempt {
  return paired(generation, (pairing) => {
    const { order } = pairing.call.services.connector;
    if (order === "decode first") return decodeFirst(pairing);
    return order === "concurrent" || canOverlap(pairing) ? concurrently(pairing) : sequentially(pairing);
  });
}

// The rules that choose one of several equally preferred ranks.

import { crc32 } from "node:zlib";
import type { Rank } from "../fleet/engine.ts";
import { hashOf, weightOf } from "./rendezvous.ts";

interface Options {
  /** Never empty. */
  readonly candidates: readonly Rank[];
  readonly session: string | undefined;
  /** The share of a decode rank's KV that is taken. */
  fullnessOf(rank: Rank): number;
}

/** Negative when `a` should be chosen before `b`. */
type Order = (a: Rank, b: Rank) => number;

const stickyLoadFactor = 1.25;

const longestWaitFirst: Order = (a, b) => a.claims.turn - b.claims.turn;
export const leastLoadFirst: Order = (a, b) => a.claims.legs - b.claims.legs || longestWaitFirst(a, b);

const first = (ranks: readonly Rank[], order: Order) =>
  ranks.reduce((best, rank) => (order(rank, best) < 0 ? rank : best));

/** Consistent hashing with bounded loads: a session moves on only while its rank is far above the mean. */
function sticky({ candidates, session }: Options): Rank {
  if (session === undefined) return first(candidates, leastLoadFirst);
  const key = crc32(session);
  const total = candidates.reduce((sum, { claims }) => sum + claims.legs, 1);
  const withRoom = candidates.filter(
    ({ claims }) => claims.legs < Math.ceil((stickyLoadFactor * total) / candidates.length),
  );
  return first(withRoom, (a, b) => weightOf(key, hashOf(b)) - weightOf(key, hashOf(a)));
}

export const policies = {
  // Its prefills are placed by the prefill queue instead.
  lowest_ttft: ({ candidates, fullnessOf }) =>
    first(candidates, (a, b) => fullnessOf(a) - fullnessOf(b) || leastLoadFirst(a, b)),
  round_robin: ({ candidates }) => first(candidates, longestWaitFirst),
  least_load: ({ candidates }) => first(candidates, leastLoadFirst),
  sticky,
} satisfies Record<string, (options: Options) => Rank>;

export type PolicyName = keyof typeof policies;
export const policyNames = Object.keys(policies) as PolicyName[];

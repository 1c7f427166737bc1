import type { Rank } from "../fleet/engine.ts";

/** Negative when `a` should be chosen before `b`. */
export type Policy = (a: Rank, b: Rank) => number;

const longestWaitFirst: Policy = (a, b) => a.lastTurn - b.lastTurn;

export const policies = {
  round_robin: longestWaitFirst,
  least_load: (a, b) => a.load - b.load || longestWaitFirst(a, b),
} satisfies Record<string, Policy>;

export type PolicyName = keyof typeof policies;
export const policyNames = Object.keys(policies) as PolicyName[];

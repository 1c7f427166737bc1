// Joins each link to its two engines.

import type { EngineView, LinkView, StatusView } from "../view.ts";

export interface Pair extends Omit<LinkView, "state"> {
  /** `out` while either engine is, since what was known of the link then no longer holds. */
  readonly state: LinkView["state"] | "out";
  readonly ends: readonly [prefill: EngineView, decode: EngineView];
}

/** One pool's links: a row for each prefill engine. */
export function rowsOf({ engines, links }: StatusView, pool: string): Pair[][] {
  const inRole = (role: string) =>
    [...engines.filter((each) => each.role === role).entries()].filter(([, each]) => each.pool === pool);
  const unchecked = {
    pool,
    state: "unverified",
    evidence: ["it has not been checked"],
    worked_at: null,
  } as const;
  const decodes = inRole("decode");
  return inRole("prefill").map(([row, prefill]) =>
    decodes.map(([column, decode]) => {
      const link = links[row]?.[column] ?? { prefill: prefill.name, decode: decode.name, ...unchecked };
      return {
        ...link,
        ends: [prefill, decode],
        state: prefill.healthy && decode.healthy ? link.state : "out",
      };
    }),
  );
}

export const brokenLinks = (status: StatusView) =>
  status.pools.flatMap(({ name }) => rowsOf(status, name).flat()).filter(({ state }) => state === "broken");

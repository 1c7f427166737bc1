// Where a check could freeze an engine, a link is judged by what its requests meet.

import type { Rank } from "../../fleet/engine.ts";
import type { Link, Suspicion, Verdict } from "../../fleet/links.ts";
import type { ProbeDeps } from "../probe-request.ts";
import { LinkCheck } from "./check.ts";
import { HangWatch, patienceOf } from "./hang.ts";
import { closedPorts, describeClosed } from "./ports.ts";

export const provenByTraffic: Verdict = { state: "proven", evidence: ["a request got its answer over it"] };

/** Undefined while nothing speaks against the link. A closed port alone does not, as the engines' view may differ. */
export async function judgeFromTraffic(
  deps: ProbeDeps,
  link: Link,
  { kind, sentAt, silent }: Suspicion,
): Promise<Verdict | undefined> {
  if (!silent) return undefined;
  const [{ connector }, { deadlines }] = [deps.pool, deps.services];
  const leg = {
    sentAt,
    queuedAt: () => sentAt,
    isPrefilling: () => false,
    isAwaited: () => silent.leg.isPending,
  };
  const ranks = { prefill: link.prefill.ranks[0] as Rank, decode: silent.rank };
  const isHung =
    kind === "silent stream" && (await new HangWatch(deps, link, ranks, leg, deadlines.firstToken).isHung());
  const closed = await Promise.all(
    [link.prefill, link.decode].map(async (engine) =>
      (await closedPorts(connector, engine))
        .filter(({ host, code }) => code === "ECONNREFUSED" && host === engine.address.host)
        .map((port) => describeClosed(engine, port)),
    ),
  );
  const silentMs = performance.now() - sentAt;
  // A request that is not streamed may only be generating.
  const isCutOff =
    kind === "silence" && silentMs > patienceOf(deadlines.firstToken) && closed.flat().length > 0;
  if (link.workedAt >= sentAt || !(isHung || isCutOff)) return undefined;
  const evidence = [`a decode leg was silent for ${(silentMs / 1000).toFixed(1)} s`, ...closed.flat()].join(
    "; ",
  );
  return new LinkCheck(deps, link, deadlines.firstToken).broken({ sign: "hang", evidence });
}

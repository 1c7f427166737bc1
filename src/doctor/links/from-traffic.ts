// Where a check could freeze an engine, a link is judged by what its requests meet.

import type { Link, Suspicion, Verdict } from "../../fleet/links.ts";
import type { Examiner } from "./ask.ts";
import { LinkCheck, patienceOf } from "./check.ts";
import { closedPorts, describeClosed } from "./ports.ts";

export const provenByTraffic: Verdict = { state: "proven", evidence: ["a request got its answer over it"] };

/** Undefined while nothing speaks against the link. A closed port alone does not, as the engines' view may differ. */
export async function judgeFromTraffic(
  examiner: Examiner,
  link: Link,
  { kind, sentAt }: Suspicion,
): Promise<Verdict | undefined> {
  const { connector, deadlines } = examiner.services;
  const check = new LinkCheck(examiner, link, deadlines.firstToken);
  const closed = await Promise.all(
    [link.prefill, link.decode].map(async (engine) =>
      (await closedPorts(connector, engine))
        .filter(({ host, code }) => code === "ECONNREFUSED" && host === engine.address.host)
        .map((port) => describeClosed(engine, port)),
    ),
  );
  const silentMs = performance.now() - sentAt;
  if (kind === "failure" || silentMs < patienceOf(deadlines.firstToken) || link.workedAt >= sentAt)
    return undefined;
  // A request that is not streamed may only be generating.
  const isStuck = kind === "silent stream" ? await check.hasReached(sentAt) : closed.flat().length > 0;
  if (!isStuck) return undefined;
  const evidence = [`a decode leg was silent for ${(silentMs / 1000).toFixed(1)} s`, ...closed.flat()].join(
    "; ",
  );
  return check.broken({ sign: "hang", evidence });
}

// Frees KV that no answer will use. Engines have no route for that, so a decode engine is asked for one token.

import { sleep } from "../clock.ts";
import type { Peers } from "../connectors/peer.ts";
import type { Rank } from "../fleet/engine.ts";
import { checkIntervalMs } from "../fleet/monitor.ts";
import type { Body } from "../request/body.ts";
import { wouldRefuse } from "./context-limit.ts";
import { KvFetch } from "./kv-fetch.ts";
import type { WholeResult } from "./leg.ts";
import { isSeenToRenderAlike } from "./same-prompt.ts";
import type { SplitAttempt } from "./split-attempt.ts";

/** Keeps trying while the KV is pinned and an engine that could take the leg may come back. */
export async function releaseKv(attempt: SplitAttempt, paramsFor: (peers: Peers) => unknown): Promise<void> {
  const { id, request, transfer, transferId, prefill } = attempt;
  const body = (attempt.body as Body).share();
  try {
    for (; transfer.state === "pinned"; await sleep(request.services.clock, checkIntervalMs)) {
      const ranks = candidatesFor(attempt);
      if (ranks.length === 0) return;
      for (const decode of ranks) {
        // A stalled engine might read the KV late, and one with another template would read it for another prompt.
        if (!(await isSeenToRenderAlike(attempt, decode.engine))) continue;
        if (decode.engine.isOut || decode.progress.activity !== "working") continue;
        if (decode.engine.health.pause === "paused") continue;
        if (transfer.on("release") !== "releasing") return;
        const result = await send(attempt, decode, body, paramsFor({ id, transferId, prefill, decode }));
        if (!result.kind) transfer.on("fetch");
        else if (transfer.on(result.unsent ? "decline" : "end") === "pinned") continue;
        return;
      }
    }
  } finally {
    body.release();
  }
}

function candidatesFor(attempt: SplitAttempt): Rank[] {
  const { pool, prefill, decode, spec, canMove } = attempt;
  const constraints = pool.constraintsFor({ want: "pair", model: spec.model, isChat: spec.api.isChat });
  const others = pool.fleet.engines.filter(
    (engine) => canMove && engine !== decode.engine && constraints.canPair(prefill.engine, engine),
  );
  return [decode, ...others.flatMap(({ ranks }) => ranks[0] ?? [])].filter(
    (rank) => pool.fleet.rankOf(rank.id) && !wouldRefuse(attempt, rank, 1),
  );
}

function send(attempt: SplitAttempt, rank: Rank, body: Body, params: unknown): Promise<WholeResult> {
  const { request, pool, transfer, spec, failover } = attempt;
  const lease = pool.placer.claim(rank.id);
  lease.detach("decode");
  attempt.log({ release_leg: true });
  request.services.metrics.releases.inc();
  const link = failover && pool.links.between(attempt.prefill.engine, rank.engine);
  const fetch = new KvFetch({ pool, transfer, rank, link });
  const deadline = { ms: transfer.hold.ms, isFirm: true, missed: "did not release the KV", fix: "" };
  const options = { rank, path: spec.api.path, id: attempt.requestIdOf("release"), body, deadline, fetch };
  const edits = attempt.editsOf("release", params, body);
  const leg = attempt.sendLeg({ ...options, work: "release", onClose: () => lease.end() }, edits);
  return leg.result as Promise<WholeResult>;
}

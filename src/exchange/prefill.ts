// The prefill leg, and what its reply does to the transfer. A reply that comes too late is read all the same,
// so that its KV can be released.

import { promptOutputsIn } from "../api/prompt-outputs.ts";
import { ifReadable, objectsIn, readPrefillReply } from "../api/replies.ts";
import type { PeerFacts } from "../connectors/connector.ts";
import { problem } from "../faults/problem.ts";
import type { Rank } from "../fleet/engine.ts";
import type { Reply } from "../request/sink.ts";
import { badPrefillReply, embeddedError, type Failure } from "./failure.ts";
import type { LegOptions, WholeResult } from "./leg.ts";
import { prefillDeadline } from "./prefill-deadline.ts";
import { releaseKv } from "./release.ts";
import type { Prefilled, SplitAttempt } from "./split-attempt.ts";

/** `outcome` resolves to nothing once `attempt.prefilled` is set. */
export function sendPrefill(attempt: SplitAttempt, params: unknown, mustFinish: boolean) {
  const { request, pool, prefill: rank, transfer, lease } = attempt;
  const { clock } = request.services;
  const startedAt = clock.now();
  let taking: Promise<Failure | undefined> | undefined;
  const onClose: LegOptions["onClose"] = ({ reply, sentAt, wasSent }) => {
    // A reply that was held up on its way is older than it looks, and so is its hold.
    transfer.hold.start(reply ? Math.max(startedAt, sentAt) : clock.now(), clock.now());
    if (reply?.status !== 200) {
      lease.prefillDone(undefined);
      if (reply || !wasSent) transfer.on("make none");
      return;
    }
    attempt.log({ prefill_ms: clock.now() - startedAt });
    taking = take(attempt, reply);
    attempt.keepOpenFor(taking);
  };
  const deadline = prefillDeadline(request);
  const pinsRank = pool.connector.kv.match.by === "transfer id" || undefined;
  const { path } = attempt.spec.api;
  const edits = attempt.editsOf("prefill", params);
  const leg = attempt.sendLeg(
    { rank, path, pinsRank, deadline, work: "prefill", mustFinish, onClose },
    edits,
  );
  const outcome = (leg.result as Promise<WholeResult>).then((result) => (result.kind ? result : taking));
  return { leg, outcome };
}

async function take(attempt: SplitAttempt, reply: Reply): Promise<Failure | undefined> {
  const { request, pool, prefill, transfer, lease, failover } = attempt;
  const read = ifReadable(() => readReply(attempt, reply)) ?? unreadable(prefill, reply);
  lease.prefillDone("kind" in read ? undefined : read.reply);
  if ("kind" in read) {
    if (read.reply) transfer.on("make none");
    return read;
  }
  const usage = attempt.slicing?.finish(prefill, read.reply) ?? read.reply;
  const { promptTokens, cachedTokens } = usage;
  attempt.log({ prompt_tokens: promptTokens, cached_tokens: cachedTokens });
  if (failover) request.services.metrics.countTokens(pool.options.label, prefill.engine.name, usage);
  const monitor = pool.fleet.monitorOf(prefill.engine);
  if (monitor.mayHaveNewIds) await monitor.refreshIds();
  const { params } = read;
  attempt.prefilled = usage === read.reply ? read : { ...read, reply: usage };
  attempt.releaseKv = params && (() => releaseKv(attempt, params));
  transfer.on(params || pool.connector.order.kind !== "sequential" ? "prefill" : "make none");
  return undefined;
}

function readReply(attempt: SplitAttempt, { body, contentType }: Reply): Prefilled | Failure | undefined {
  const { prefill, pool, spec, failover } = attempt;
  const { dialect } = spec.api;
  const { order } = pool.connector;
  const objects = objectsIn(attempt.reusedIds?.cutFrom(body) ?? body, contentType);
  for (const object of objects) {
    const error = dialect.errorIn(object);
    if (error) return embeddedError(prefill.engine, error, object.bytes);
  }
  const last = objects.at(-1);
  if (!last) return undefined;
  const reply = readPrefillReply(dialect, last);
  const handoff = order.kind === "sequential" ? order.handoff(attempt, reply) : undefined;
  if (handoff) noteFacts(prefill, handoff);
  if (handoff?.kind === "invalid") return badPrefillReply(prefill.engine, handoff.problems);
  const promptOutputs = promptOutputsIn(objects, body[0] === 0x5b, spec.needsInputLogprobs);
  const params = handoff?.kind === "transfer" ? handoff.params : undefined;
  return { reply, last: failover ? undefined : last, promptOutputs, params };
}

export function noteFacts(rank: Rank, { reported, blocks, warnings = [] }: PeerFacts): void {
  if (reported) rank.reported = reported;
  if (blocks) rank.engine.blockSize.count(blocks);
  for (const warning of warnings) rank.engine.warnOnce(warning);
}

function unreadable({ engine }: Rank, { body }: Reply): Failure {
  const advice = { fix: "Check that --prefill names an engine's own server." };
  return badPrefillReply(engine, [
    problem("reply", `${body.length} bytes`, "a JSON object within limits", advice),
  ]);
}

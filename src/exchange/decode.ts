// The decode leg, which fetches a transfer's KV and gives the answer.

import type { BodyIndex } from "../api/body-index.ts";
import { hasRoutedExperts, indexOf, promptOutputEdits } from "../api/prompt-outputs.ts";
import { edited, editsForCaller, ifReadable, promptTokensIn } from "../api/replies.ts";
import { completions } from "../api/routes/completions.ts";
import { parseParams } from "../connectors/params/parse.ts";
import { Body } from "../request/body.ts";
import { type Answer, answerReader, sendAnswer } from "./answer.ts";
import type { Failure } from "./failure.ts";
import { KvFetch } from "./kv-fetch.ts";
import { notePromptLengths } from "./same-prompt.ts";
import type { SplitAttempt } from "./split-attempt.ts";

/** Offers the transfer to the attempt's decode rank, and takes it back if the leg leaves its parameters unspent. */
export function sendDecode(attempt: SplitAttempt, params: unknown, options?: Partial<Answer>) {
  const { request, pool, transfer, prefill, decode: rank, spec, failover } = attempt;
  const link = failover && pool.links.between(prefill.engine, rank.engine);
  if (link) link.hasCarried = true;
  transfer.on("offer");
  const pinStandIn = (onPinned: () => void) => sendStandIn(attempt, onPinned);
  const fetch = new KvFetch({ pool, transfer, rank, link, pinStandIn });
  attempt.fetch = fetch;
  const reader = answerReader(pool, spec, (reply, position) => edit(attempt, reply, position));
  const answer: Answer = { path: spec.api.path, reader, work: "decode", fetch, ...options };
  const { leg, result } = sendAnswer(attempt, answer, attempt.editsOf("answer", params));
  const takeBack = (failure: Failure | undefined) => {
    if (!failure || request.isCommitted) return failure;
    const { unsent, wasNeverRead, kind, engine } = failure;
    const refusalKeepsKv = pool.connector.kv.receiver === "pushed" || spec.api.refusalKeepsKv;
    if (unsent || wasNeverRead || (kind === "refused" && refusalKeepsKv)) transfer.on("decline");
    // A transfer takes two, so the next attempt prefers another prefill engine as well.
    else if (engine === rank.engine && attempt.prefilled && (kind === "broken" || kind === "timeout"))
      failover?.shun(prefill.engine);
    return failure;
  };
  return { leg, result: result.then(takeBack) };
}

/** Gives a reply what only the prefill engine knows. A probe sees replies as they are. */
function edit(attempt: SplitAttempt, reply: BodyIndex, position: number | undefined) {
  const { pool, spec, prefilled, failover, batchSize = 1 } = attempt;
  const { kv, server } = pool.connector;
  const { dialect } = spec.api;
  const params = reply.raw("kv_transfer_params");
  if (params && kv.showsPinnedAnswer?.(ifReadable(() => parseParams(params)))) {
    attempt.decode.engine.report("decode_pins_answers", "its replies offer their KV to a next turn");
  }
  if (!failover) return edited(reply, editsForCaller(reply, dialect));
  // The events of a batch may each count one prompt, or all.
  const prefillTokens = batchSize === 1 && prefilled?.reply.promptTokens;
  const decodeTokens = prefillTokens && promptTokensIn(reply, dialect);
  if (decodeTokens && decodeTokens !== prefillTokens)
    return notePromptLengths(attempt, [prefillTokens, decodeTokens]);
  const usage = server.cacheUsageFrom === "prefill" ? (prefilled?.reply ?? {}) : undefined;
  const edits = editsForCaller(reply, dialect, usage);
  if (spec.needsInputLogprobs || hasRoutedExperts(reply)) {
    const outputs = prefilled?.promptOutputs(position ?? indexOf(reply)) ?? [];
    Object.assign(edits, promptOutputEdits(reply, outputs));
  }
  return edited(reply, edits);
}

function sendStandIn(attempt: SplitAttempt, onPinned: () => void): void {
  const { pool, prefill: rank, spec, transfer } = attempt;
  const json = pool.connector.kv.fragile?.standIn?.(attempt, spec.model);
  if (!json) return;
  attempt.sendLeg({
    rank,
    path: completions.path,
    id: `${attempt.id}-close`,
    pinsRank: true,
    body: Body.of(json),
    deadline: { ms: transfer.hold.ms, isFirm: true, missed: "did not finish the prefill", fix: "" },
    onClose: ({ reply }) => reply?.status === 200 && onPinned(),
  });
}

// The leg whose reply is the caller's answer.

import type { Edits } from "../api/body-index.ts";
import type { GenerationSpec } from "../api/generation.ts";
import { isStoppedBy, plainReader, type ReplyReader, readReply } from "../api/replies.ts";
import type { Pool } from "../pool/pool.ts";
import type { Attempt } from "./attempt.ts";
import { embeddedError, engineFailed, type Failure } from "./failure.ts";
import type { LegOptions, LegResult } from "./leg.ts";
import type { Deadline } from "./leg-timer.ts";

export interface Answer extends Pick<LegOptions, "path" | "method" | "work" | "fetch" | "gate" | "isLast"> {
  /** Present when the reply is a generation, which is checked for errors and may take as long as the request. */
  readonly reader?: ReplyReader;
  readonly deadline?: Deadline;
}

const always = () => true;
const raise = "If it is only busy, raise --first-token-timeout.";

/** `result` resolves to nothing once the caller has the whole answer. */
export function sendAnswer(attempt: Attempt, answer: Answer, edits?: Edits) {
  const { request, decode: rank } = attempt;
  const { path, method, reader, work, fetch, gate, isLast = always } = answer;
  const { clock } = request.services;
  const { engine } = rank;
  const sentAt = clock.now();
  const commit = () => {
    attempt.log({ decode_ms: clock.now() - sentAt });
    if (reader) attempt.failover?.succeeded(engine);
    fetch?.link?.worked(sentAt);
    fetch?.transfer.on("fetch");
    attempt.commit();
  };
  const finish = (ending: LegResult): Failure | undefined => {
    if (ending === "relayed") return undefined;
    if (ending.kind) {
      const mayBeLink = !request.isCommitted && (ending.kind === "broken" || ending.kind === "timeout");
      if (mayBeLink)
        fetch?.link?.suspect({ kind: ending.kind === "broken" ? "failure" : "silent stream", sentAt });
      return ending;
    }
    const { body: json, contentType } = ending.reply;
    const read = reader ? readReply(json, reader) : [json];
    if (!read) return engineFailed(engine, "sent a reply that is not a JSON object");
    if (!Array.isArray(read)) return embeddedError(engine, read, json);
    commit();
    const body = read.length === 1 ? (read[0] as Buffer) : Buffer.concat(read);
    request.sink.whole({ status: 200, contentType, body });
    return undefined;
  };
  const relay = request.isStreamed && reader ? { reader, onFirstToken: commit } : undefined;
  const deadline = answer.deadline ?? deadlineFor(attempt, answer);
  const pinsRank = reader ? undefined : false;
  const leg = attempt.sendLeg(
    { rank, path, method, pinsRank, deadline, work, relay, fetch, gate, isLast },
    edits,
  );
  return { leg, result: request.await(leg, leg.result).then(finish) };
}

export function deadlineFor({ request, pool }: Attempt, { reader, work, fetch }: Partial<Answer>): Deadline {
  const { firstToken, prefill, isFirm } = request.services.deadlines;
  const usual = { ms: firstToken, isFirm: isFirm.firstToken, missed: "sent no first token", fix: raise };
  if (!reader && !work) return { ...usual, missed: "sent no reply" };
  if (!request.isStreamed || request.isPing) return { ...usual, ms: Number.POSITIVE_INFINITY };
  if (fetch) return { ...usual, fix: `${pool.connector.deployment.fixes.silentDecode} ${raise}` };
  // With no KV to fetch, the engine runs the prefill itself.
  return { ...usual, ms: Math.max(prefill, firstToken), isFirm: isFirm.prefill };
}

/** Reads a generation's replies, of which `edit` sees those that are not cut short. */
export function answerReader(pool: Pool, spec: GenerationSpec, edit = plainReader(spec.api.dialect).edit) {
  const { cutShort } = pool.connector.server;
  // The same word is a sound stop_reason when it is one of the caller's own stops.
  const marker = cutShort && !spec.stops?.includes(cutShort.stopReason) ? cutShort : undefined;
  const editUnlessCut: ReplyReader["edit"] = (reply, position) =>
    marker && isStoppedBy(reply, marker.stopReason)
      ? { status: undefined, type: "cut_short", message: marker.message }
      : (edit?.(reply, position) ?? [reply.bytes]);
  return { dialect: spec.api.dialect, editsEveryEvent: spec.needsInputLogprobs, edit: editUnlessCut };
}

// The leg whose reply is the caller's answer.

import type { Edits } from "../api/body-index.ts";
import type { Generation } from "../api/generation.ts";
import { type ReplyReader, readReply } from "../api/replies.ts";
import type { Rank } from "../fleet/engine.ts";
import type { AttemptRecord } from "../telemetry/record.ts";
import { type Call, msSince, type Upload } from "./call.ts";
import type { Failover } from "./failover.ts";
import { embeddedError, engineFailed, type Failure } from "./failure.ts";
import type { HeldKv } from "./held-kv.ts";
import { type Deadline, Leg, type LegOptions, type LegRequest } from "./leg.ts";
import type { Work } from "./leg-progress.ts";
import { readerFor } from "./reader.ts";

export interface Answer {
  readonly path: string;
  /** Where it does not follow from there being a body. */
  readonly method?: "POST";
  /** Undefined sends the body as it came. */
  readonly edits?: (upload: Upload) => Edits;
  /** Present when the reply is a generation, which is checked for errors and may take as long as the request. */
  readonly reader?: ReplyReader;
  /** Set where the engine's core must run for the reply: after it has computed the prompt, or has loaded its KV. */
  readonly generates?: "after prefill" | "from KV" | undefined;
  /** Whether the reply may be an array of replies. */
  readonly isBatch?: boolean;
  readonly kv?: HeldKv;
  readonly deadline?: Deadline;
  readonly gate?: LegOptions["gate"];
  /** Unless this says otherwise, no leg of the attempt is sent after the answer's. */
  readonly isLast?: LegOptions["isLast"];
}

/** A generation by one engine alone, with no transfer. */
export function plainAnswer(
  call: Call,
  generation: Generation,
  attempt: AttemptRecord,
  { engine }: Rank,
): Answer {
  const { api } = generation;
  const content = { params: undefined, requestId: attempt.engine_request_id, holder: engine.name };
  return {
    path: api.path,
    edits: ({ body }) => api.edits(body, { kind: "answer", ...content }),
    reader: readerFor(call.services.connector, generation),
    generates: generation.isBackground ? undefined : "after prefill",
  };
}

export function workOf(
  call: Call,
  failover: Failover,
  { engine }: Rank,
  computes: boolean,
  hidesAnswer: boolean,
): Work {
  const bytes = call.upload?.body.bytes.length ?? 0;
  return {
    hidesAnswer,
    bytes,
    isPing: call.check?.isPing === true,
    keepsOrder: call.priority === 0,
    bytesToCompute: computes ? bytes : 0,
    move: call.check ? undefined : () => failover.takeMove(engine.role),
  };
}

export function legRequest(
  call: Call,
  upload: Upload | undefined,
  { path, method, edits }: Pick<Answer, "path" | "method"> & { readonly edits: Edits | undefined },
  requestId: string,
  rank: number | undefined,
): LegRequest {
  // A guard's caller has its own id and rank among these headers, and they win.
  const headers: LegRequest["headers"] = { "x-request-id": requestId, ...call.legHeaders };
  if (rank !== undefined) headers["x-data-parallel-rank"] = String(rank);
  if (!upload) return { method: method ?? "GET", path, headers };
  const { body, held } = upload;
  return {
    method: "POST",
    path,
    headers,
    body: { pieces: edits ? body.edit(edits) : body.unedited(), held },
  };
}

/** An engine with one known rank gets no rank header, and balances any others by itself. */
export function rankHeader({ engine, rank }: Rank): number | undefined {
  return engine.ranks.length > 1 ? rank : undefined;
}

export function recordEngine(attempt: AttemptRecord, { engine, rank }: Rank): void {
  if (engine.role === "prefill") {
    attempt.prefill = engine.name;
    attempt.prefill_rank = rank;
    attempt.prefill_url = engine.url;
  } else {
    attempt.decode = engine.name;
    attempt.decode_rank = rank;
    attempt.decode_url = engine.url;
  }
}

type AnswerArguments = [call: Call, failover: Failover, attempt: AttemptRecord, rank: Rank, answer: Answer];

/** Resolves to nothing once the caller has the whole answer. */
export function answerFrom(...answering: AnswerArguments): Promise<Failure | undefined> {
  return startAnswer(...answering).result;
}

export function startAnswer(...[call, failover, attempt, rank, answer]: AnswerArguments) {
  const sentAt = performance.now();
  const commit = () => {
    attempt.decode_ms = msSince(sentAt);
    if (answer.reader) failover.succeeded(rank.engine);
    rank.engine.reachedAt = Math.max(rank.engine.reachedAt, sentAt);
    answer.kv?.link?.worked(sentAt);
    answer.kv?.letGo();
    call.commit();
  };
  recordEngine(attempt, rank);
  const leg = send(call, failover, attempt, rank, answer, commit);
  const result = leg.result.then((ending): Failure | undefined => {
    call.waitingOn = undefined;
    if (ending === "relayed") return undefined;
    if (ending.kind) {
      const mayBeLink = !call.committed && (ending.kind === "broken" || ending.kind === "timeout");
      if (mayBeLink)
        answer.kv?.link?.suspect({ kind: ending.kind === "broken" ? "failure" : "silent stream", sentAt });
      return ending;
    }
    const { body, contentType } = ending.reply;
    const read = answer.reader ? readReply(body, answer.reader, answer.isBatch === true) : [body];
    if (!read) return engineFailed(rank.engine, "sent a reply that is not a JSON object");
    if (!Array.isArray(read)) return embeddedError(rank.engine, read, body);
    commit();
    call.responder.send(200, contentType, read);
    return undefined;
  });
  return { leg, result };
}

// Apart from `startAnswer`, so that no closure which lives as long as the stream refers to the body.
function send(
  call: Call,
  failover: Failover,
  attempt: AttemptRecord,
  rank: Rank,
  answer: Answer,
  onFirstToken: () => void,
): Leg {
  const { path, method, reader, generates, kv, gate, isLast = always } = answer;
  const { upload, services, record } = call;
  const edits = upload && answer.edits?.(upload);
  if (upload?.job) services.scheduler.noteSent(rank, upload.job);
  const header = reader ? rankHeader(rank) : undefined;
  const request = legRequest(call, upload, { path, method, edits }, attempt.engine_request_id, header);
  const relay = record.stream && reader ? { call, reader, onFirstToken } : undefined;
  const { firstToken: ms, isFirm } = services.deadlines;
  const noReply = { ms, isFirm: isFirm.firstToken, missed: "sent no reply", fix: raise };
  const deadline = answer.deadline ?? (reader ? deadlineFor(call, kv) : noReply);
  const work = generates && workOf(call, failover, rank, generates === "after prefill", !relay);
  const leg = new Leg(services, rank, request, { deadline, relay, work, kv, gate, isLast });
  call.waitingOn = leg;
  return leg;
}

const always = () => true;
const raise = "If it is only busy, raise --first-token-timeout.";

/** For a generation's first token. */
export function deadlineFor({ services, record, check }: Call, kv: HeldKv | undefined): Deadline {
  const { deadlines, connector } = services;
  const missed = "sent no first token";
  const isFirm = deadlines.isFirm.firstToken;
  if (!record.stream || check?.isPing) return { ms: Number.POSITIVE_INFINITY, isFirm, missed, fix: raise };
  if (kv) return { ms: deadlines.firstToken, isFirm, missed, fix: `${connector.silentDecodeFix} ${raise}` };
  // With no KV to fetch, the engine runs the prefill itself.
  return {
    ms: Math.max(deadlines.prefill, deadlines.firstToken),
    isFirm: deadlines.isFirm.prefill,
    missed,
    fix: raise,
  };
}

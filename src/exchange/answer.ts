// The leg whose reply is the caller's answer.

import type { Edits } from "../api/body-index.ts";
import { editorForCaller, type ReplyEditor, readReply } from "../api/replies.ts";
import { withoutOwnedMembers } from "../api/smuggling.ts";
import type { Rank } from "../fleet/engine.ts";
import type { AttemptRecord } from "../telemetry/record.ts";
import { type Call, msSince, type Upload } from "./call.ts";
import type { Failover } from "./failover.ts";
import { embeddedError, engineFailed, type Failure, type Reply } from "./failure.ts";
import type { HeldKv } from "./held-kv.ts";
import { Leg, type LegOptions, type LegRequest } from "./leg.ts";

export interface Answer {
  readonly path: string;
  /** Undefined sends the body as it came. */
  readonly edits: Edits | undefined;
  /** Whether the reply is a generation, which is checked for errors and may take as long as the request. */
  readonly generates: boolean;
  readonly editReply?: ReplyEditor;
  readonly kv?: HeldKv;
}

/** A generation by one engine alone, with no transfer. */
export function plainAnswer(path: string): Answer {
  return { path, generates: true, edits: withoutOwnedMembers, editReply: editorForCaller() };
}

export function legRequest(
  call: Call,
  upload: Upload | undefined,
  { path, edits }: Pick<Answer, "path" | "edits">,
  requestId: string,
  rank: number | undefined,
): LegRequest {
  // A guard's caller has its own id and rank among these headers, and they win.
  const headers: LegRequest["headers"] = { "x-request-id": requestId, ...call.legHeaders };
  if (rank !== undefined) headers["x-data-parallel-rank"] = String(rank);
  if (!upload) return { path, headers };
  const { body, held } = upload;
  return { path, headers, body: { pieces: edits ? body.edit(edits) : [body.bytes], held } };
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

export async function answerFrom(
  call: Call,
  failover: Failover,
  attempt: AttemptRecord,
  rank: Rank,
  answer: Answer,
): Promise<Failure | undefined> {
  const sentAt = performance.now();
  const commit = () => {
    attempt.decode_ms = msSince(sentAt);
    if (answer.generates) failover.succeeded(rank.engine);
    call.commit();
  };
  recordEngine(attempt, rank);
  const result = await send(call, attempt, rank, answer, commit).result;
  call.waitingOn = undefined;
  if (result === "relayed") return undefined;
  if (result.kind) return result;

  const { reply } = result;
  const pieces = answer.generates ? checkedPieces(rank, reply, answer.editReply) : [reply.body];
  if (!Array.isArray(pieces)) return pieces;
  commit();
  call.responder.send(200, reply.contentType, pieces);
  return undefined;
}

// Apart from `answerFrom`, so that no frame which lives as long as the stream refers to the body.
function send(call: Call, attempt: AttemptRecord, rank: Rank, answer: Answer, onFirstToken: () => void): Leg {
  const header = answer.generates ? rankHeader(rank) : undefined;
  const request = legRequest(call, call.upload, answer, attempt.engine_request_id, header);
  const relay = call.record.stream ? { call, edit: answer.editReply, onFirstToken } : undefined;
  const leg = new Leg(call.services, rank, request, {
    deadline: deadlineFor(call, answer),
    relay,
    kv: answer.kv,
  });
  call.waitingOn = leg;
  return leg;
}

function deadlineFor({ services, record }: Call, { generates, kv }: Answer): LegOptions["deadline"] {
  const { deadlines, connector } = services;
  const raise = "If it is only busy, raise --first-token-timeout.";
  if (!generates) return { ms: deadlines.firstToken, missed: "sent no reply", fix: raise };
  const missed = "sent no first token";
  if (!record.stream) return { ms: Number.POSITIVE_INFINITY, missed, fix: raise };
  if (kv) return { ms: deadlines.firstToken, missed, fix: `${connector.silentDecodeFix} ${raise}` };
  // With no KV to fetch, the engine runs the prefill itself.
  return { ms: Math.max(deadlines.prefill, deadlines.firstToken), missed, fix: raise };
}

function checkedPieces({ engine }: Rank, { body }: Reply, edit: ReplyEditor | undefined): Buffer[] | Failure {
  const read = readReply(body, edit);
  if (!read) return engineFailed(engine, "sent a reply that is not a JSON object");
  return Array.isArray(read) ? read : embeddedError(engine, read, body);
}

// The log's form on a terminal.

import { prettyFactory } from "pino-pretty";
import type { AttemptRecord, RequestRecord } from "./record.ts";

const timed = (stage: string, ms: number | undefined) =>
  ms === undefined ? "" : `${stage} ${Math.round(ms)} ms`;
const joined = (separator: string, ...parts: unknown[]) => parts.filter(Boolean).join(separator);

function describeEngine(name: string | undefined, advertised: object = {}): string | undefined {
  const address = Object.entries(advertised).filter(([key]) => /host$|port$|addr$/.test(key));
  return name && address.length > 0 ? `${name} (${address.map(([, value]) => value).join(" ")})` : name;
}

function describeAttempt({
  pool,
  prefill,
  decode,
  advertised,
  transfer_id,
  failure,
  ...times
}: AttemptRecord): string {
  const engines = joined(
    " → ",
    describeEngine(prefill, advertised?.prefill),
    describeEngine(decode, advertised?.decode),
  );
  return joined(
    ", ",
    engines,
    transfer_id,
    timed("prefill", times.prefill_ms),
    timed("decode", times.decode_ms),
    failure,
  );
}

function describeRequest(record: RequestRecord): string {
  const { status, outcome, route, param, fallback, request_id, client_request_id, attempts } = record;
  return joined(
    " | ",
    joined(" ", status, outcome, route, param && JSON.stringify(param), fallback),
    joined(
      ", ",
      timed("total", record.total_ms),
      timed("queue", record.queue_ms),
      timed("first token", record.first_token_ms),
    ),
    ...attempts.map(describeAttempt),
    record.key_name && `key ${record.key_name}, ${record.tokens_in} tokens in, ${record.tokens_out} out`,
    joined(" ", "id", request_id, client_request_id && JSON.stringify(client_request_id)),
  );
}

const prettify = prettyFactory({ singleLine: true });

/** Turns a JSON log line into one that a person can read. */
export function forTerminal(line: string): string {
  const entry = JSON.parse(line);
  if (entry.msg !== "request") return prettify(entry);
  // Some of this text came from a caller or an engine, and must not drive the terminal.
  return prettify({
    level: entry.level,
    time: entry.time,
    msg: describeRequest(entry).replace(/\p{Cc}/gu, " "),
  });
}

// The ways in which a leg fails, and what the caller and the log are told about each.

import { hideAddresses } from "../address.ts";
import type { EngineError } from "../api/engine-error.ts";
import { failedSchema } from "../api/engine-error.ts";
import { readError } from "../api/replies.ts";
import { Fault } from "../faults/fault.ts";
import { type Problem, shorten } from "../faults/problem.ts";
import type { Engine } from "../fleet/engine.ts";
import type { Outage } from "../fleet/health.ts";
import { describeFault, type Link, type LinkFault } from "../fleet/links.ts";
import type { Request } from "../request/request.ts";
import type { Reply } from "../request/sink.ts";
import type { Logger } from "../telemetry/log.ts";

export type FailureKind =
  /** The request is over, whatever the engines do. */
  | "stopped"
  /** No engine can take it now. */
  | "unplaced"
  /** The request's own fault: a 4xx. */
  | "refused"
  /** Backpressure: a 429 or 503. */
  | "busy"
  /** The engine is out, so trying another multiplies nothing. */
  | "lost"
  /** The engine makes no progress, and another can serve. */
  | "stalled"
  /** The KV's hold may have ended before it was read. */
  | "expired"
  | "broken"
  | "timeout";

export interface Failure {
  readonly kind: FailureKind;
  readonly engine?: Engine;
  /** For the log: no text of the engine's. */
  readonly summary: string;
  /** The caller gets the fault or, where there is none, the engine's own reply. */
  readonly fault?: Fault;
  readonly reply?: Reply;
  /** The engine never got the leg, so its parameters are unspent. */
  readonly unsent?: boolean;
  /** The leg was waiting its turn on an engine that works. */
  readonly wasQueued?: boolean;
  /** The leg failed the engine's schema, and so never reached the handler that releases KV. */
  readonly wasNeverRead?: boolean;
  /** What the caller has been sent may be wrong, so it must not be continued. */
  readonly isWrong?: boolean;
}

const named = ({ role, name }: Engine) => `The ${role} engine ${name}`;

export function stopped({ stopped: { fault } = { fault: undefined } }: Request): Failure {
  return { kind: "stopped", summary: fault?.message ?? "The caller left.", fault };
}

export const unplaced = (summary: string): Failure => ({
  kind: "unplaced",
  summary,
  fault: new Fault("no_engine_available", summary),
});

/** The engine is not at fault. */
export function noSocket(code: string, logger: Logger): Failure {
  const limit = code === "EADDRNOTAVAIL" ? "net.ipv4.ip_local_port_range" : "its open-file limit (ulimit -n)";
  const summary = `The proxy could not open a socket (${code}). Retry shortly, or raise ${limit}.`;
  logger.warn(summary);
  return { kind: "stopped", summary, fault: new Fault("overloaded", summary) };
}

/** For the log and the metrics. `answer` is what the caller gets. */
export function outcomeOf({ kind }: Failure, answer: Fault | Reply | undefined): string {
  if (answer instanceof Fault) return answer.code;
  return kind === "refused" || kind === "busy" ? `engine_${kind}` : "engine_failed";
}

export function engineFailed(engine: Engine, what: string, kind: FailureKind = "broken"): Failure {
  const summary = `${named(engine)} ${what}.`;
  return { kind, engine, summary, fault: new Fault("engine_failed", summary) };
}

export function timedOut(engine: Engine, what: string, ms: number, fix: string): Failure {
  const summary = `${named(engine)} ${what} within ${ms / 1000} s. ${fix}`;
  return { kind: "timeout", engine, summary, fault: new Fault("engine_timeout", summary) };
}

export function kvExpired(engine: Engine, holdMs: number, fix: string): Failure {
  const summary =
    `${named(engine)} was not seen to read the KV before the prefill's hold of ${holdMs / 1000} s could end. ` +
    `If it is only busy, lengthen the hold on the engines and in --kv-hold-timeout. Otherwise: ${fix}`;
  return { kind: "expired", engine, summary, fault: new Fault("engine_timeout", summary) };
}

/** Neither engine is to blame, and both stay in use on their other links. */
export function linkBroken({ prefill, decode }: Link, fault: LinkFault): Failure {
  const summary = describeFault(prefill, decode, fault);
  const code = fault.sign === "hang" ? "engine_timeout" : "engine_failed";
  return { kind: "lost", engine: decode, summary, fault: new Fault(code, summary) };
}

export function unreachable(engine: Engine, { kind, reason }: Outage): Failure {
  if (kind !== "silent") return engineFailed(engine, `cannot be reached: ${reason}`, "lost");
  const summary = `${named(engine)} did not accept a connection. Check the network to it, or raise --connect-timeout.`;
  return { kind: "lost", engine, summary, fault: new Fault("engine_timeout", summary) };
}

/** An error status, or an error in the place of a token. */
export function reportedError(engine: Engine, reply: Reply, error?: EngineError): Failure {
  const { status } = reply;
  const summary = `${named(engine)} reported an error (status ${status}).`;
  if (status === 429 || status === 503) return { kind: "busy", engine, summary, reply };
  const said = error ?? readError(reply.body);
  if ((status >= 400 && status < 500) || status === 501) {
    return { kind: "refused", engine, summary, reply, wasNeverRead: failedSchema(status, said) };
  }
  return { kind: "broken", engine, summary, reply, fault: quoting(summary, said) };
}

/** An error inside a reply or a stream whose status was 200. */
export function embeddedError(engine: Engine, error: EngineError, json: Buffer): Failure {
  if (error.finding) return engineFailed(engine, error.finding);
  return reportedError(
    engine,
    { status: error.status ?? 500, contentType: "application/json", body: json },
    error,
  );
}

export function errorMidStream(engine: Engine, error: EngineError): Failure {
  if (error.finding) return { ...engineFailed(engine, error.finding), isWrong: true };
  const summary = `${named(engine)} reported an error in mid-stream.`;
  return { kind: "broken", engine, summary, fault: quoting(summary, error) };
}

function quoting(summary: string, error: EngineError | undefined): Fault {
  const words = error?.message ? ` It said: ${hideAddresses(shorten(error.message, 500))}` : "";
  return new Fault("engine_failed", summary + words);
}

export function badPrefillReply(engine: Engine, problems: readonly Problem[]): Failure {
  const describe = (list: readonly Problem[]) =>
    `${named(engine)} sent a reply that cannot be used. ${list.map(({ message }) => message).join(" ")}`;
  const hidden = problems.map(withoutAddresses);
  const fault = new Fault("bad_prefill_reply", describe(hidden), hidden);
  return { kind: "broken", engine, summary: describe(problems), fault };
}

function withoutAddresses(problem: Problem): Problem {
  const { path, got, expected, fix, message } = problem;
  const text = JSON.stringify(got);
  const mayHoldHost = /host|addr/.test(path) && /[a-z1-9]/i.test(text) && got !== null;
  if (!mayHoldHost && hideAddresses(text) === text) return { ...problem, message: hideAddresses(message) };
  const seeLog = mayHoldHost ? "The proxy's log line has the value and its fix." : hideAddresses(fix);
  return { path, got: "<address>", expected, fix: seeLog, message: `${path} is not ${expected}. ${seeLog}` };
}

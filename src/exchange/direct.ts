// Attempts that take one engine.

import type { Role } from "../connectors/connector.ts";
import type { Engine, Rank } from "../fleet/engine.ts";
import type { AttemptRecord } from "../telemetry/record.ts";
import { type Answer, answerFrom } from "./answer.ts";
import type { Call } from "./call.ts";
import type { Attempt } from "./exchange.ts";
import type { Failover } from "./failover.ts";
import { engineFailed } from "./failure.ts";

export type AnswerMaker = (call: Call, attempt: AttemptRecord, rank: Rank) => Answer;

export function ask(call: Call, failover: Failover, rank: Rank, answer: AnswerMaker) {
  const attempt = call.newAttempt();
  const result = answerFrom(call, failover, attempt, rank, answer(call, attempt, rank));
  const stay = call.upload?.job && call.services.scheduler.occupy(rank, call.upload.job);
  return result.finally(() => stay?.end());
}

/** Has one engine of a role generate the answer. */
export function direct(role: Role, answer: AnswerMaker): Attempt {
  return async (call, failover) => {
    const rank = failover.choose(role);
    return rank ? ask(call, failover, rank, answer) : failover.noEngine(role);
  };
}

/** Asks any engine that serves the model. A light request takes no turn from generation. */
export function anyEngine(answer: Answer, isLight: boolean): Attempt {
  return async (call, failover) => {
    const pick = (role: Role) => (isLight ? failover.peek(role) : failover.choose(role));
    const rank = pick("decode") ?? pick("prefill");
    if (!rank) return failover.noEngine(call.services.fleet.missingRoles().at(-1) ?? "decode");
    return ask(call, failover, rank, () => answer);
  };
}

/** Asks the one engine that can answer, even while it drains. */
export function onlyFrom(engine: Engine, answer: AnswerMaker): Attempt {
  return async (call, failover) => {
    const [rank] = engine.ranks;
    if (rank && !engine.outage) return ask(call, failover, rank, answer);
    return engineFailed(
      engine,
      `holds this response, and is out: ${engine.reason.replace(/\.$/, "")}`,
      "unplaced",
    );
  };
}

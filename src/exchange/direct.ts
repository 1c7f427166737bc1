import type { Role } from "../connectors/connector.ts";
import { type Answer, answerFrom } from "./answer.ts";
import type { Attempt } from "./exchange.ts";

/** Has one engine of a role generate the answer. */
export function direct(role: Role, answer: Answer): Attempt {
  return async (call, failover) => {
    const rank = failover.choose(role);
    return rank ? answerFrom(call, failover, call.newAttempt(), rank, answer) : failover.noEngine(role);
  };
}

/** Asks any engine, without taking a turn from generation. */
export function anyEngine(answer: Answer): Attempt {
  return async (call, failover) => {
    const { scheduler, fleet } = call.services;
    const now = performance.now();
    const rank = scheduler.peek("decode", failover, now) ?? scheduler.peek("prefill", failover, now);
    if (!rank) return failover.noEngine(fleet.missingRoles().at(-1) ?? "decode");
    return answerFrom(call, failover, call.newAttempt(), rank, answer);
  };
}

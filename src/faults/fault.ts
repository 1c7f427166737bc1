// The error type of the proxy's own answers.

import { catalogue, type FaultCode } from "./catalogue.ts";
import type { Problem } from "./problem.ts";

/** The inner object of OpenAI's error shape, from which the other APIs' shapes are made. */
export interface ErrorDetails {
  readonly type: unknown;
  readonly code: string | number | null;
  readonly param: string | null;
  readonly message: string;
  readonly problems?: readonly Omit<Problem, "message">[] | undefined;
}

/** An error for the caller. Its message may name engines, but never their addresses. */
export class Fault extends Error {
  readonly code: FaultCode;
  readonly problems: readonly Problem[];
  /** In seconds, where a retry is known to be of no use sooner. */
  retryAfter: string | undefined;

  constructor(code: FaultCode, message?: string, problems: readonly Problem[] = []) {
    super(message ?? `${catalogue[code].cause} ${catalogue[code].fix}`);
    this.code = code;
    this.problems = problems;
  }

  static from(code: FaultCode, problems: readonly Problem[]): Fault {
    return new Fault(code, problems.map(({ message }) => message).join(" "), problems);
  }

  get status(): number {
    return catalogue[this.code].status;
  }

  /** The OpenAI error shape. */
  toJSON(): { error: ErrorDetails } {
    const problems = this.problems.map(({ path, got, expected, fix }) => ({ path, got, expected, fix }));
    return {
      error: {
        type: errorType(this.status),
        code: this.code,
        param: problems[0]?.path ?? null,
        message: this.message,
        problems: problems.length > 0 ? problems : undefined,
      },
    };
  }
}

function errorType(status: number): string {
  if (status === 401) return "authentication_error";
  if (status === 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

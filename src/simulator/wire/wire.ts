// What every API's reply format has in common.

import type { Job, Refusal } from "../job.ts";
import type { Json } from "../model.ts";
import type { Step } from "../steps.ts";

/** A finished generation. */
export interface Output {
  readonly text: string;
  readonly ids: readonly number[];
  /** What a stream has yet to send. */
  readonly last: Step;
  /** The stop string that ended it. */
  readonly stop: string | undefined;
  readonly length: number;
  readonly cachedTokens: number;
  readonly writtenTokens: number;
  /** In base64. */
  readonly experts: string | undefined;
  readonly params: Json;
  /** Set where the engine gave the request up for lack of KV space. */
  readonly wasRecomputed: boolean;
}

export interface Wire {
  /** What a stream sends before the engine has accepted the request. */
  opening?(job: Job): string;
  /** What goes out with the first token, ahead of it. */
  first?(job: Job): string;
  token(job: Job, step: Step, textSoFar: string): string;
  closing(job: Job, output: Output): string;
  whole(job: Job, output: Output): Json;
  /** How a stream ends when the engine fails. */
  failure: string;
  /** For a refusal by the handler. Schema failures have the usual shape on every route. */
  refusal?(refusal: Refusal): Json;
}

export const errorBody = ({ status, type, message }: Refusal) => ({
  error: { message, type, param: null, code: status },
});

export const internalError: Refusal = {
  status: 500,
  type: "InternalServerError",
  message: "Internal server error",
};

export const event = (data: Json): string => `data: ${JSON.stringify(data)}\n\n`;
export const namedEvent = (type: string, data: Json): string => `event: ${type}\n${event({ type, ...data })}`;
export const done = "data: [DONE]\n\n";

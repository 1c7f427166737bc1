// Requests of the proxy's own. They take the same way as a caller's, but to engines of our choosing.

import { Writable } from "node:stream";
import { z } from "zod";
import { BodyIndex } from "../../api/body-index.ts";
import { ByteBudget } from "../../api/byte-budget.ts";
import type { Generation } from "../../api/generation.ts";
import { HeldBytes } from "../../api/held-bytes.ts";
import { ifReadable, objectsIn } from "../../api/replies.ts";
import { completions } from "../../api/routes/completions.ts";
import type { Role } from "../../connectors/connector.ts";
import { answerFrom, plainAnswer } from "../../exchange/answer.ts";
import { Call } from "../../exchange/call.ts";
import { Failover } from "../../exchange/failover.ts";
import type { Failure } from "../../exchange/failure.ts";
import { Pairing } from "../../exchange/pairing.ts";
import type { Outlet } from "../../exchange/responder.ts";
import type { Services } from "../../exchange/services.ts";
import { sendLegs } from "../../exchange/split.ts";
import type { Rank } from "../../fleet/engine.ts";

/** What checks share. */
export interface Examiner {
  readonly services: Services;
  readonly authorization: string | undefined;
}

export interface Question {
  readonly model: string | undefined;
  readonly prompt: string | readonly number[];
  readonly tokens: number;
  readonly isPing?: boolean;
}

/** Shows that an engine's core runs, and is too short to blur its counters. */
export const ping = (model: string | undefined): Question => ({
  model,
  prompt: "Hello",
  tokens: 1,
  isPing: true,
});

export interface Said {
  readonly text: string;
  readonly tokens: readonly string[];
  /** For each token, the likeliest candidates and their logprobs. */
  readonly candidates: readonly (Readonly<Record<string, number>> | null)[];
  readonly promptTokens: number | undefined;
  readonly cachedTokens: number | undefined;
}

export type Outcome = { readonly said: Said; readonly kind?: undefined } | Failure;

const mostBytes = 1024 * 1024;

class Transcript extends Writable implements Outlet {
  headersSent = false;
  statusCode = 0;
  contentType: string | undefined;
  readonly held = new HeldBytes(new ByteBudget(mostBytes), mostBytes);

  writeHead(status: number, headers: Record<string, unknown>): void {
    this.headersSent = true;
    this.statusCode = status;
    this.contentType = String(headers["content-type"]);
  }

  setTimeout(): this {
    return this;
  }

  override _write(chunk: Buffer, _encoding: unknown, done: () => void): void {
    this.held.append(chunk);
    done();
  }
}

const choices = z.array(
  z.object({
    text: z.string().catch(""),
    logprobs: z
      .object({
        tokens: z.array(z.string()),
        top_logprobs: z.array(z.record(z.string(), z.number()).nullable()),
      })
      .nullish()
      .catch(null),
  }),
);

export function saidIn(objects: readonly BodyIndex[]): Said {
  const parts = objects.flatMap((object) => choices.safeParse(object.value("choices")).data?.[0] ?? []);
  const usage = objects.map((object) => object.value("usage")).findLast(Boolean) ?? {};
  return {
    text: parts.map(({ text }) => text).join(""),
    tokens: parts.flatMap(({ logprobs }) => logprobs?.tokens ?? []),
    candidates: parts.flatMap(({ logprobs }) => logprobs?.top_logprobs ?? []),
    ...completions.dialect.readUsage(usage as Record<string, unknown>),
  };
}

/** One greedy completion. */
export class Asking {
  readonly call: Call;
  readonly outcome: Promise<Outcome>;
  /** Set when the request is split. */
  pairing: Pairing | undefined;
  readonly #transcript = new Transcript();

  constructor({ services, authorization }: Examiner, of: Rank | Record<Role, Rank>, question: Question) {
    const { model, prompt, tokens: max_tokens, isPing = false } = question;
    // Only a streamed Mooncake leg is ever safe to close, and only a whole reply shows a decode engine's parameters.
    const stream = "engine" in of || !services.connector.showsPinnedAnswer;
    const streaming = stream && { stream, stream_options: { include_usage: true } };
    const options = { temperature: 0, logprobs: isPing ? undefined : 5, ...streaming };
    const body = new BodyIndex(Buffer.from(JSON.stringify({ model, prompt, max_tokens, ...options })));
    const call = new Call(services, "check", this.#transcript);
    this.call = call;
    call.check = { isPing };
    call.record.stream = stream;
    call.legHeaders.authorization = authorization;
    call.upload = { body, held: new HeldBytes(services.replyBudget, 0) };
    const generation: Generation = { ...completions.read(body), api: completions, model };
    this.outcome = this.#send(of, generation).finally(() => call.finish());
  }

  giveUp(): void {
    this.call.stop();
  }

  async #send(of: Rank | Record<Role, Rank>, generation: Generation): Promise<Outcome> {
    const { call } = this;
    const failover = new Failover(call.services, generation);
    let failure: Failure | undefined;
    if ("engine" in of) {
      const attempt = call.newAttempt();
      failure = await answerFrom(call, failover, attempt, of, plainAnswer(call, generation, attempt, of));
    } else {
      this.pairing = new Pairing(call, failover, generation, of.prefill, of.decode);
      failure = await sendLegs(this.pairing);
    }
    const { held, contentType } = this.#transcript;
    return failure ?? { said: ifReadable(() => saidIn(objectsIn(held.bytes, contentType))) ?? saidIn([]) };
  }
}

/** Gives up at `deadline`, on the clock of `performance.now`. */
export async function ask(
  ...[examiner, of, question, deadline]: [...ConstructorParameters<typeof Asking>, number]
) {
  const asking = new Asking(examiner, of, question);
  const timer = setTimeout(() => asking.giveUp(), Math.max(0, deadline - performance.now()));
  return asking.outcome.finally(() => clearTimeout(timer));
}

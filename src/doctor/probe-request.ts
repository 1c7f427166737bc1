// Requests of the proxy's own. They take the same way as a caller's, but to engines of our choosing.

import { z } from "zod";
import type { BodyIndex } from "../api/body-index.ts";
import type { GenerationSpec } from "../api/generation.ts";
import { ifReadable, objectsIn } from "../api/replies.ts";
import { completions } from "../api/routes/completions.ts";
import type { Role } from "../connectors/peer.ts";
import { Attempt } from "../exchange/attempt.ts";
import type { Failure } from "../exchange/failure.ts";
import { unplaced } from "../exchange/failure.ts";
import { alone } from "../exchange/orders/plain.ts";
import { split } from "../exchange/orders/split.ts";
import { SplitAttempt } from "../exchange/split-attempt.ts";
import type { Rank } from "../fleet/engine.ts";
import type { Pool } from "../pool/pool.ts";
import { Body } from "../request/body.ts";
import { BufferSink } from "../request/buffer-sink.ts";
import { Request } from "../request/request.ts";
import type { Services } from "../request/services.ts";

/** What the checks of one pool share. */
export interface ProbeDeps {
  readonly services: Services;
  readonly pool: Pool;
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

export interface ProbeOutput {
  readonly text: string;
  readonly tokens: readonly string[];
  /** For each token, the likeliest candidates and their logprobs. */
  readonly candidates: readonly (Readonly<Record<string, number>> | null)[];
  readonly promptTokens: number | undefined;
  readonly cachedTokens: number | undefined;
}

export type Outcome = { readonly output: ProbeOutput; readonly kind?: undefined } | Failure;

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

export function outputIn(objects: readonly BodyIndex[]): ProbeOutput {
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
export class ProbeRequest {
  readonly request: Request;
  readonly outcome: Promise<Outcome>;
  /** Set when the request is split. */
  attempt: SplitAttempt | undefined;
  readonly #sink = new BufferSink();

  constructor(
    { services, pool, authorization }: ProbeDeps,
    of: Rank | Record<Role, Rank>,
    question: Question,
  ) {
    const { model, prompt, tokens: max_tokens, isPing = false } = question;
    // Only a streamed leg is ever safe to close on a fragile engine, and only a whole reply shows its parameters.
    const stream = "engine" in of || !pool.connector.kv.showsPinnedAnswer;
    const streaming = stream && { stream, stream_options: { include_usage: true } };
    const body = Body.of({
      model,
      prompt,
      max_tokens,
      temperature: 0,
      logprobs: isPing ? undefined : 5,
      ...streaming,
    });
    const spec = { ...completions.read(body.index), api: completions, model };
    this.request = Object.assign(new Request(services, "check", this.#sink), {
      body,
      isPing,
      isStreamed: stream,
    });
    this.request.legHeaders.authorization = authorization;
    const ranks: [Rank, Rank?] = "engine" in of ? [of] : [of.decode, of.prefill];
    this.outcome = this.#send(pool, spec, ...ranks).finally(() => this.request.finish());
  }

  giveUp(): void {
    this.request.stop();
  }

  /** Gives up at `deadline`, on the services' clock. */
  until(deadline: number): Promise<Outcome> {
    const { clock } = this.request.services;
    return this.outcome.finally(clock.after(Math.max(0, deadline - clock.now()), () => this.giveUp()));
  }

  async #send(pool: Pool, spec: GenerationSpec, decode: Rank, prefill?: Rank): Promise<Outcome> {
    if ([decode, prefill].some((rank) => rank && !pool.fleet.rankOf(rank.id)))
      return unplaced("The engine has left.");
    // A ping serves the work that a pause waits for.
    if (!this.request.isPing && (decode.engine.health.pause || prefill?.engine.health.pause))
      return unplaced("The engine is paused.");
    const options = { request: this.request, pool, lease: pool.placer.claim(decode.id, prefill?.id) };
    this.attempt = prefill && new SplitAttempt(options, spec);
    const failure = await (this.attempt?.run(split) ??
      new Attempt(options).run((attempt) => alone(attempt, spec)));
    const { body, contentType } = this.#sink;
    return failure ?? { output: ifReadable(() => outputIn(objectsIn(body, contentType))) ?? outputIn([]) };
  }
}

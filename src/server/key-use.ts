// One request's use of a named key: its priority, its place within the key's limits, and its tokens.

import { type Dialect, openAi } from "../api/dialect.ts";
import type { GenerationSpec } from "../api/generation.ts";
import { Prompt } from "../api/prompt-blocks.ts";
import { Fault } from "../faults/fault.ts";
import type { Refusal, UseId } from "../placement/key-limits.ts";
import type { Limits, Principal } from "../placement/tenant.ts";
import { MeteredSink } from "../request/metered-sink.ts";
import type { Request } from "../request/request.ts";
import type { RequestRecord } from "../telemetry/record.ts";

const bytesPerToken = 4;

function refused(name: string, limits: Limits, { limit, retryAfterSeconds }: Refusal): Fault {
  const message =
    limit === "maxInFlight"
      ? `The key ${name} has ${limits.maxInFlight} requests open, which is its max_in_flight. Retry when one has ended.`
      : `The key ${name} has used its ${limits.tokensPerMinute} tokens_per_minute. Retry in ${retryAfterSeconds} s.`;
  return Object.assign(new Fault("rate_limited", message), { retryAfter: String(retryAfterSeconds) });
}

/** Nothing for a claim that may stand. */
function insteadOf(claim: string, mostUrgent: number): number | undefined {
  const digits = /^"?(-?\d{1,19})(?:\.0)?"?$/.exec(claim)?.[1];
  // Engines read more spellings of a number than this does, so any other counts as no claim.
  if (digits === undefined) return Math.max(0, mostUrgent);
  return Number(digits) < mostUrgent ? mostUrgent : undefined;
}

export class KeyUse {
  readonly #request: Request;
  readonly #principal: Principal;
  #meter: MeteredSink | undefined;
  #id: UseId | undefined;
  #promptTokens = 0;
  #prompts = 1;

  constructor(request: Request, principal: Principal) {
    this.#request = request;
    this.#principal = principal;
    request.principal = principal;
    request.log.note({ key_name: principal.tenant.name });
  }

  /** Engines order their own queues by what the caller claims, so a claim beyond the key's is replaced. */
  limitPriority(): void {
    const request = this.#request;
    const { legHeaders, body } = request;
    const { priority } = this.#principal;
    const header = legHeaders["x-vllm-priority"];
    if (header !== undefined) legHeaders["x-vllm-priority"] = String(insteadOf(header, priority) ?? header);
    const claim = body?.index.raw("priority")?.toString("latin1", 0, 32);
    const replacement = claim === undefined ? undefined : insteadOf(claim, priority);
    if (!body || replacement === undefined) return;
    request.body = body.share(body.index.with({ priority: replacement }));
    body.release();
  }

  /** Throws if the key is at a limit. `spec` is absent for a request that generates nothing. */
  async begin(spec: GenerationSpec | undefined, dialect: Dialect = openAi): Promise<void> {
    const request = this.#request;
    const { tenant, limits } = this.#principal;
    if (request.body) {
      const size = spec ? new Prompt(request.body.index, spec.api.promptKeys, false).size : 0;
      this.#promptTokens = Math.ceil(size / bytesPerToken);
      this.#prompts = spec?.batch?.size || 1;
      if (spec) request.tokens = this.#promptTokens / this.#prompts;
      request.sink = this.#meter = new MeteredSink(request.sink, dialect);
    }
    if (!limits) return;
    const { promise, resolve } = Promise.withResolvers<Refusal | undefined>();
    const use = { ...limits, name: tenant.name, tokens: this.#promptTokens };
    this.#id = request.services.keyLimits.enter(use, resolve);
    const wait = { stage: "waiting for the scheduler", interrupt: () => resolve(undefined) };
    const refusal = await request.await(wait, promise);
    if (refusal) throw refused(tenant.name, limits, refusal);
  }

  /** Adds its tokens to the record, and charges the key for them. */
  end(record: RequestRecord): void {
    const { input = 0, output = 0 } = this.#meter?.reported ?? {};
    record.tokens_in = input || this.#unreportedInput(record);
    record.tokens_out = output || Math.max(this.#request.tokenIds, this.#meter?.eventsWithTokens ?? 0);
    if (this.#id !== undefined)
      this.#request.services.keyLimits.leave(this.#id, record.tokens_in + record.tokens_out);
  }

  /** A caller that leaves has still had the engines' time, and one whose request fails is not charged. */
  #unreportedInput({ attempts, outcome }: RequestRecord): number {
    if (attempts.length === 0 || !(this.#request.isCommitted || outcome === "client_closed")) return 0;
    const prefilled = Math.max(...attempts.map(({ prompt_tokens = 0 }) => prompt_tokens));
    return (this.#prompts === 1 && prefilled) || this.#promptTokens;
  }
}

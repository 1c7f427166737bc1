// One check of one link: a small, fresh prompt through both legs, and proof that its KV arrived.

import { setTimeout as sleep } from "node:timers/promises";
import { atMost } from "../../clock.ts";
import type { Role } from "../../connectors/peer.ts";
import type { Failure } from "../../exchange/failure.ts";
import type { DiagnosisCode } from "../../faults/diagnoses.ts";
import type { Rank } from "../../fleet/engine.ts";
import { EngineMetrics } from "../../fleet/engine-metrics.ts";
import type { Link, Verdict } from "../../fleet/links.ts";
import type { Outcome, ProbeDeps, ProbeOutput, Question } from "../probe-request.ts";
import { outputIn, ProbeRequest, ping } from "../probe-request.ts";
import { likelyCause } from "./cause.ts";
import { compare, continuesList, freshPrompt } from "./compare.ts";
import { sourceOfKv } from "./counters.ts";
import { HangWatch, patienceOf } from "./hang.ts";

const longestCheckMs = 120_000;
const pollMs = 20;
// An engine updates its counters just after it has sent the token.
const counterLagMs = 100;
/** How often each sign must be seen, on new prompts, before it is believed. */
const sightingsNeeded = { hang: 1, error: 2, recompute: 2, garbage: 3 };

interface Sighting {
  readonly sign: keyof typeof sightingsNeeded;
  readonly evidence: string;
  readonly code?: DiagnosisCode | undefined;
  readonly scheduledBefore?: number;
}

export interface Checked extends Verdict {
  /** What ended a check that proved nothing. */
  readonly failure?: Failure | undefined;
  /** The engine that did not answer in time. */
  readonly silent?: Role;
}

const unverified = (why: string, failure?: Failure): Checked => ({
  state: "unverified",
  evidence: [why],
  failure,
});
const quoted = ({ text }: ProbeOutput) => JSON.stringify(text.slice(0, 80));

export class LinkCheck {
  readonly #deps: ProbeDeps;
  readonly #link: Link;
  readonly #ranks: Record<Role, Rank>;
  readonly #budgetMs: number;
  readonly #deadline: number;
  #isStopped = false;

  /** `turn` picks the ranks, so that repeated checks reach them all. */
  constructor(deps: ProbeDeps, link: Link, budgetMs: number, turn = 0) {
    const rankOf = (role: Role) => link[role].ranks[turn % link[role].ranks.length] as Rank;
    this.#deps = deps;
    this.#link = link;
    this.#ranks = { prefill: rankOf("prefill"), decode: rankOf("decode") };
    this.#budgetMs = budgetMs;
    this.#deadline = performance.now() + 0.95 * Math.min(budgetMs, longestCheckMs);
  }

  stop(): void {
    this.#isStopped = true;
  }

  async run(): Promise<Checked> {
    const seen: Sighting[] = [];
    for (;;) {
      const result = await this.#round();
      if ("state" in result) return result;
      seen.push(result);
      const alike = seen.filter(({ sign }) => sign === result.sign);
      if (alike.length < sightingsNeeded[result.sign]) continue;
      const doubt = await this.#doubt(result.sign);
      return doubt ? unverified(`${result.evidence}, but ${doubt}`) : this.broken(result);
    }
  }

  /** For a caller that cannot keep a leg open: a fragile decode engine must first show that it would answer. */
  async vetDecode(): Promise<Checked | undefined> {
    if (
      !this.#deps.pool.connector.kv.fragile ||
      this.#link.decode.ranks.some(({ progress }) => progress.passedThrough > 0)
    )
      return undefined;
    const outcome = await this.#askAlone("decode", this.#ping());
    if (!outcome.kind) return undefined;
    return {
      ...unverified("the decode engine does not answer a plain request in time", outcome),
      silent: "decode",
    };
  }

  async broken({ sign, evidence, code, scheduledBefore }: Sighting): Promise<Checked> {
    const [prefill, decode] = await Promise.all([this.#metricsOf("prefill"), this.#metricsOf("decode")]);
    const cause = likelyCause(this.#deps.pool.connector, this.#link, { prefill, decode });
    const fault = { sign, scheduledBefore, code: code ?? cause.code, facts: code ? {} : cause.facts };
    return { state: "broken", evidence: [evidence], fault };
  }

  get #asksAlone(): boolean {
    return this.#deps.pool.connector.kv.servesAlone;
  }

  get #isOver(): boolean {
    return this.#isStopped || performance.now() > this.#deadline;
  }

  #question(): Question {
    const { prefill, decode } = this.#link;
    return { model: prefill.models.sharedBase(decode.models), prompt: freshPrompt(), tokens: 6 };
  }

  #ping(): Question {
    return ping(this.#link.prefill.models.sharedBase(this.#link.decode.models));
  }

  #askAlone(role: Role, question: Question): Promise<Outcome> {
    return new ProbeRequest(this.#deps, this.#ranks[role], question).until(this.#deadline);
  }

  #metricsOf(role: Role): Promise<EngineMetrics | undefined> {
    const { services, authorization } = this.#deps;
    const ms = Math.min(patienceOf(this.#budgetMs) / 4, Math.max(0, this.#deadline - performance.now()));
    return atMost(services.clock, ms, EngineMetrics.of(this.#link[role], authorization));
  }

  async #round(): Promise<Checked | Sighting> {
    const before = await this.#metricsOf("decode");
    if (this.#isOver) return unverified("the check ran out of time");
    const question = this.#question();
    const probe = new ProbeRequest(this.#deps, this.#ranks, question);
    const outcome = await this.#await(probe);
    if ("sign" in outcome || "state" in outcome) return outcome;
    if (outcome.kind) return this.#judgeFailure(probe, outcome);
    if (probe.attempt?.transfer.state !== "fetched") return unverified("the prefill engine offered no KV");
    return (
      (await this.#judgeAnswer(probe, question, outcome.output)) ??
      this.#judgeSource(probe, before, outcome.output)
    );
  }

  async #await(probe: ProbeRequest): Promise<Outcome | Sighting | Checked> {
    const { order, kv } = this.#deps.pool.connector;
    let outcome: Outcome | undefined;
    const ended = probe.outcome.then((result) => {
      outcome = result;
    });
    // A fragile engine's leg is seen through even when stopping, as only a verdict makes it safe to close.
    const isOpen = () =>
      !outcome && performance.now() < this.#deadline && (kv.fragile !== undefined || !this.#isStopped);
    const waitWhile = async (condition: () => boolean) => {
      while (isOpen() && condition()) await Promise.race([ended, sleep(pollMs)]);
    };
    const isPrefilling = () => order.kind === "sequential" && !probe.attempt?.prefilled;

    await waitWhile(isPrefilling);
    const sentAt = order.kind === "sequential" ? performance.now() : probe.request.arrivedAt;
    const leg = {
      sentAt,
      queuedAt: () => probe.attempt?.transfer.hold.acceptedAt ?? sentAt,
      isPrefilling: () => !probe.attempt?.prefilled,
      isAwaited: () => isOpen() && !probe.request.isCommitted,
    };
    const watch = new HangWatch(this.#deps, this.#link, this.#ranks, leg, this.#budgetMs);
    if (await watch.isHung()) return this.#hang(probe, sentAt, leg.queuedAt());
    await waitWhile(() => true);
    if (outcome) return outcome;
    const silent = isPrefilling() ? "prefill" : "decode";
    probe.giveUp();
    return {
      ...unverified(`the ${silent} engine did not get to the check in time; it may be busy or stuck`),
      silent,
    };
  }

  #hang(probe: ProbeRequest, sentAt: number, queuedAt: number): Sighting {
    probe.attempt?.fetch?.noteScheduled(queuedAt);
    probe.giveUp();
    const seconds = ((performance.now() - sentAt) / 1000).toFixed(1);
    const evidence = `the decode engine sent no token in ${seconds} s, though nothing was ahead of the check`;
    const wasNotCalled =
      this.#deps.pool.connector.order.kind === "decode first" && !this.#ranks.decode.reported;
    return {
      sign: "hang",
      evidence,
      code: wasNotCalled ? "callback_unreachable" : undefined,
      scheduledBefore: queuedAt,
    };
  }

  /** Only a server error on the decode leg can be the link's. SGLang reports one on either leg. */
  #judgeFailure({ request }: ProbeRequest, failure: Failure): Checked | Sighting {
    const said = failure.fault?.message ?? failure.summary;
    const isDecodes = failure.engine === this.#link.decode && this.#asksAlone;
    const namesTransfer = /It said:.*(transfer|handshake|bootstrap)/i.test(said);
    const mayBeLink =
      failure.kind === "broken" && failure.reply && !request.isCommitted && (isDecodes || namesTransfer);
    // Engines' own words stay out of the log, as they can quote a prompt.
    return mayBeLink
      ? { sign: "error", evidence: failure.summary.replace(/\.$/, "") }
      : unverified(failure.summary, failure);
  }

  /**
   * The prefill engine gives the reference, since after a bad transfer the decode engine's prefix cache holds
   * the same garbage. Where it takes no plain request, its own one token must do.
   */
  async #judgeAnswer(
    { attempt }: ProbeRequest,
    question: Question,
    output: ProbeOutput,
  ): Promise<Checked | Sighting | undefined> {
    const ownToken = {
      output: outputIn(attempt?.prefilled?.last ? [attempt.prefilled.last] : []),
      kind: undefined,
    };
    const reference = this.#asksAlone ? await this.#askAlone("prefill", question) : ownToken;
    if (reference.kind)
      return unverified(`the prefill engine gave no answer to compare with: ${reference.summary}`);
    const likeness = compare(output, reference.output);
    if (likeness === "same" || (likeness === "unclear" && !this.#asksAlone)) return undefined;
    if (!this.#asksAlone && (await this.#fitsHybridModel(question, output))) return undefined;
    const evidence = `the KV did not arrive: with status 200 the answer was ${quoted(output)}, and the prefill engine's own is ${quoted(reference.output)}`;
    return { sign: "garbage", evidence };
  }

  /**
   * For a model with Mamba layers, a prefill leg leaves out the prompt's last token, so its own token is for
   * the position before. Given the answer's first token as well, it predicts the same position as the answer.
   */
  async #fitsHybridModel(question: Question, output: ProbeOutput): Promise<boolean> {
    const prompt = String(question.prompt);
    if (continuesList(prompt, output)) return true;
    const longer = {
      ...question,
      prompt: prompt + (output.tokens[0] ?? /^\s*\S*/.exec(output.text)?.[0]),
      tokens: 1,
    };
    const probe = new ProbeRequest(this.#deps, this.#ranks, longer);
    await probe.until(this.#deadline);
    const reply = probe.attempt?.prefilled?.last;
    return !reply || compare(output, outputIn([reply])) === "same";
  }

  async #judgeSource(
    { attempt }: ProbeRequest,
    before: EngineMetrics | undefined,
    output: ProbeOutput,
  ): Promise<Checked | Sighting> {
    const promptTokens = attempt?.prefilled?.reply.promptTokens ?? output.promptTokens ?? 40;
    // Newer decode engines report the prefill's cache hits in place of their own.
    const isRelayed = attempt?.prefilled?.reply.params?.includes("remote_prefill_cached_tokens");
    const cachedTokens = isRelayed ? undefined : output.cachedTokens;
    const judge = async () =>
      sourceOfKv([before, await this.#metricsOf("decode")], promptTokens, cachedTokens);
    let judged = await judge();
    if (before && judged.source !== "transfer") judged = await sleep(counterLagMs).then(judge);
    const { source, evidence } = judged;
    if (source === "recompute") return { sign: "recompute", evidence: `the KV did not arrive: ${evidence}` };
    if (source) return { state: "proven", evidence: [evidence] };
    if (this.#asksAlone) return { ...unverified(`the answer is right, but ${evidence}`), answered: true };
    return { state: "proven", evidence: ["the decode engine answered, which it cannot without the KV"] };
  }

  /** A reason why the sign may be the engines' and not the link's. */
  async #doubt(sign: Sighting["sign"]): Promise<string | undefined> {
    if (!this.#asksAlone || sign === "hang" || sign === "recompute") return undefined;
    for (let round = 0; round < 2; round++) {
      const question = this.#question();
      const [own, other] = await Promise.all([
        this.#askAlone("decode", question),
        this.#askAlone("prefill", question),
      ]);
      if (own.kind) return "the decode engine fails a plain request too";
      if (sign === "error" || (!other.kind && compare(own.output, other.output) === "same")) return undefined;
    }
    return "the engines differ without a transfer too, so they may hold different weights";
  }
}

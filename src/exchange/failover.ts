import type { Role } from "../connectors/connector.ts";
import { Fault } from "../faults/fault.ts";
import { shorten } from "../faults/problem.ts";
import type { Engine, Rank } from "../fleet/engine.ts";
import type { Blockage } from "../fleet/links.ts";
import type { Wishes } from "../scheduler/wishes.ts";
import type { Failure } from "./failure.ts";
import type { Services } from "./services.ts";

export const maxAttempts = 3;

/** What narrows the choice of engines for one request. */
export interface Needs {
  readonly model?: string | undefined;
  /** The prefill ranks that the caller named. */
  readonly named?: readonly Rank[] | undefined;
  readonly session?: string | undefined;
  /** Whether the engines make the prompt with their chat templates. */
  readonly isChat?: boolean | undefined;
}

/** Chooses one request's engines. It knows the failures so far, and whether another attempt is worth making. */
export class Failover implements Wishes {
  readonly avoid = new Set<Engine>();
  readonly named: readonly Rank[] | undefined;
  readonly session: string | undefined;
  /** How long it has waited for engines to come back. */
  outageMs = 0;
  readonly #services: Services;
  readonly #suspects: Engine[] = [];
  readonly #model: string | undefined;
  readonly #isChat: boolean;
  #attempts = 0;
  #expiries = 0;
  #unexplainedExpiries = 0;
  /** The roles in which it has left a stuck engine. */
  #moved: Role[] | undefined;
  /** Set while engines are chosen as a pair, and then holds the latest of each role. */
  #pair: { prefill?: Engine; decode?: Engine | undefined } | undefined;

  constructor(services: Services, { model, named, session, isChat = false }: Needs) {
    this.#services = services;
    this.#model = model;
    this.#isChat = isChat;
    this.named = named;
    this.session = session;
    services.retryBudget.noteRequest();
  }

  canPair(prefill: Engine, decode: Engine): boolean {
    return (
      this.#sharesModel(prefill, decode) && !this.#services.links.faultFor(prefill, decode, this.#isChat)
    );
  }

  /** Whether its KV keeps expiring, so that only a decode engine alone is sure to finish it. */
  get outlastsLeases(): boolean {
    return this.#expiries >= maxAttempts - 1;
  }

  /** Whether a prefill would be wasted now, because no decode engine could read its KV, and one will again. */
  awaitsDecode(): boolean {
    let willResume = false;
    for (const engine of this.#services.fleet.engines) {
      if (engine.role !== "decode" || !engine.models.mayServe(this.#model)) continue;
      if (engine.usable && engine.ranks.some(({ progress }) => progress.activity !== "paused")) return false;
      willResume ||= engine.usable;
    }
    return willResume;
  }

  /** Once in each role, since the silence may be this request's own work, which would follow it. */
  takeMove(role: Role): boolean {
    if (this.#moved?.includes(role)) return false;
    if (this.peek(role)?.progress.activity !== "working") return false;
    this.#moved = [...(this.#moved ?? []), role];
    return true;
  }

  accepts(engine: Engine): boolean {
    const pair = this.#pair;
    if (!engine.models.mayServe(this.#model)) return false;
    if (!pair) return true;
    if (engine.role === "decode") return !pair.prefill || this.canPair(pair.prefill, engine);
    // The partner found for one prefill engine usually suits the next.
    const suits = (decode: Engine) => decode.usable && this.canPair(engine, decode);
    if (!pair.decode || !suits(pair.decode)) pair.decode = this.#services.fleet.engines.find(suits);
    return pair.decode !== undefined;
  }

  doubtsLinkOf(engine: Engine): boolean {
    const { links, fleet } = this.#services;
    const pair = this.#pair;
    if (!pair || !links.hasDoubtAbout(engine)) return false;
    if (engine.role === "decode")
      return pair.prefill !== undefined && links.find(pair.prefill, engine)?.isInDoubt === true;
    const isSound = (decode: Engine) =>
      decode.usable && this.canPair(engine, decode) && !links.find(engine, decode)?.isInDoubt;
    return !fleet.engines.some(isSound);
  }

  /** Whether an engine that is out could serve the request once it is back. */
  couldUse(engine: Engine): boolean {
    const isExcluded = engine.role === "prefill" && this.named && this.named[0]?.engine !== engine;
    return !isExcluded && engine.models.mayServe(this.#model);
  }

  peek(role: Role): Rank | undefined {
    return this.#services.scheduler.peek(role, this);
  }

  choose(role: Role): Rank | undefined {
    return this.#services.scheduler.choose(role, this);
  }

  /** From now on, accepts only the prefill engines that have a partner. */
  wantPair(): void {
    this.#pair = {};
  }

  wantOne(): void {
    this.#pair = undefined;
  }

  /** From now on, accepts only the decode engines that suit `prefill`. */
  choosePartner(prefill: Rank): Rank | undefined {
    this.#pair = { prefill: prefill.engine };
    return this.choose("decode");
  }

  note({ kind, engine }: Failure): void {
    if (!engine || kind === "refused") return;
    this.#services.metrics.legFailures.inc({ engine: engine.name, role: engine.role, kind });
    this.avoid.add(engine);
    if (kind !== "broken" && kind !== "timeout") return;
    engine.legFailed(performance.now());
    this.#suspects.push(engine);
  }

  /** Only now is it clear that the earlier failures were the engines', not the request's. */
  succeeded(engine: Engine): void {
    engine.legSucceeded();
    for (const suspect of this.#suspects) {
      if (suspect !== engine && suspect.role === engine.role) suspect.blame(performance.now());
    }
  }

  allowsRetry({ kind, engine, unsent, wasQueued }: Failure): boolean | "over budget" {
    if (!engine || kind === "stopped" || kind === "refused") return false;
    if (kind === "stalled") return true;
    if (kind === "expired") {
      this.#expiries++;
      return wasQueued === true || ++this.#unexplainedExpiries < maxAttempts;
    }
    // An engine that cannot be reached is out at once, so these retries end by themselves.
    if (kind === "lost" && unsent) return true;
    if (++this.#attempts >= maxAttempts) return false;
    if (kind === "lost") return true;
    const next = this.peek(engine.role)?.engine;
    const untried = next && !this.avoid.has(next) ? next : undefined;
    // Waiting on the same engine again, or pressing a busy one, would only add to its trouble.
    if (!untried && kind !== "broken") return false;
    if (untried && kind !== "busy" && untried.failuresInRow === 0) return true;
    return this.#services.retryBudget.trySpend(performance.now()) || (kind === "broken" && "over budget");
  }

  blockage(): Blockage | undefined {
    const { fleet, links } = this.#services;
    const named = this.named?.[0]?.engine;
    const suits = (prefill: Engine, decode: Engine) =>
      (named ?? prefill) === prefill && this.#sharesModel(prefill, decode);
    return links.blockage(fleet.engines, suits, this.#isChat);
  }

  noEngine(role: Role): Failure {
    const summary = this.#explainMissing(role);
    return { kind: "unplaced", summary, fault: new Fault("no_engine_available", summary) };
  }

  #sharesModel(prefill: Engine, decode: Engine): boolean {
    const model = this.#model;
    if (decode.role !== "decode" || !prefill.models.mayServe(model)) return false;
    return decode.models.mayServe(model) && prefill.models.sharesBase(decode.models, model);
  }

  #explainMissing(role: Role): string {
    const { fleet } = this.#services;
    const named = this.named?.[0]?.engine;
    const brokenLinks = this.blockage()?.message;
    if (named && role === "prefill") {
      return `The prefill engine that kv_transfer_params names, ${named.name}, is not usable for this request.`;
    }
    if (!fleet.hasUsable(role)) return fleet.explainMissing(role);
    if (brokenLinks) return brokenLinks;
    const model =
      this.#model === undefined ? "the prefill engines' model" : `the model ${shorten(this.#model)}`;
    return `No usable ${role} engine serves ${model}${role === "decode" ? " on the same base model" : ""}. Start one that does.`;
  }
}

// Checks links in the background while the proxy serves. Traffic never waits for it.

import { diagnose } from "../../faults/diagnoses.ts";
import { BlockSizeEvidence } from "../../fleet/block-size.ts";
import type { Engine, KvCounters } from "../../fleet/engine.ts";
import type { Link, Verdict } from "../../fleet/links.ts";
import { inBackground } from "../../telemetry/background.ts";
import { mistakesInIdentity } from "../fleet/identity.ts";
import { readSelfReport } from "../fleet/self-report.ts";
import type { ProbeDeps } from "../probe-request.ts";
import { LinkCheck } from "./check.ts";
import { judgeFromTraffic, provenByTraffic } from "./from-traffic.ts";
import { patienceOf } from "./hang.ts";

const tickMs = 200;
const mostAtOnce = 16;
// A failed check can leak blocks, so each wait before another is twice the last.
const firstWaitMs = 5000;
const longestWaitMs = 600_000;
// Long answers that are not streamed look like stalls, and must not keep a sound link under check.
const firstCalmMs = 1000;
const longestCalmMs = 30_000;
// A link can stop moving KV with no request failing, so one that works is checked again now and then.
const routineMs = { inUse: 60_000, perLinkOfEngine: 10_000, idle: 600_000 };
// A decode engine computes the last token of each prompt itself, and perhaps the last block.
const computedPerTransferred = 1 / 50;
const recomputedThatCount = 32;

interface LinkHistory {
  checks: number;
  /** Checks in a row with the same result. */
  streak: number;
  endedAt: number;
  /** The verdict that it last saw. Any other has come from another process. */
  verdict: Verdict | undefined;
  readonly knownAt: number;
  /** Set when its decode engine's counters suggest that KV has stopped arriving. */
  mayRecompute: boolean;
}

const doubled = (firstMs: number, longestMs: number, { streak }: LinkHistory) =>
  Math.min(longestMs, firstMs * 2 ** (streak - 1));

const pairOf = (one: Engine, other: Engine) =>
  one.role === "prefill" ? { prefill: one, decode: other } : { prefill: other, decode: one };

export class LinkWatch {
  readonly #deps: ProbeDeps;
  readonly #sendsChecks: boolean;
  readonly #timer = setInterval(() => this.#tick(), tickMs).unref();
  readonly #histories = new WeakMap<Link, LinkHistory>();
  /** Each engine's restart epoch when it was last seen up. */
  readonly #lives = new WeakMap<Engine, number>();
  /** Each decode engine's latest counters, and the tokens that it has computed where it should have received them. */
  readonly #tallies = new WeakMap<Engine, { counters: KvCounters; recomputed: number }>();
  readonly #vetted = new WeakSet<Engine>();
  /** Engines that are yet to have a check on their own account. */
  readonly #owed = new Set<Engine>();
  /** One check at a time on a decode engine keeps its counters readable, and its leaks few. */
  readonly #running = new Map<Engine, LinkCheck | undefined>();

  /** `mayFreeze` sends checks even where a bad link can freeze an engine. */
  constructor(deps: ProbeDeps, mayFreeze: boolean) {
    this.#deps = deps;
    this.#sendsChecks = mayFreeze || deps.pool.connector.kv.onFailure !== "freeze";
    deps.pool.fleet.listen({ left: (engine) => this.#owed.delete(engine) });
    this.#tick();
  }

  stop(): void {
    clearInterval(this.#timer);
    for (const check of this.#running.values()) check?.stop();
  }

  #tick(): void {
    const { fleet, links, logger } = this.#deps.pool;
    for (const engine of fleet.engines) {
      this.#followCounters(engine);
      if (engine.isOut || this.#lives.get(engine) === engine.health.restartEpoch) continue;
      if (this.#lives.has(engine)) this.#startOver(engine);
      this.#lives.set(engine, engine.health.restartEpoch);
      this.#vetted.delete(engine);
      inBackground(this.#vet(engine), logger);
    }
    const now = performance.now();
    for (const link of links.all()) {
      this.#noteVerdict(link, now);
      if (!this.#sendsChecks) this.#followTraffic(link, now);
      else if (this.#isDue(link, now) && this.#isFree(link)) inBackground(this.#check(link), logger);
    }
    for (const engine of this.#owed) this.#cover(engine);
  }

  #noteVerdict(link: Link, now: number): void {
    const history = this.#historyOf(link);
    const { verdict } = link;
    if (verdict && verdict !== history.verdict) {
      history.streak = verdict.state === history.verdict?.state ? history.streak + 1 : 1;
      history.endedAt = now;
    }
    history.verdict = verdict;
  }

  /** Requests that are not split are computed there too, so the counters only prompt a check. */
  #followCounters(engine: Engine): void {
    const { kvCounters: counters } = engine;
    const before = this.#tallies.get(engine);
    if (!counters || counters === before?.counters) return;
    const rise = (key: keyof KvCounters) => (counters[key] ?? 0) - ((before?.counters ?? counters)[key] ?? 0);
    const excess = rise("computed") - computedPerTransferred * rise("transferred");
    const recomputed = Math.max(0, (before?.recomputed ?? 0) + excess);
    const isSuspect = recomputed >= recomputedThatCount || rise("failedTransfers") > 0;
    this.#tallies.set(engine, { counters, recomputed: isSuspect ? 0 : recomputed });
    for (const link of isSuspect ? this.#deps.pool.links.of(engine) : [])
      this.#historyOf(link).mayRecompute = true;
  }

  /** After a restart nothing is known, except that a broken link stays out of use until it is checked again. */
  #startOver(engine: Engine): void {
    const { links } = this.#deps.pool;
    engine.blockSize = new BlockSizeEvidence();
    for (const link of links.of(engine)) {
      this.#histories.delete(link);
      if (!link.verdict?.fault) links.record(link, undefined);
    }
  }

  /** A check would crash an engine that says it runs in another role, or with another connector. */
  async #vet(engine: Engine): Promise<void> {
    const { authorization } = this.#deps;
    const [report] = await Promise.all([
      readSelfReport(this.#deps, engine),
      engine.rendering.read(authorization),
    ]);
    const mistakes = mistakesInIdentity(this.#deps.pool.connector, engine, report);
    for (const { message, fix } of mistakes) engine.warnOnce(`${message} ${fix}`);
    if (mistakes.length > 0 || !this.#deps.pool.fleet.engines.includes(engine)) return;
    this.#vetted.add(engine);
    if (this.#sendsChecks && !this.#deps.pool.isFollowing) this.#owed.add(engine);
  }

  #historyOf(link: Link): LinkHistory {
    const history = this.#histories.get(link) ?? {
      checks: 0,
      streak: 0,
      endedAt: Number.NEGATIVE_INFINITY,
      verdict: undefined,
      knownAt: performance.now(),
      mayRecompute: false,
    };
    this.#histories.set(link, history);
    return history;
  }

  #isDue(link: Link, now: number): boolean {
    const { verdict, suspicion } = link;
    const history = this.#historyOf(link);
    const sinceMs = now - history.endedAt;
    const wasUsed = link.workedAt > history.endedAt;
    // Only the process that has a silent leg can judge it. Every other check is the scheduler's.
    const { isFollowing } = this.#deps.pool;
    if (verdict?.state !== "broken" && (suspicion || (history.mayRecompute && wasUsed && !isFollowing))) {
      return sinceMs > doubled(firstCalmMs, longestCalmMs, history);
    }
    if (isFollowing) return false;
    if (verdict && verdict.state !== "proven" && !verdict.answered)
      return sinceMs > doubled(firstWaitMs, longestWaitMs, history);
    const ageMs = Math.min(sinceMs, now - history.knownAt);
    if (ageMs < routineMs.inUse || !(verdict || wasUsed)) return false;
    const shareMs = routineMs.perLinkOfEngine * this.#deps.pool.links.of(link.decode).length;
    return ageMs > Math.max(shareMs, wasUsed ? 0 : routineMs.idle);
  }

  #takesChecks(engine: Engine): boolean {
    return engine.usable && !engine.isStalled && !engine.models.isLocked && this.#vetted.has(engine);
  }

  #isFree({ prefill, decode }: Pick<Link, "prefill" | "decode">): boolean {
    return (
      this.#takesChecks(prefill) &&
      this.#takesChecks(decode) &&
      !this.#running.has(decode) &&
      // A check's prompt could kill an engine that makes more tokens of it.
      this.#deps.pool.links.promptFaultOf(prefill, decode)?.code !== "tokenizers_differ" &&
      this.#running.size < mostAtOnce
    );
  }

  #partnersOf(engine: Engine): Engine[] {
    return this.#deps.pool.fleet.engines.filter((other) => {
      const { prefill, decode } = pairOf(engine, other);
      return (
        other.role !== engine.role && other.usable && prefill.models.sharesBase(decode.models, undefined)
      );
    });
  }

  /** Checks one new link of the engine, with the partner that has had the fewest. */
  #cover(engine: Engine): void {
    const { links } = this.#deps.pool;
    if (!this.#takesChecks(engine) || this.#running.size >= mostAtOnce) return;
    const isChecked = (link: Link | undefined) => link !== undefined && this.#historyOf(link).checks > 0;
    const uncheckedOf = (one: Engine) =>
      this.#partnersOf(one).filter((other) => !isChecked(links.find(one, other)));
    const [partners, unchecked] = [this.#partnersOf(engine), uncheckedOf(engine)];
    if (partners.length > 0 && unchecked.length === 0) {
      // Its partners have checked all its links, so one of them gets its turn.
      this.#owed.delete(engine);
      const heir = partners.find((other) => uncheckedOf(other).length > 0);
      if (heir) this.#owed.add(heir);
    }
    const checksOf = (other: Engine) => links.of(other).filter(isChecked).length;
    const [partner] = unchecked
      .filter((other) => this.#isFree(pairOf(engine, other)))
      .sort((a, b) => checksOf(a) - checksOf(b));
    if (!partner) return;
    this.#owed.delete(engine);
    const { prefill, decode } = pairOf(engine, partner);
    inBackground(this.#check(links.between(prefill, decode)), this.#deps.pool.logger);
  }

  async #check(link: Link): Promise<void> {
    const { prefill, decode } = link;
    const { links } = this.#deps.pool;
    const { metrics, deadlines } = this.#deps.services;
    const check = new LinkCheck(this.#deps, link, deadlines.firstToken, this.#historyOf(link).checks++);
    const [restartEpoch, startedAt] = [
      prefill.health.restartEpoch + decode.health.restartEpoch,
      performance.now(),
    ];
    this.#running.set(decode, check);
    const verdict = await check.run().finally(() => this.#running.delete(decode));
    metrics.linkChecks.inc({ result: verdict.state });
    const wasSuspected = link.suspicion !== undefined;
    link.suspicion = undefined;
    this.#historyOf(link).mayRecompute = false;
    // What an engine did while it was dying says nothing of the link.
    const isVoid =
      restartEpoch !== prefill.health.restartEpoch + decode.health.restartEpoch ||
      [prefill, decode].some(({ isOut, health }) => isOut || health.pause);
    if (verdict.state === "proven") link.worked(startedAt);
    // With nothing against the link, a check that proves nothing leaves its proof standing.
    const proof =
      !wasSuspected && link.verdict?.state === "proven" && verdict.state === "unverified"
        ? link.verdict
        : undefined;
    this.#record(
      link,
      isVoid
        ? { state: "unverified", evidence: ["an engine went out during the check"] }
        : (proof ?? verdict),
    );
    if (!link.verdict?.fault) return;
    // One more link of each engine shows whether the fault is this link's or the engine's.
    for (const engine of [prefill, decode]) {
      const judged = links.of(engine).flatMap((each) => each.verdict?.state ?? []);
      if (!judged.includes("proven") && judged.length < 3) this.#owed.add(engine);
    }
  }

  #followTraffic(link: Link, now: number): void {
    const { verdict, suspicion, decode } = link;
    if (verdict?.fault) {
      // Only a request can show that it works again.
      const history = this.#historyOf(link);
      const isRested = now - history.endedAt > doubled(6 * firstWaitMs, longestWaitMs, history);
      if (isRested) this.#deps.pool.links.record(link, undefined);
      link.suspicion = undefined;
    } else if (!suspicion) {
      if (!verdict && Number.isFinite(link.workedAt)) this.#record(link, provenByTraffic);
    } else if (
      (suspicion.kind === "silent stream" ||
        now - suspicion.sentAt > patienceOf(this.#deps.services.deadlines.firstToken)) &&
      !this.#running.has(decode)
    ) {
      this.#running.set(decode, undefined);
      const judging = judgeFromTraffic(this.#deps, link, suspicion).then((judged) => {
        if (judged) this.#record(link, judged);
        link.suspicion = undefined;
        // With no check to clear a doubt, only a request can.
        link.isInDoubt = false;
        const pauseMs = judged || suspicion.kind === "silent stream" ? 0 : firstWaitMs;
        setTimeout(() => this.#running.delete(decode), pauseMs).unref();
      });
      inBackground(judging, this.#deps.pool.logger);
    }
  }

  #record(link: Link, { state, evidence, fault, answered }: Verdict): void {
    const { links, logger } = this.#deps.pool;
    const history = this.#historyOf(link);
    const before = link.verdict?.state;
    history.endedAt = performance.now();
    // A check that proves nothing does not overturn one that found a fault.
    const isKept = before === "broken" && state === "unverified" && !answered;
    history.streak = isKept || (before ?? state) === state ? history.streak + 1 : 1;
    if (isKept) return;
    links.record(link, { state, evidence, fault, answered });
    history.verdict = link.verdict;
    if (before === state) return;
    const line = { prefill: link.prefill.name, decode: link.decode.name, state, evidence };
    if (!fault) logger.info(line, `link ${link.name} is ${state}`);
    else {
      const { cause, fix } = diagnose(fault.code, fault.facts);
      logger.error({ ...line, code: fault.code }, `link ${link.name} is broken. ${cause} ${fix}`);
    }
  }
}

// Notices a rank that has work and makes no progress. Where its legs and counters show nothing, a ping, which
// is a request for one token, tells a core that is generating from one that is paused or frozen.

import type { Role } from "../connectors/peer.ts";
import type { Engine, Rank } from "../fleet/engine.ts";
import { stallReason } from "../fleet/fleet.ts";
import { saysPaused } from "../fleet/monitor.ts";
import type { Activity } from "../fleet/progress.ts";
import { inBackground } from "../telemetry/background.ts";
import type { ProbeDeps } from "./probe-request.ts";
import { ProbeRequest, ping } from "./probe-request.ts";

const tickMs = 100;
const pingAfterMs = 2000;
const stalledAfterMs = 4000;
// A ping may be lost, so a silent rank gets a new one this often.
const pingAgainMs = 5000;
const shortestPingLifeMs = 60_000;

interface Ping {
  readonly probe: ProbeRequest;
  readonly sentAt: number;
  /** Set where a leg relies on its place in the engine's queue. */
  readonly isMarker: boolean;
}

interface RankState {
  /** The unanswered ones, oldest first. */
  pings: Ping[];
  pingedAt: number;
  /** Set when the latest ping could not be sent, or met an error, which shows nothing. */
  isPingOfNoUse: boolean;
  saysPaused: boolean;
  restartEpoch: number;
}

export class StallWatch {
  readonly #deps: ProbeDeps;
  readonly #timer = setInterval(() => this.#tick(), tickMs).unref();
  readonly #states = new WeakMap<Rank, RankState>();
  #tickedAt = performance.now();
  #isDraining = false;

  constructor(deps: ProbeDeps) {
    this.#deps = deps;
  }

  /** From now on pings go only where requests wait, since an open one holds up the proxy's exit. */
  drain(): void {
    this.#isDraining = true;
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  #tick(): void {
    const now = performance.now();
    // A pause of the proxy's own is not the engines' silence.
    const elapsedMs = Math.min(now - this.#tickedAt, 5 * tickMs);
    this.#tickedAt = now;
    for (const { ranks } of this.#deps.pool.fleet.engines) {
      for (const rank of ranks) this.#review(rank, elapsedMs, now);
    }
  }

  #review(rank: Rank, elapsedMs: number, now: number): void {
    const { engine, progress } = rank;
    const state = this.#stateOf(rank);
    const { isDraining, pause } = engine.health;
    const isWanted = pause !== "paused" && (progress.hasWork || !(this.#isDraining || isDraining || pause));
    const hasRestarted = state.restartEpoch !== engine.health.restartEpoch;
    state.restartEpoch = engine.health.restartEpoch;
    // With nothing left to answer, a rank could never show that it is back.
    const canShowProgress = progress.hasWork || (isWanted && (state.saysPaused || !state.isPingOfNoUse));
    if (hasRestarted || pause === "paused" || (progress.activity !== "working" && !canShowProgress))
      progress.silentMs = 0;
    if (progress.silentMs === 0) state.saysPaused = false;
    progress.advance(elapsedMs, state.saysPaused);

    for (const { probe, sentAt } of state.pings)
      if (!isWanted || now - sentAt > Math.max(this.#deps.pool.holdOf().ms, shortestPingLifeMs))
        probe.giveUp();
    if (isWanted && !engine.isOut) this.#pingIfDue(rank, state, now);
    this.#judge(rank, state);
  }

  #pingIfDue(rank: Rank, state: RankState, now: number): void {
    const { engine, progress } = rank;
    const { authorization = progress.authorization, pool } = this.#deps;
    // A short hold must be seen to be renewed well before it ends.
    const afterMs = Math.min(pingAfterMs, progress.holdMs / 10);
    const sincePingMs = now - state.pingedAt;
    const isMarker = progress.pingWantedAfter > state.pingedAt;
    const isSilent = progress.silentMs > afterMs && (progress.hasWork || progress.activity !== "working");
    const isDue =
      (isMarker && sincePingMs > progress.holdMs / 6) ||
      (isSilent && sincePingMs > (state.pings.length > 0 ? pingAgainMs : afterMs));
    if (!isDue) return;
    state.pingedAt = now;
    if (isSilent) {
      const asking = saysPaused(engine, authorization).then((isPaused) => {
        state.saysPaused = isPaused;
      });
      inBackground(asking, pool.logger);
    }

    const target = pool.connector.kv.servesAlone ? rank : this.#pairFor(rank);
    state.isPingOfNoUse = !target;
    if (!target) return;
    // The oldest keeps its place in the queue.
    for (const each of state.pings.slice(1)) if (!each.isMarker) each.probe.giveUp();
    const probe = new ProbeRequest({ ...this.#deps, authorization }, target, ping(engine.models.baseId));
    const sent = { probe, sentAt: now, isMarker };
    state.pings.push(sent);
    const ended = probe.outcome.then(({ kind }) => {
      if (kind === "broken" || kind === "refused" || kind === "busy") state.isPingOfNoUse = true;
      state.pings = state.pings.filter((each) => each !== sent);
    });
    inBackground(ended, pool.logger);
  }

  /** Where engines take no plain request, a ping goes over a link that traffic has used, with the liveliest partner. */
  #pairFor(rank: Rank): Record<Role, Rank> | undefined {
    const { links } = this.#deps.pool;
    const isPrefill = rank.engine.role === "prefill";
    const [partner] = links
      .of(rank.engine)
      .filter(({ prefill, decode, hasCarried }) => hasCarried && !links.faultFor(prefill, decode, false))
      .map(({ prefill, decode }): Engine => (isPrefill ? decode : prefill))
      .flatMap(({ isOut, health, ranks }) => (isOut || health.pause === "paused" ? [] : ranks))
      .sort((a, b) => a.progress.silentMs - b.progress.silentMs);
    return partner && (isPrefill ? { prefill: rank, decode: partner } : { prefill: partner, decode: rank });
  }

  #judge({ engine, rank, progress }: Rank, state: RankState): void {
    const { connector, logger } = this.#deps.pool;
    // A ping through both legs also hangs on a broken link, so only a plain one shows a pause.
    const isPaused = state.saysPaused || (connector.kv.servesAlone && !state.isPingOfNoUse);
    let activity: Activity = "working";
    if (progress.silentMs > stalledAfterMs) activity = isPaused ? "paused" : "stalled";
    const line = { engine: engine.name, url: engine.url, rank };
    if (progress.activity === "working" && activity !== "working") {
      logger.warn(line, `engine is stalled: ${stallReason}`);
    } else if (progress.activity !== "working" && activity === "working") {
      logger.info(line, "engine is no longer stalled");
    }
    progress.activity = activity;
  }

  #stateOf(rank: Rank): RankState {
    let state = this.#states.get(rank);
    if (!state) {
      state = {
        pings: [],
        pingedAt: Number.NEGATIVE_INFINITY,
        isPingOfNoUse: true,
        saysPaused: false,
        restartEpoch: rank.engine.health.restartEpoch,
      };
      this.#states.set(rank, state);
    }
    return state;
  }
}

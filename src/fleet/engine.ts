import { buildConnector, Pool } from "undici";
import type { EngineAddress } from "../address.ts";
import type { FoundRank, Peer, PeerEngine, PeerSettings, Role } from "../connectors/connector.ts";
import type { Params } from "../connectors/params/parse.ts";
import { type DiagnosisCode, diagnose } from "../faults/diagnoses.ts";
import { inBackground } from "../telemetry/background.ts";
import type { Logger } from "../telemetry/log.ts";
import { BlockSizeEvidence } from "./block-size.ts";
import { ModelList } from "./models.ts";
import { errorCode, isReset } from "./probe.ts";
import { Progress } from "./progress.ts";
import { Rendering } from "./rendering.ts";

export interface EngineSpec extends PeerEngine {
  readonly name: string;
  readonly role: Role;
}

export interface EngineOptions {
  readonly connectTimeoutMs: number;
  readonly ca: Buffer | undefined;
  readonly maxDetachedLegs: number;
  readonly logger: Logger;
}

/** `gone`: its process has ended, and its KV with it. `silent`: nothing answers. `unfit`: it answers badly. */
export type Outage = "gone" | "silent" | "unfit";

// vLLM closes idle connections after 5 s, and reusing one just then gives a reset.
export const keepAlive = { keepAliveTimeout: 2500, keepAliveMaxTimeout: 2500 };

// How long an engine that failed a request, which another then served, is passed over between trials.
const restMs = 1000;

// Checks are answered twice a second, so after this long the engine, the network or the proxy was held up.
const silenceMs = 1500;
// What was held up arrives within this long of the silence's end.
const backlogMs = 1000;

/** A decode engine's running totals, over all its ranks. */
export interface KvCounters {
  readonly computed: number;
  readonly transferred: number;
  /** Only NIXL counts these. */
  readonly failedTransfers: number | undefined;
}

/** What a rank's /metrics last said. */
export interface Gauges {
  readonly waiting: number;
  /** Its running and waiting requests that this proxy did not send. */
  readonly foreignLegs: number | undefined;
  /** From 0 to 1. */
  readonly kvUsage: number | undefined;
  readonly cacheTokens: number | undefined;
}

/** One data-parallel rank: what the scheduler chooses. */
export class Rank implements Peer {
  readonly engine: Engine;
  readonly rank: number;
  readonly progress = new Progress();
  engineId: string | undefined;
  workerHosts: readonly string[] | undefined;
  workerPorts: readonly number[] | undefined;
  reported: Params | undefined;
  gauges: Gauges | undefined;
  /** Legs open on this rank or promised to it. */
  load = 0;
  legsEver = 0;
  lastTurn = 0;

  constructor(engine: Engine, rank: number) {
    this.engine = engine;
    this.rank = rank;
  }

  addLoad(legs: 1 | -1): void {
    if (legs > 0) this.legsEver++;
    this.load += legs;
    this.engine.load += legs;
  }
}

export class Engine implements EngineSpec {
  readonly name: string;
  readonly role: Role;
  readonly address: EngineAddress;
  readonly settings: PeerSettings;
  readonly url: string;
  readonly models = new ModelList(this);
  readonly rendering = new Rendering(this);
  /** The faults that it shows and that do not keep it from serving, each with what was seen. */
  readonly findings = new Map<DiagnosisCode, string>();
  version: readonly number[] | undefined;
  /** Whether its version answers a failed transfer as if it had the KV. */
  hidesFailedTransfers = false;
  /** How long it says that it holds unfetched KV. */
  statedHoldMs: number | undefined;
  kvCounters: KvCounters | undefined;
  blockSize = new BlockSizeEvidence();
  pool: Pool;
  ranks: readonly Rank[];

  outage: Outage | undefined = "unfit";
  /** Why it is out, in words that a caller may see. */
  reason = "it has not answered a health check yet";
  /** When it last went out, having been up. */
  lostAt = Number.NEGATIVE_INFINITY;
  /** When it last came up, or back into service. */
  usableAt = Number.NEGATIVE_INFINITY;
  /** How often it was found dead or restarted. KV held from before the latest time is lost. */
  deaths = 0;
  /** Health checks since it last sent anything. */
  silentChecks = 0;
  /** Connections made so far. A restart cannot go unnoticed by this count. */
  connections = 0;
  /** Outages, and connections that it ended. Unlike `connections`, this stands still while it merely gets busier. */
  disconnects = 0;
  /** When it last sent anything. */
  heardAt = performance.now();
  /** The local address of the latest connection to it. */
  facingAddress: string | undefined;
  /** When the latest leg that it has answered was sent. Earlier ones are not waiting for their turn. */
  reachedAt = Number.NEGATIVE_INFINITY;
  /** Set once it has come back under the same id on other ports, which decode engines never learn. */
  movedUnderSameId = false;
  load = 0;
  detachedLegs = 0;
  /** Requests whose KV it may still hold. */
  transfers = 0;
  failuresInRow = 0;
  /** While set, it finishes its work and gets no more. */
  isDraining = false;

  readonly #options: EngineOptions;
  readonly #warned = new Set<string>();
  #restUntil: number | undefined;
  #silence = { from: 0, to: Number.NEGATIVE_INFINITY };

  constructor({ name, role, address, settings }: EngineSpec, options: EngineOptions) {
    this.name = name;
    this.role = role;
    this.address = address;
    this.settings = settings;
    this.url = address.origin + address.basePath;
    this.#options = options;
    this.ranks = Array.from({ length: settings.dp_size ?? 1 }, (_, rank) => new Rank(this, rank));
    this.pool = this.#newPool();
  }

  /** One stale connection means that the other idle ones are too. Those in use are left to finish. */
  dropIdleConnections(stale: Pool): void {
    if (stale !== this.pool || stale.destroyed) return;
    this.pool = this.#newPool();
    inBackground(stale.close(), this.#options.logger);
  }

  get usable(): boolean {
    return !this.outage && !this.isDraining;
  }

  get isStalled(): boolean {
    return this.ranks.some(({ progress }) => progress.activity !== "working");
  }

  /** Whether stopping it would harm no request. */
  get isIdle(): boolean {
    return this.load === 0 && this.transfers === 0;
  }

  /** Whether other engines should be preferred. This never makes an engine unusable. */
  isDoubtful(now: number): boolean {
    if (this.silentChecks > 2 || this.detachedLegs >= this.#options.maxDetachedLegs) return true;
    return this.#restUntil !== undefined && now < this.#restUntil;
  }

  /** Notes that something has come from it, and gives the earliest time at which that can have been sent. */
  hear(now: number): number {
    if (now - this.heardAt > silenceMs) this.#silence = { from: this.heardAt, to: now };
    this.heardAt = now;
    this.silentChecks = 0;
    return this.earliestSendTime(now);
  }

  /** For what has just come from it. */
  earliestSendTime(now: number): number {
    return now - this.#silence.to < backlogMs ? this.#silence.from : now;
  }

  markUp(): void {
    if (!this.outage) return;
    this.#options.logger.info({ engine: this.name, url: this.url }, "engine is up");
    this.usableAt = performance.now();
    this.outage = undefined;
  }

  markOut(outage: Outage, reason: string): void {
    if (outage === "gone" && this.outage !== "gone") {
      this.deaths++;
      this.findings.clear();
    }
    if (!this.outage) {
      this.disconnects++;
      this.lostAt = performance.now();
    }
    if (!this.outage || reason !== this.reason) {
      this.#options.logger.warn({ engine: this.name, url: this.url }, `engine is out: ${reason}`);
    }
    this.outage = outage;
    this.reason = reason;
  }

  setRanks(found: readonly FoundRank[]): void {
    const known = new Map(this.ranks.map((rank) => [rank.rank, rank]));
    const changed = found.filter(({ rank, engineId }) => known.get(rank)?.engineId !== engineId);
    const moved = found.some(({ rank, engineId, workerPorts }) => {
      const before = known.get(rank);
      return before?.engineId === engineId && before.workerPorts?.some((port) => !workerPorts.includes(port));
    });
    const hasRestarted = moved || changed.some(({ rank }) => known.get(rank)?.engineId !== undefined);
    if (hasRestarted) this.movedUnderSameId = moved;
    if (hasRestarted && this.outage !== "gone") this.deaths++;
    if (changed.length > 0)
      this.#options.logger.info({ engine: this.name, ranks: changed }, "engine ids found");
    const { dp_size = 0 } = this.settings;
    if (found.length >= dp_size) this.findings.delete("ranks_missing");
    else this.report("ranks_missing", `its /query lists ${found.length} of ${dp_size} ranks`);
    this.ranks = found.map(({ rank, ...facts }) =>
      Object.assign(known.get(rank) ?? new Rank(this, rank), facts),
    );
  }

  /** It failed a request that another engine then served, so the fault was not the request's. */
  blame(now: number): void {
    this.#restUntil = now + restMs;
  }

  /** A trial uses up its turn as it starts, so however it ends, another follows. */
  legStarted(now: number): void {
    if (this.#restUntil !== undefined) this.blame(now);
  }

  legFailed(now: number): void {
    this.failuresInRow++;
    if (this.#restUntil !== undefined) this.blame(now);
  }

  legSucceeded(): void {
    this.failuresInRow = 0;
    this.#restUntil = undefined;
  }

  report(code: DiagnosisCode, evidence: string): void {
    if (this.findings.has(code)) return;
    this.findings.set(code, evidence);
    const { cause, fix } = diagnose(code);
    this.#options.logger.warn(
      { engine: this.name, url: this.url, code },
      `${this.name}: ${evidence}. ${cause} ${fix}`,
    );
  }

  warnOnce(message: string): void {
    // The bound keeps an engine that reports ever-changing values from growing the set.
    if (this.#warned.has(message) || this.#warned.size >= 32) return;
    this.#warned.add(message);
    this.#options.logger.warn({ engine: this.name, url: this.url }, `${this.name}: ${message}`);
  }

  #newPool(): Pool {
    const { connectTimeoutMs: timeout, ca } = this.#options;
    // Each leg has its own connection, since closing that is how an engine learns to stop.
    const dial = buildConnector({ timeout, ca, allowH2: false });
    const connect: buildConnector.connector = (target, done) =>
      dial(target, (...result) => {
        if (result[1]) {
          this.connections++;
          this.facingAddress = result[1].localAddress;
        }
        done(...result);
      });
    // Deadlines are the exchange's, and admission is the scheduler's.
    const pool = new Pool(this.address.origin, {
      ...keepAlive,
      connect,
      allowH2: false,
      headersTimeout: 0,
      bodyTimeout: 0,
    });
    return pool.on("disconnect", (_origin, _targets, error) => {
      if (isReset(errorCode(error))) this.disconnects++;
    });
  }
}

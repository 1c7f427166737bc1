// What is known of one engine and its ranks.

import { crc32 } from "node:zlib";
import type { EngineAddress } from "../address.ts";
import type { FoundRank } from "../connectors/deployment.ts";
import type { Params } from "../connectors/params/parse.ts";
import type { EngineRole, Peer, PeerEngine, PeerSettings } from "../connectors/peer.ts";
import { type DiagnosisCode, diagnose } from "../faults/diagnoses.ts";
import { type Logger, muted } from "../telemetry/log.ts";
import { BlockSizeEvidence } from "./block-size.ts";
import { type ConnectionOptions, Connections } from "./connections.ts";
import { Health } from "./health.ts";
import { ModelList } from "./models.ts";
import { type Census, Progress } from "./progress.ts";
import { Rendering } from "./rendering.ts";

/** Ids follow from an engine's settings alone, so every process that has those makes the same ones. */
export type EngineId = string;
export type RankId = `${EngineId}#${number}`;

export interface EngineSpec extends PeerEngine {
  readonly name: string;
  readonly role: EngineRole;
}

/** A decode engine's running totals, over all its ranks. */
export interface KvCounters {
  readonly computed: number;
  readonly transferred: number;
  /** Only NIXL counts these. */
  readonly failedTransfers: number | undefined;
}

/** What a rank last said of its load. */
export interface Gauges {
  readonly running: number;
  readonly waiting: number;
  /** Those of the waiting that wait for the rank itself, and not for a peer. */
  readonly queued: number;
  /** Its running and waiting requests that this process did not send. */
  readonly foreignLegs: number | undefined;
  /** Those that no lease accounts for. A scheduler has the leases of other processes too. */
  readonly unclaimedLegs: number | undefined;
  /** From 0 to 1. */
  readonly kvUsage: number | undefined;
  readonly cacheTokens: number | undefined;
}

/** One reading of an engine's load, as plain data. */
export interface Reading {
  readonly censuses: Readonly<Record<number, Census>>;
  readonly cacheTokens: number | undefined;
  readonly kvCounters: KvCounters | undefined;
}

/** One data-parallel rank: what the placer chooses. */
export class Rank implements Peer {
  readonly id: RankId;
  readonly engine: Engine;
  readonly rank: number;
  readonly progress = new Progress();
  /** Only leases write these. `legs` are open or promised, and `turn` rises each time that it is chosen. */
  readonly claims = { legs: 0, legsEver: 0, turn: 0 };
  engineId: string | undefined;
  workerHosts: readonly string[] | undefined;
  workerPorts: readonly number[] | undefined;
  reported: Params | undefined;
  gauges: Gauges | undefined;

  constructor(engine: Engine, rank: number) {
    this.id = `${engine.id}#${rank}`;
    this.engine = engine;
    this.rank = rank;
  }
}

export interface EngineOptions extends ConnectionOptions {
  /** Set in a worker, where the primary process checks the engines and logs their comings and goings. */
  readonly isMirror?: boolean;
  /** Called when it restarts, its cache is emptied, or its ranks change. */
  readonly onChange?: () => void;
}

export class Engine implements EngineSpec {
  readonly id: EngineId;
  readonly name: string;
  readonly role: EngineRole;
  readonly address: EngineAddress;
  readonly settings: PeerSettings;
  readonly url: string;
  readonly health: Readonly<Health>;
  readonly connections: Connections;
  readonly models: ModelList;
  readonly rendering: Rendering;
  /**
   * Only leases write these. `transfers` are those whose KV it may still have. Of its legs, no caller waits for
   * `detachedLegs`, and `answers` have begun.
   */
  readonly claims = { legs: 0, detachedLegs: 0, answers: 0, transfers: 0 };
  /** The part of those claims that is other replicas', for which this one schedules. */
  readonly lent = { legs: 0, detachedLegs: 0 };
  /** How many of the front ends that this process schedules for have seen it stall. */
  stallWitnesses = 0;
  /** Each is called with the next reading of its gauges to begin. */
  readonly readingListeners: ((reading: Reading | undefined) => void)[] = [];
  ranks: readonly Rank[];
  version: readonly number[] | undefined;
  /** Whether its version answers a failed transfer as if it had the KV. */
  hidesFailedTransfers = false;
  /** The hold that it says it has. */
  statedHoldMs: number | undefined;
  kvCounters: KvCounters | undefined;
  blockSize = new BlockSizeEvidence();
  /** Set once it has come back under the same id on other ports, which decode engines never learn. */
  movedUnderSameId = false;

  readonly #logger: Logger;
  readonly #onChange: EngineOptions["onChange"];
  readonly #warned = new Set<string>();
  readonly #findings = new Map<DiagnosisCode, { evidence: string; restartEpoch: number }>();

  constructor({ name, role, address, settings }: EngineSpec, options: EngineOptions, lostAt?: number) {
    const { clock, logger } = options;
    this.name = name;
    this.role = role;
    this.address = address;
    this.settings = settings;
    this.url = address.origin + address.basePath;
    this.id = `${role} ${name} ${this.url} ${crc32(JSON.stringify(Object.entries(settings).sort()))}`;
    this.#onChange = options.onChange;
    this.#logger = logger.child({ engine: name, url: this.url });
    this.health = new Health(
      clock,
      options.isMirror ? muted(this.#logger) : this.#logger,
      lostAt,
      options.onChange,
    );
    this.connections = new Connections(address, options, () => this.health.connectionReset());
    this.models = new ModelList(clock, this.connections);
    this.rendering = new Rendering(clock, this);
    this.ranks = Array.from({ length: settings.dp_size ?? 1 }, (_, rank) => new Rank(this, rank));
  }

  get isOut(): boolean {
    return this.health.outage !== undefined;
  }

  /** A paused engine is in service, since requests wait for it. */
  get isInService(): boolean {
    return !this.health.outage && !this.health.isDraining;
  }

  get usable(): boolean {
    return this.isInService && !this.health.pause;
  }

  get isStalled(): boolean {
    return this.stallWitnesses > 0 || this.ranks.some(({ progress }) => progress.activity !== "working");
  }

  /** This replica's legs that are open on it or promised to it. */
  get load(): number {
    return this.claims.legs - this.lent.legs;
  }

  /** Whether stopping it would harm no request. */
  get isIdle(): boolean {
    return this.claims.legs === 0 && this.claims.transfers === 0;
  }

  /** The faults that it has shown since it started and that do not keep it from serving, each with what was seen. */
  get findings(): [DiagnosisCode, string][] {
    return [...this.#findings]
      .filter(([, { restartEpoch }]) => restartEpoch === this.health.restartEpoch)
      .map(([code, { evidence }]) => [code, evidence]);
  }

  setRanks(found: readonly FoundRank[]): void {
    const known = new Map(this.ranks.map((rank) => [rank.rank, rank]));
    const changed = found.filter(({ rank, engineId }) => known.get(rank)?.engineId !== engineId);
    const moved = found.some(({ rank, engineId, workerPorts }) => {
      const before = known.get(rank);
      return before?.engineId === engineId && before.workerPorts?.some((port) => !workerPorts.includes(port));
    });
    if (moved || changed.some(({ rank }) => known.get(rank)?.engineId !== undefined)) {
      this.movedUnderSameId = moved;
      this.health.restartSeen();
    }
    if (changed.length > 0) this.#logger.info({ ranks: changed }, "engine ids found");
    const { dp_size = 0 } = this.settings;
    if (found.length >= dp_size) this.#findings.delete("ranks_missing");
    else this.report("ranks_missing", `its /query lists ${found.length} of ${dp_size} ranks`);
    if (found.length !== known.size || found.some(({ rank }) => !known.has(rank))) this.#onChange?.();
    this.ranks = found.map(({ rank, ...facts }) =>
      Object.assign(known.get(rank) ?? new Rank(this, rank), facts),
    );
  }

  /** False if it was known. */
  noteFinding(code: DiagnosisCode, evidence: string): boolean {
    const { restartEpoch } = this.health;
    if (this.#findings.get(code)?.restartEpoch === restartEpoch) return false;
    this.#findings.set(code, { evidence, restartEpoch });
    return true;
  }

  report(code: DiagnosisCode, evidence: string): void {
    if (!this.noteFinding(code, evidence)) return;
    const { cause, fix } = diagnose(code);
    this.#logger.warn({ code }, `${this.name}: ${evidence}. ${cause} ${fix}`);
  }

  warnOnce(message: string): void {
    // The bound keeps an engine that reports ever-changing values from growing the set.
    if (this.#warned.has(message) || this.#warned.size >= 32) return;
    this.#warned.add(message);
    this.#logger.warn(`${this.name}: ${message}`);
  }
}
